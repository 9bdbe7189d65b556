"""Takes a subarray's sound to the fault detector, filter or acquisition, as its clocks need.

A sound comes in two forms. One is *located*: the spatial solver has found its position, and which
nodes have it in view. That is the better evidence, but it needs good clocks. The other is *blind*:
TDOAs that assume no position and no clock.
"""

import math
from collections.abc import Collection, Container
from dataclasses import replace
from functools import partial
from itertools import compress

from fusion_center.localization.confidence import LIKELY
from fusion_center.stages import FrequencySolver, Window
from fusion_center.sync.claps import ClapCalibration
from fusion_center.sync.integrity.detection import ROBUST_SPARE
from fusion_center.sync.monitor import IntegrityMonitor
from fusion_center.sync.state import SYNCHRONIZED_S, SyncState
from fusion_center.sync.subarrays import Subarray
from fusion_center.sync.two_way_time import TimeTransfer
from fusion_center.tdoa.observations import Observation
from protocol.arrays import Floats
from protocol.layout import Layout

RECOVERABLE_S = 5e-3  # between clocks: up to this, a still source's drift brings them back
SOLVE_INTERVAL_S = 3.0  # between two acquisitions by least squares, anywhere in the site
FEWEST_JOINING = 3  # nodes of a part that was synchronised by itself, so that they check each other


