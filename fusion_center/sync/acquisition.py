"""First synchronises a subarray's nodes with no claps, in one of two ways.

From the stored capture delays, or from sounds at several positions. Each gives a new sync state
once it has enough, and None until then.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from fusion_center.sync.acoustic_update import UNKNOWN_S
from fusion_center.sync.clock_offsets import find_clocks, from_solution, too_few_nodes
from fusion_center.sync.known_seats import clocks_at_seats
from fusion_center.sync.state import CONFIRMED_SCORE, SyncState
from fusion_center.sync.storage import KnownDelay
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.observations import OLDEST_S, Observation, ObservationClusters, still_valid
from protocol.arrays import Floats
from protocol.layout import Layout

SOUNDS_KEPT = 12  # to test stored delays on
REOPENED_S = 100e-6  # how much a capture delay that counts as unchanged may differ
TESTABLE_S = 0.25e-3  # with clocks known less well, wrong delays would fit by chance
DELAYS_REDUNDANCY = 3  # equations over different positions, before stored delays are believed
STALE_SOUNDS = 4  # that fit no position, before stored delays are given up

MOST_POSITIONS, MOST_NODES = 40, 12  # of the least squares; other nodes follow by sound

FIRST_NEED = "speak or clap at several positions round the room"
CHECKING = "the stored calibration is not confirmed yet"


class Acquisition:
    """`delays` are the site's, and may change."""

    def __init__(self, subarray: str, delays: Mapping[str, KnownDelay]) -> None:
        self.clusters, self._subarray, self._delays = ObservationClusters(), subarray, delays
        self._sounds: deque[Observation] = deque(maxlen=SOUNDS_KEPT)
        self._stale, self._need = False, FIRST_NEED
        self._most_heard, self._most_heard_s = 0.0, 0.0  # source positions, and when
        self._solved_changes = 0

    def start_over(self) -> None:
        """The nodes or their positions have changed, so what was tried is worth trying again."""
        self._sounds.clear()
        self.nodes_joined()

    def nodes_joined(self) -> None:
        """What was needed without them may no longer be."""
        self._solved_changes, self._most_heard, self._need = 0, 0.0, FIRST_NEED

    def need(self, layout: Layout, up: Sequence[str], *, stale: bool) -> str:
        """What would synchronise the nodes."""
        cure = f"{too_few_nodes(len(up), layout) or self._need}, or run `sonomesh calibrate`"
        if self._stale or stale:
            return f"the calibration is stale, as the sound no longer fits it; {cure}"
        return (
            f"{CHECKING}; {cure}" if len(self._testable_delays(up)) > layout.nodes_needed else cure
        )

    def by_delays(
        self, state: SyncState, layout: Layout, up: Sequence[str], sound: Observation
    ) -> SyncState | None:
        if len(delays := self._testable_delays(up)) <= layout.nodes_needed:
            return None
        self._sounds.append(sound)
        if not self._try_delays(state.of(layout.names), layout, delays):
            return None
        state = self._try_delays(state, layout, delays) or state
        return self._acquired(state)

    def _try_delays(
        self, state: SyncState, layout: Layout, delays: Mapping[str, KnownDelay]
    ) -> SyncState | None:
        state = state.unconfirmed({*layout.names, self._subarray})
        _assume(state, delays)
        positions: list[Floats] = []
        redundancy = fits = misfits = 0
        assumed = state.confirmed().keys() & delays.keys()
        for each in still_valid(self._sounds, state.model):
            anchors = assumed.intersection(state.usable(each.names, layout))
            if len(anchors) <= layout.nodes_needed:
                continue
            found = state.update(each, layout, anchors)
            fits, misfits = fits + bool(found), misfits + (not found)
            if found and not any(map(found.is_near, positions)):
                positions.append(found.position)
                redundancy += len(anchors) - 2 * int(sum(~found.inliers)) - layout.nodes_needed
        if redundancy >= DELAYS_REDUNDANCY and fits >= max(CONFIRMED_SCORE, 2 * misfits):
            return state
        self._stale = misfits >= max(STALE_SOUNDS, fits)
        return None

    @property
    def has_new_positions(self) -> bool:
        return self.clusters.changes != self._solved_changes

    def by_positions(
        self, state: SyncState, layout: Layout, up: Sequence[str], seats: Floats
    ) -> SyncState | None:
        """It takes up to a few tenths of a second. Three of the known `seats` are enough."""
        model, self._solved_changes = state.model, self.clusters.changes
        if too_few_nodes(len(up), layout):
            return None
        names = self.clusters.best_heard(model, up, layout.nodes_needed + 2)[:MOST_NODES]
        arrivals = self.clusters.arrivals(model, names, MOST_POSITIONS)
        anew = {*layout.names, self._subarray}
        try:
            found = find_clocks(arrivals, layout)
        except NotEnoughError as error:
            if solution := clocks_at_seats(arrivals, layout, seats):
                return self._acquired(from_solution(state, arrivals, solution, anew))
            # Two clusters may prove to be one seat, but the user's progress is not undone by that.
            if error.heard >= self._most_heard or model.time_s > self._most_heard_s + OLDEST_S:
                self._need, self._most_heard, self._most_heard_s = (
                    str(error),
                    error.heard,
                    model.time_s,
                )
            return None
        return self._acquired(from_solution(state, *found, anew))

    def _testable_delays(self, up: Sequence[str]) -> dict[str, KnownDelay]:
        return {n: d for n in up if (d := self._delays.get(n)) and d.error_s < TESTABLE_S}

    def _acquired(self, state: SyncState) -> SyncState:
        self._stale, self._need, self._most_heard = False, FIRST_NEED, 0.0
        self._sounds.clear()
        return state


def _assume(state: SyncState, delays: Mapping[str, KnownDelay]) -> None:
    """Take the delays as measured, and confirm the nodes that they synchronise."""
    kalman, stds_s = state.model.filter, np.hypot([d.error_s for d in delays.values()], REOPENED_S)
    rows = kalman.rows([{("delay", name): 1.0} for name in delays])
    innovation_s = np.array([known.delay_s for known in delays.values()]) - rows @ kalman.mean
    kalman.update(rows, innovation_s, np.diag(stds_s**2) + UNKNOWN_S**2)  # up to a common term
    state.confirm(state.synchronized(list(delays), math.sqrt(2) * TESTABLE_S))
