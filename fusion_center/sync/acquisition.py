"""Collects the sounds from which a lock can be made, and tries each way when it is due."""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from fusion_center.sync import calibration
from fusion_center.sync.calibration import MOST_CLAPS, TELLING_S, Clapping
from fusion_center.sync.clock_offsets import find_clocks
from fusion_center.sync.state import SyncState
from fusion_center.sync.storage import KnownDelay
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.observations import ObservationClusters
from fusion_center.tdoa.onset_alignment import Sound
from protocol.arrays import Floats
from protocol.layout import Layout

SOUNDS_KEPT = 12  # to try stored delays on
SOLVE_INTERVAL_S = 3.0  # the batch solver takes a few tenths of a second
# So that it takes no longer; the other nodes fall into step once these are locked.
MOST_PLACES = 40
MOST_NODES = 12

FIRST_NEED = "speak or clap at several places round the room"
CHECKING = "waiting for sound that bears out the stored calibration"


class Acquisition:
    def __init__(self, delays: Mapping[str, KnownDelay]) -> None:
        self.delays = dict(delays)
        self.places = ObservationClusters()
        self.clap_place: Floats | None = None
        self.clapping: Clapping | None = None  # of the latest calibration
        self._claps: deque[Sound] = deque(maxlen=2 * MOST_CLAPS)
        self._sounds: deque[Sound] = deque(maxlen=SOUNDS_KEPT)
        self._stale = False
        self._need = FIRST_NEED
        self._solved_s = -SOLVE_INTERVAL_S
        self._solved_changes = 0  # of the places, when they were last solved

    def calibrate(self, place: Sequence[float] | None) -> None:
        self.clap_place = None if place is None else np.array(place, float)
        self.clapping = None
        self._claps.clear()

    def start_over(self) -> None:
        """The nodes or their places have changed, so what was tried is worth trying again."""
        self._claps.clear()
        self._sounds.clear()
        self._solved_changes = 0

    def need(self, layout: Layout, up: Sequence[str], *, doubted: bool) -> str:
        """What would bring a lock."""
        if self.clap_place is not None:
            return "listening for claps"
        cure = f"{self._need}, or run `sonomesh calibrate`"
        if self._stale or doubted:
            return f"the calibration is stale, as the sound no longer fits it; {cure}"
        return CHECKING if len(self._known_delays(up)) > layout.nodes_needed else cure

    def by_claps(
        self, lock: SyncState, layout: Layout, up: Sequence[str], clap: Sound
    ) -> SyncState | None:
        assert self.clap_place is not None
        self._claps.append(clap)
        claps = _current(self._claps, lock)
        self.clapping = calibration.from_claps(lock, claps, layout, self.clap_place)
        if not self.clapping.is_done(up, layout):
            return None
        self.clap_place = None
        return self._made(self.clapping.lock)

    def by_delays(
        self, lock: SyncState, layout: Layout, up: Sequence[str], sound: Sound
    ) -> SyncState | None:
        if len(delays := self._known_delays(up)) <= layout.nodes_needed:
            return None
        self._sounds.append(sound)
        found = calibration.from_delays(lock, delays, _current(self._sounds, lock), layout)
        self._stale = found == "stale"
        return self._made(found) if isinstance(found, SyncState) else None

    def by_places(
        self, lock: SyncState, layout: Layout, up: Sequence[str], *, replacing: bool
    ) -> SyncState | None:
        now_s = lock.model.time_s
        nothing_new = self.places.changes == self._solved_changes
        if nothing_new or abs(now_s - self._solved_s) < SOLVE_INTERVAL_S:
            return None
        self._solved_s, self._solved_changes = now_s, self.places.changes
        names = self.places.best_heard(lock.model, up)[:MOST_NODES]
        arrivals = self.places.arrivals(lock.model, names, MOST_PLACES)
        try:
            arrivals, solution = find_clocks(arrivals, layout, replacing=replacing)
        except NotEnoughError as error:
            self._need = str(error)
            return None
        return self._made(calibration.from_solution(lock, arrivals, solution))

    def _known_delays(self, up: Sequence[str]) -> dict[str, KnownDelay]:
        known = {name: self.delays[name] for name in up if name in self.delays}
        return {name: delay for name, delay in known.items() if delay.error_s < TELLING_S}

    def _made(self, lock: SyncState) -> SyncState:
        self._stale, self._need = False, FIRST_NEED
        self._sounds.clear()
        return lock


def _current(sounds: Sequence[Sound], lock: SyncState) -> list[Sound]:
    """Those of these sounds whose nodes all still count on the same clocks."""
    clocks = lock.model.clocks
    return [sound for sound in sounds if tuple(map(clocks.get, sound.names)) == sound.clocks]
