"""Synchronises the nodes that hear calibration claps, from a position that the user measured."""

import math
from collections import deque
from collections.abc import Collection, Sequence

import numpy as np

from fusion_center.sync.acoustic_update import explain_at
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.observations import Observation, still_valid
from fusion_center.tracking.detections import Detection
from protocol.layout import Layout

CLAPS = 5  # that agree: enough to outvote an echo at any node, and to show the drifts
MOST_CLAPS = 10  # then a node that heard too few is left to learn from later sound
FEWEST_TIMED = 3  # nodes that earlier claps have timed, to tell a stray sound from a clap
AGREEING_SHARE = 2 / 3  # of those; the rest may have picked an echo
CLAP_POSITION_M = 0.03  # how well a person can tell where their hands meet
LAST_CLAPS_S = 3.0  # after a calibration is done, until whoever claps has learned so and stopped
HANDS_M = 0.5  # from the stated position, within which a sound is then taken for a clap


class ClapCalibration:
    """`claps` is how many agree so far."""

    def __init__(self, position: Sequence[float]) -> None:
        self.position, self.claps, self.is_done = np.array(position, float), 0, False
        self._heard: deque[Observation] = deque(maxlen=2 * MOST_CLAPS)

    def add(
        self, clap: Observation, state: SyncState, layout: Layout, up: Sequence[str], *, joins: bool
    ) -> SyncState | None:
        """The new state, once enough claps agree.

        If the layout `joins` others in one room, its confirmed clocks are kept where the claps bear
        them out. That ties the new ones to the parts that were calibrated before.
        """
        self._heard.append(clap)
        claps, own = still_valid(self._heard, state.model), state.of(layout.names)
        every = {*layout.names, clap.subarray}
        kept = own.confirmed().keys() if joins else ()
        self.claps, best = 0, (own, claps, every)
        for anew in [every.difference(kept), every] if kept else [every]:
            for first in range(len(claps)):  # any may be a stray sound, so try each as the first
                if len(claps) - first > self.claps:
                    count, tried = self._apply(own, claps[first:], anew, layout)
                    if count > self.claps:
                        self.claps, best = count, (tried, claps[first:], anew)
        timed = best[0].confirmed().keys()
        enough = CLAPS if timed >= set(up) else MOST_CLAPS
        self.is_done = self.claps >= enough and len(timed) >= layout.nodes_needed
        return self._apply(state, *best[1:], layout)[1] if self.is_done else None

    def _apply(
        self, state: SyncState, claps: Sequence[Observation], anew: Collection[str], layout: Layout
    ) -> tuple[int, SyncState]:
        """The first clap and the later ones that agree with it: their count, and their state."""
        state, count = state.unconfirmed(anew), 0
        for clap in claps:
            std_m = None if count else CLAP_POSITION_M
            found = explain_at(state.model, clap, layout, self.position, std_m)
            timed = found.inliers[[state.scores[clock] > 0 for clock in clap.clocks]]
            if not count or (len(timed) >= FEWEST_TIMED and timed.mean() > AGREEING_SHARE):
                state.accept(clap, found)
                count += 1
        return count, state


class ClapFilter:
    """A calibration's claps, and their ghosts in that room, are no source and take no id."""

    def __init__(self) -> None:
        self._position, self._until_s = np.zeros(3), -math.inf

    def follow(self, calibration: ClapCalibration | None, now_s: float) -> None:
        if calibration and not calibration.is_done:
            self._position, self._until_s = calibration.position, now_s + LAST_CLAPS_S

    def without_claps(self, detections: Sequence[Detection]) -> list[Detection]:
        near = (d for d in detections if math.dist(d.point, self._position) < HANDS_M)
        rooms = {clap.source.room for clap in near if clap.time_s < self._until_s}
        return [d for d in detections if d.source.room not in rooms]
