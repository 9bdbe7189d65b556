"""First synchronises the nodes, in one of three ways.

From calibration claps at a known position, from the stored capture delays, or from sounds at
several positions. Each gives a new sync state once it has enough, and None until then.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusion_center.sync.acoustic_update import UNKNOWN_S, explain_at
from fusion_center.sync.clock_offsets import find_clocks, from_solution, too_few_nodes
from fusion_center.sync.state import CONFIRMED_SCORE, SyncState
from fusion_center.sync.storage import KnownDelay
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.observations import OLDEST_S, Observation, ObservationClusters
from protocol.arrays import Floats
from protocol.layout import Layout

CLAPS = 5  # that agree: enough to outvote an echo at any node, and to show the drifts
MOST_CLAPS = 10  # then a node that heard too few is left to learn from later sound
FEWEST_TIMED = 3  # nodes that earlier claps have timed, to tell a stray sound from a clap
AGREEING_SHARE = 2 / 3  # of those; the rest may have picked an echo
CLAP_POSITION_M = 0.03  # how well a person can tell where their hands meet

SOUNDS_KEPT = 12  # to test stored delays on
REOPENED_S = 100e-6  # how much a capture delay that counts as unchanged may differ
TESTABLE_S = 0.25e-3  # with clocks known less well, wrong delays would fit by chance
DELAYS_REDUNDANCY = 3  # equations over different positions, before stored delays are believed
STALE_SOUNDS = 4  # that fit no position, before stored delays are given up

SOLVE_INTERVAL_S = 3.0  # the least squares take a few tenths of a second
MOST_POSITIONS, MOST_NODES = 40, 12  # so that they take no longer; other nodes follow by sound

FIRST_NEED = "speak or clap at several positions round the room"
CHECKING = "the stored calibration is not confirmed yet"


class ClapCalibration(NamedTuple):
    """How many claps agree so far, and the state that they give."""

    claps: int
    state: SyncState


class Acquisition:
    def __init__(self, delays: Mapping[str, KnownDelay]) -> None:
        self.delays = dict(delays)
        self.clusters = ObservationClusters()
        self._claps: deque[Observation] = deque(maxlen=2 * MOST_CLAPS)
        self._sounds: deque[Observation] = deque(maxlen=SOUNDS_KEPT)
        self._stale, self._need = False, FIRST_NEED
        self._most_heard, self._most_heard_s = 0.0, 0.0  # source positions, and when
        self._solved_s, self._solved_changes = -SOLVE_INTERVAL_S, 0
        self.calibrate(None)

    def calibrate(self, position: Sequence[float] | None) -> None:
        self.clap_position = None if position is None else np.array(position, float)
        self.clap_calibration: ClapCalibration | None = None
        self._claps.clear()

    def start_over(self) -> None:
        """The nodes or their positions have changed, so what was tried is worth trying again."""
        self._claps.clear()
        self._sounds.clear()
        self.nodes_joined()

    def nodes_joined(self) -> None:
        """What was needed without them may no longer be."""
        self._solved_changes, self._most_heard, self._need = 0, 0.0, FIRST_NEED

    def need(self, layout: Layout, up: Sequence[str], *, stale: bool) -> str:
        """What would synchronise the nodes."""
        if self.clap_position is not None:
            return "listening for claps"
        cure = f"{too_few_nodes(len(up), layout) or self._need}, or run `sonomesh calibrate`"
        if self._stale or stale:
            return f"the calibration is stale, as the sound no longer fits it; {cure}"
        return (
            f"{CHECKING}; {cure}" if len(self._testable_delays(up)) > layout.nodes_needed else cure
        )

    def by_claps(
        self, state: SyncState, layout: Layout, up: Sequence[str], clap: Observation
    ) -> SyncState | None:
        assert self.clap_position is not None
        self._claps.append(clap)
        claps, best = _current(self._claps, state), ClapCalibration(0, state)
        for first in range(len(claps)):  # any one may be a stray sound, so try each as the first
            if len(claps) - first > best.claps:
                tried = _from_claps(state, claps[first:], layout, self.clap_position)
                best = max(best, tried, key=lambda each: each.claps)
        self.clap_calibration, timed = best, best.state.confirmed().keys()
        enough = CLAPS if timed >= set(up) else MOST_CLAPS
        if best.claps < enough or len(timed) < layout.nodes_needed:
            return None
        self.clap_position = None
        return self._acquired(best.state)

    def by_delays(
        self, state: SyncState, layout: Layout, up: Sequence[str], sound: Observation
    ) -> SyncState | None:
        if len(delays := self._testable_delays(up)) <= layout.nodes_needed:
            return None
        self._sounds.append(sound)
        state = _assuming(state, delays)
        positions: list[Floats] = []
        redundancy = fits = misfits = 0
        assumed = state.confirmed().keys() & delays.keys()
        for each in _current(self._sounds, state):
            anchors = assumed.intersection(state.usable(each.names, layout))
            if len(anchors) <= layout.nodes_needed:
                continue
            found = state.update(each, layout, anchors)
            fits, misfits = fits + bool(found), misfits + (not found)
            if found and not any(map(found.is_near, positions)):
                positions.append(found.position)
                redundancy += len(anchors) - 2 * int(sum(~found.inliers)) - layout.nodes_needed
        if redundancy >= DELAYS_REDUNDANCY and fits >= max(CONFIRMED_SCORE, 2 * misfits):
            return self._acquired(state)
        self._stale = misfits >= max(STALE_SOUNDS, fits)
        return None

    def by_positions(self, state: SyncState, layout: Layout, up: Sequence[str]) -> SyncState | None:
        model, changes = state.model, self.clusters.changes
        if too_few_nodes(len(up), layout):
            return None
        if changes == self._solved_changes or abs(model.time_s - self._solved_s) < SOLVE_INTERVAL_S:
            return None
        self._solved_s, self._solved_changes = model.time_s, changes
        names = self.clusters.best_heard(model, up, layout.nodes_needed + 2)[:MOST_NODES]
        arrivals = self.clusters.arrivals(model, names, MOST_POSITIONS)
        try:
            found = find_clocks(arrivals, layout)
        except NotEnoughError as error:
            # Two clusters may prove to be one seat, but the user's progress is not undone by that.
            if error.heard >= self._most_heard or model.time_s > self._most_heard_s + OLDEST_S:
                self._need, self._most_heard, self._most_heard_s = (
                    str(error),
                    error.heard,
                    model.time_s,
                )
            return None
        return self._acquired(from_solution(state, *found))

    def _testable_delays(self, up: Sequence[str]) -> dict[str, KnownDelay]:
        return {n: d for n in up if (d := self.delays.get(n)) and d.error_s < TESTABLE_S}

    def _acquired(self, state: SyncState) -> SyncState:
        self._stale, self._need, self._most_heard = False, FIRST_NEED, 0.0
        self._sounds.clear()
        return state


def _from_claps(
    state: SyncState, claps: Sequence[Observation], layout: Layout, position: Floats
) -> ClapCalibration:
    """From the first clap, and the later ones that agree with it."""
    state, count = state.unconfirmed(), 0
    for clap in claps:
        found = explain_at(state.model, clap, layout, position, None if count else CLAP_POSITION_M)
        timed = found.inliers[[state.scores[clock] > 0 for clock in clap.clocks]]
        if not count or (len(timed) >= FEWEST_TIMED and timed.mean() > AGREEING_SHARE):
            state.accept(clap, found)
            count += 1
    return ClapCalibration(count, state)


def _assuming(state: SyncState, delays: Mapping[str, KnownDelay]) -> SyncState:
    """A copy that takes the delays as measured, and confirms the nodes that they synchronise."""
    state = state.unconfirmed()
    kalman, stds_s = state.model.filter, np.hypot([d.error_s for d in delays.values()], REOPENED_S)
    rows = kalman.rows([{("delay", name): 1.0} for name in delays])
    innovation_s = np.array([known.delay_s for known in delays.values()]) - rows @ kalman.mean
    kalman.update(rows, innovation_s, np.diag(stds_s**2) + UNKNOWN_S**2)  # up to a common term
    state.confirm(state.synchronized(list(delays), math.sqrt(2) * TESTABLE_S))
    return state


def _current(sounds: Iterable[Observation], state: SyncState) -> list[Observation]:
    """Those of these sounds whose nodes all still count on the same clocks."""
    return [s for s in sounds if tuple(map(state.model.clocks.get, s.names)) == s.clocks]
