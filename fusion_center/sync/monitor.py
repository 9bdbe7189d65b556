"""Sets aside the nodes that the detector blames, and brings each back once it is explained."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from fusion_center.sync.acoustic_update import MICROPHONE_M, candidate_ranges_m
from fusion_center.sync.integrity.detection import ROBUST_SPARE
from fusion_center.sync.integrity.identification import Explanation, identify
from fusion_center.sync.integrity.placement import Placement
from fusion_center.sync.state import SyncState
from fusion_center.sync.subarrays import Subarray, Subarrays
from fusion_center.tdoa.observations import Observation

FIT_INTERVAL_S = 2.0  # between two nodes' fits, each of which takes about a tenth of a second
MOST_POSITIONS, MOST_WITNESSES = 16, 11  # so that it takes no longer
PROBATION_S = 60.0  # a round of the seats
CORRECTED_S, CORRECTED_DRIFT = 40e-6, 2e-6  # the standard deviations of a fit's clock

SET_ASIDE = (
    "set aside, as it has moved or its clock has jumped: sound from more positions will tell"
)
UNPLACED = "no position yet: talk at six seats or more will find it, or run `sonomesh survey`"


class IntegrityMonitor:
    def __init__(self, placement: Placement, subarrays: Subarrays) -> None:
        self.placement, self._subarrays, self.aside = placement, subarrays, frozenset[str]()
        self._lost: set[str] = set()  # of those aside: their misfit is no echo
        self._fitted: dict[str, tuple[int, str]] = {}  # each one's last fit: changes, and subarray
        self._fitted_s = -math.inf
        self._returned_s: dict[str, float] = {}  # when each node last came back

    @property
    def excluded(self) -> frozenset[str]:
        """The nodes that can have no part in a position."""
        return self.aside | self.placement.layout.unplaced

    @property
    def faults(self) -> dict[str, str]:
        return (
            dict.fromkeys(self.placement.layout.unplaced, UNPLACED)
            | {name: self.placement.describe(name) for name in self.placement.relocations}
            | dict.fromkeys(self._lost, SET_ASIDE)
        )

    def pardon(self, names: Iterable[str], *, anew: bool = False) -> None:
        """These nodes start afresh, as their clocks or their positions are new.

        If they are all synchronised `anew`, the sounds that misfitted before no longer count.
        """
        fresh = set(names)
        self.aside -= fresh
        self._lost -= fresh
        for subarray in self._subarrays:
            if not fresh.isdisjoint(subarray.layout.names):
                subarray.detector.restart(self.aside.intersection(subarray.layout.names))
                if anew:
                    subarray.fitted.clear()
        self._fitted.clear()

    def forget(self, names: Collection[str]) -> None:
        """These nodes no longer stand where they heard the sounds so far."""
        for subarray in self._subarrays:
            subarray.acquisition.clusters.forget(names)

    def check(
        self, subarray: Subarray, sound: Observation, state: SyncState, timed: Sequence[str]
    ) -> bool:
        """Weigh a sound at the `timed` nodes, whose clocks are known. Says if that changed much."""
        layout, detector = subarray.layout, subarray.detector
        if (before := self.aside.intersection(layout.names)) != detector.aside:
            detector.restart(before)  # a subarray that overlaps it has decided so
        detector.is_robust = len(set(timed) - before) >= layout.nodes_needed + ROBUST_SPARE
        sound = sound.without(set(sound.names).difference(timed))
        if len(used := [name for name in sound.names if name not in before]) <= layout.nodes_needed:
            return False
        clocks_m = layout.speed_of_sound * state.model.offset_stds_s(sound.names, used)
        stds_m = np.hypot(clocks_m, math.hypot(MICROPHONE_M, layout.position_error_m))
        ranges_m = candidate_ranges_m(state.model, sound, layout)
        scenario = detector.update(sound.names, ranges_m, layout, stds_m, self._lost)
        if scenario is None:
            return False
        self.aside = self.aside - before | scenario.aside
        if scenario.swapped:
            self.placement.swap(*scenario.swapped)
            state.forget_geometry(scenario.swapped)
        # If a node misfits again so soon, it came back in error, and its arrivals still hold.
        since_s = sound.time_s - PROBATION_S
        self._returned_s = {n: s for n, s in self._returned_s.items() if s > since_s}
        changed = (scenario.aside - before).difference(self._returned_s)
        self.forget(changed.union(scenario.swapped))
        back = before.difference(scenario.aside, scenario.swapped)
        self._returned_s |= dict.fromkeys(back, sound.time_s)
        self._lost &= self.aside
        return True

    def recover(self, subarray: Subarray, state: SyncState) -> bool:
        """Fit the excluded node that has waited longest, to new sound. Says if it is back."""
        model, layout, anchors = state.model, subarray.layout, subarray.synchronized
        clusters = subarray.acquisition.clusters
        changes, excluded = (
            (clusters.changes, subarray.name),
            self.excluded.intersection(subarray.up),
        )
        waiting = [name for name in excluded if self._fitted.get(name) != changes]
        is_due = abs(model.time_s - self._fitted_s) >= FIT_INTERVAL_S
        if not waiting or not is_due or len(anchors) <= layout.nodes_needed:
            return False
        name = min(waiting, key=lambda name: (self._fitted.get(name, (-1, "")), name))
        self._fitted[name], self._fitted_s = changes, model.time_s
        witnesses = clusters.best_heard(model, anchors, layout.nodes_needed + 1)
        names = [*witnesses[:MOST_WITNESSES], name]
        stds_s = model.offset_stds_s(names, names[:-1])
        arrivals = clusters.arrivals(model, names, MOST_POSITIONS)
        own_clock = model.clocks[name] not in map(model.clocks.get, anchors)
        explained, is_lost = identify(arrivals, layout, stds_s, own_clock=own_clock)
        if is_lost and name in self.aside:
            self._lost.add(name)
        if explained and self.placement.move({name: explained.found} if explained.found else {}):
            state.forget_geometry([name] if explained.found else [])
            if own_clock:
                _correct_clock(state, name, names[:-1], explained)
            self._returned_s[name] = model.time_s
            self.pardon([name])
        return name not in self.excluded


def _correct_clock(state: SyncState, name: str, witnesses: list[str], by: Explanation) -> None:
    model, clock = state.model, state.model.clocks[name]
    if by.has_jumped:
        model.forget_delay(clock)
        model.allow_step(clock)
    clocks = [model.clocks[each] for each in (name, *witnesses)]
    states = [model.filter.rows([{(kind, c): 1} for c in clocks]) for kind in ("offset", "drift")]
    rows = np.array([each[0] - each[1:].mean(axis=0) for each in states])
    noise = np.diag([CORRECTED_S, CORRECTED_DRIFT]) ** 2
    model.filter.update(rows, np.array([by.offset_s, by.drift]), noise)
    state.confirm([name])