class Listener:
    def __init__(self, state: SyncState, monitor: IntegrityMonitor, transfer: TimeTransfer) -> None:
        self.state, self._monitor, self._transfer = state, monitor, transfer
        self._solved_s = -math.inf

    def refresh(self, subarray: Subarray, up: Container[str]) -> None:
        """Which of its nodes are up, and which of those are synchronised."""
        before, subarray.up = subarray.up, [name for name in subarray.layout.names if name in up]
        if len(subarray.up) > len(before):
            subarray.acquisition.nodes_joined()
        subarray.synchronized = self._anchors(subarray)

    def reconsider(self) -> None:
        """Weigh the first sounds anew, if the network has since told the drifts."""
        self.state = self._transfer.second_pass.rerun(self.state) or self.state

    def is_stale(self, subarray: Subarray) -> bool:
        return subarray.is_stale and self._has_free_clocks(subarray)

    def needs_acquisition(self, subarray: Subarray) -> bool:
        """Clocks that have only drifted come back by themselves."""
        return self.is_stale(subarray) or len(self._usable(subarray)) < subarray.layout.nodes_needed

    def observe(
        self, subarray: Subarray, site: Layout, window: Window, recover: FrequencySolver
    ) -> Observation | None:
        """The subarray's blind sound in a window of the whole site."""
        subarray.listened_s, own = self.state.model.time_s, set(subarray.layout.names)
        window = window.of(channel for channel, name in enumerate(site.names) if name in own)
        sound = subarray.alignment.observe(self.state, site, window, recover, subarray.synchronized)
        if sound is None:
            return None
        subarray.acquisition.clusters.add(sound, self.state.model)
        return replace(sound.without(site.unplaced), subarray=subarray.name)

    def calibrate(
        self, subarray: Subarray, sound: Observation | None, claps: ClapCalibration
    ) -> None:
        if not (sound and sound.names and sound.is_clap and self._can_learn(subarray)):
            return
        joins = subarray.is_part_of_a_room
        self._adopt_measured(
            subarray, claps.add(sound, self.state, subarray.layout, subarray.placed, joins=joins)
        )

    def hear(self, subarray: Subarray, sound: Observation | None, *, watch: bool) -> None:
        """Take a blind sound, if there is one. With `watch`, also check the nodes against it."""
        if sound and sound.names:
            self._hear(subarray, sound, watch=watch)
        subarray.synchronized = self._anchors(subarray)
        if watch and self._monitor.recover(subarray, self.state):
            self._transfer.second_pass.end()
        is_due = abs(self.state.model.time_s - self._solved_s) >= SOLVE_INTERVAL_S
        wanted = subarray.acquisition.has_new_positions and self.needs_acquisition(subarray)
        if is_due and wanted and self._can_learn(subarray):
            self._solved_s = self.state.model.time_s
            acquisition, seats = subarray.acquisition, subarray.protection.seats
            self._adopt_measured(
                subarray,
                acquisition.by_positions(self.state, subarray.layout, subarray.placed, seats),
            )
        subarray.synchronized = self._anchors(subarray)

    def follow(self, subarray: Subarray, sound: Observation) -> None:
        """Update the clocks by a sound of the source that was last located."""
        if self._has_free_clocks(subarray):
            subarray.learned_s = sound.time_s
            self._update(subarray, sound, sound.names, subarray.sight.source)

    def _hear(self, subarray: Subarray, sound: Observation, *, watch: bool) -> None:
        layout, monitor, located = subarray.layout, self._monitor, None
        aside = monitor.aside.intersection(self.state.usable(subarray.up, layout))
        timed = [*self._anchors(subarray, RECOVERABLE_S), *aside]
        is_located = subarray.sight.is_fresh(sound.time_s)
        # With few spare nodes, a wrong one misleads the solver too, so its word is not taken.
        if len(timed) >= layout.nodes_needed + ROBUST_SPARE:
            if clear := subarray.sight.without_hidden(sound, self.state.model, layout, timed):
                sound, located = clear, subarray.sight.source
            watch &= bool(clear) or not is_located
        if watch and monitor.check(subarray, sound, self.state, timed):
            subarray.fitted.clear()
            subarray.synchronized = self._anchors(subarray)
        sound = sound.without(monitor.excluded)
        is_known = is_located and {*sound.names} <= {*subarray.synchronized}
        if self._can_learn(subarray) and not is_known:
            self._learn(subarray, sound, located)

    def _learn(self, subarray: Subarray, sound: Observation, located: Floats | None) -> None:
        layout, heard = subarray.layout, set(sound.names)
        anchors = heard.intersection(subarray.synchronized)
        if len(anchors) <= layout.nodes_needed:
            anchors = heard.intersection(self._anchors(subarray, RECOVERABLE_S))
        if len(anchors) >= layout.nodes_needed:
            # One echo must not tie a whole part of a large room to the wrong time.
            foreign = heard.intersection(self._usable(subarray)) - anchors
            if subarray.is_part_of_a_room and len(foreign) < FEWEST_JOINING:
                sound = sound.without(foreign.difference(self._anchors(subarray, RECOVERABLE_S)))
            self._update(subarray, sound, anchors, located)
        elif self.needs_acquisition(subarray):
            self._adopt(
                subarray, subarray.acquisition.by_delays(self.state, layout, subarray.placed, sound)
            )

    def _update(
        self,
        subarray: Subarray,
        sound: Observation,
        anchors: Collection[str],
        located: Floats | None,
    ) -> None:
        update = partial(
            SyncState.update, sound=sound, layout=subarray.layout, anchors=anchors, located=located
        )
        found = update(self.state, trust=subarray.detector.trust)
        if not found or subarray.detector.trust(found.position) > LIKELY:
            self._transfer.second_pass.add(self.state, update)
        if located is not None:
            # The late ones are left out, and with no spare one any clocks would fit.
            subarray.fitted.append(len(sound.names) > subarray.layout.nodes_needed)
        else:
            subarray.fitted.append(found is not None)
        for name in compress(sound.names, found.inliers if found else ()):
            self._transfer.confirmed_s[name] = sound.time_s

    def _adopt(self, subarray: Subarray, state: SyncState | None) -> None:
        if state:
            self.state = state
            self._transfer.second_pass.begin(state)
            self._monitor.pardon(subarray.layout.names, anew=True)

    def _adopt_measured(self, subarray: Subarray, state: SyncState | None) -> None:
        """Unlike one from stored delays, such a state owes nothing to the clocks from before."""
        self._adopt(subarray, state)
        if state:
            subarray.protection.forget_silence()

    def _has_free_clocks(self, subarray: Subarray) -> bool:
        return len(set(map(self.state.model.clocks.get, subarray.up))) > 1

    def _can_learn(self, subarray: Subarray) -> bool:
        return (
            self._has_free_clocks(subarray) and len(subarray.placed) >= subarray.layout.nodes_needed
        )

    def _usable(self, subarray: Subarray, jumped: Container[int] = ()) -> list[str]:
        clocks, excluded = self.state.model.clocks, self._monitor.excluded
        names = [
            name for name in subarray.up if name not in excluded and clocks[name] not in jumped
        ]
        return self.state.usable(names, subarray.layout)

    def _anchors(self, subarray: Subarray, within_s: float = SYNCHRONIZED_S) -> list[str]:
        """The most of its nodes whose clocks are known this well against each other."""
        jumped = self._transfer.jumped(self.state.model, subarray.up)
        return self.state.synchronized(self._usable(subarray, jumped), within_s)
