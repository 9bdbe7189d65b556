"""Takes one zone's sound to the fault detector, the filter or the acquisition, as its clocks need.

A sound comes in two forms. One is *located*: the spatial solver has found its position, and which
nodes have it in view. That is the better evidence, but it needs good clocks. The other is *blind*:
TDOAs that assume no position and no clock.
"""

import math
from collections.abc import Collection, Container
from dataclasses import replace
from itertools import compress

from fusion_center.stages import FrequencySolver, Window
from fusion_center.sync.claps import ClapCalibration
from fusion_center.sync.integrity.detection import ROBUST_SPARE
from fusion_center.sync.monitor import IntegrityMonitor
from fusion_center.sync.state import SYNCHRONIZED_S, SyncState
from fusion_center.sync.two_way_time import TimeTransfer
from fusion_center.sync.zones import Zone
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

    def refresh(self, zone: Zone, up: Container[str]) -> None:
        """Which of its nodes are up, and which of those are synchronised."""
        before, zone.up = zone.up, [name for name in zone.layout.names if name in up]
        if len(zone.up) > len(before):
            zone.acquisition.nodes_joined()
        zone.synchronized = self._anchors(zone)

    def is_stale(self, zone: Zone) -> bool:
        return zone.is_stale and self._has_free_clocks(zone)

    def needs_acquisition(self, zone: Zone) -> bool:
        """Clocks that have only drifted come back by themselves."""
        return self.is_stale(zone) or len(self._usable(zone)) < zone.layout.nodes_needed

    def observe(
        self, zone: Zone, site: Layout, window: Window, recover: FrequencySolver
    ) -> Observation | None:
        """The zone's blind sound in a window of the whole site."""
        zone.listened_s, own = self.state.model.time_s, set(zone.layout.names)
        window = window.of(channel for channel, name in enumerate(site.names) if name in own)
        sound = zone.alignment.observe(self.state, site, window, recover, zone.synchronized)
        if sound is None:
            return None
        zone.acquisition.clusters.add(sound, self.state.model)
        return replace(sound.without(site.unplaced), zone=zone.name)

    def calibrate(self, zone: Zone, sound: Observation | None, claps: ClapCalibration) -> None:
        if not (sound and sound.names and sound.is_clap and self._can_learn(zone)):
            return
        joins = zone.is_part_of_a_room
        self._adopt(zone, claps.add(sound, self.state, zone.layout, zone.placed, joins=joins))

    def hear(self, zone: Zone, sound: Observation | None, *, watch: bool) -> None:
        """Take a blind sound, if there is one. With `watch`, also check the nodes against it."""
        if sound and sound.names:
            self._hear(zone, sound, watch=watch)
        zone.synchronized = self._anchors(zone)
        if watch:
            self._monitor.recover(zone, self.state)
        is_due = abs(self.state.model.time_s - self._solved_s) >= SOLVE_INTERVAL_S
        wanted = zone.acquisition.has_new_positions and self.needs_acquisition(zone)
        if is_due and wanted and self._can_learn(zone):
            self._solved_s = self.state.model.time_s
            self._adopt(zone, zone.acquisition.by_positions(self.state, zone.layout, zone.placed))
        zone.synchronized = self._anchors(zone)

    def follow(self, zone: Zone, located: Observation, position: Floats) -> None:
        """Update the clocks by a located sound."""
        if self._has_free_clocks(zone):
            zone.learned_s = located.time_s
            self._update(zone, located, located.names, position)

    def _hear(self, zone: Zone, sound: Observation, *, watch: bool) -> None:
        layout, monitor, point = zone.layout, self._monitor, None
        aside = monitor.aside.intersection(self.state.usable(zone.up, layout))
        timed = [*self._anchors(zone, RECOVERABLE_S), *aside]
        is_located = zone.sight.is_fresh(sound.time_s)
        # With few spare nodes, a wrong one misleads the solver too, so its word is not taken.
        if len(timed) >= layout.nodes_needed + ROBUST_SPARE:
            if clear := zone.sight.without_hidden(sound, self.state.model, layout, timed):
                sound, point = clear, zone.sight.position
            watch &= bool(clear) or not is_located
        if watch and monitor.check(zone, sound, self.state, timed):
            zone.fitted.clear()
            zone.synchronized = self._anchors(zone)
        sound = sound.without(monitor.excluded)
        if self._can_learn(zone) and not (is_located and {*sound.names} <= {*zone.synchronized}):
            self._learn(zone, sound, point)

    def _learn(self, zone: Zone, sound: Observation, point: Floats | None) -> None:
        layout, heard = zone.layout, set(sound.names)
        anchors = heard.intersection(zone.synchronized)
        if len(anchors) <= layout.nodes_needed:
            anchors = heard.intersection(self._anchors(zone, RECOVERABLE_S))
        if len(anchors) >= layout.nodes_needed:
            # One echo must not tie a whole part of a large room to the wrong time.
            foreign = heard.intersection(self._usable(zone)) - anchors
            if zone.is_part_of_a_room and len(foreign) < FEWEST_JOINING:
                sound = sound.without(foreign.difference(self._anchors(zone, RECOVERABLE_S)))
            self._update(zone, sound, anchors, point)
        elif self.needs_acquisition(zone):
            self._adopt(zone, zone.acquisition.by_delays(self.state, layout, zone.placed, sound))

    def _update(
        self, zone: Zone, sound: Observation, anchors: Collection[str], point: Floats | None
    ) -> None:
        found = self.state.update(sound, zone.layout, anchors, zone.detector.trust, point)
        zone.fitted.append(found is not None or point is not None)
        for name in compress(sound.names, found.inliers if found else ()):
            self._transfer.confirmed_s[name] = sound.time_s

    def _adopt(self, zone: Zone, state: SyncState | None) -> None:
        if state:
            self.state = state
            self._monitor.pardon(zone.layout.names, anew=True)

    def _has_free_clocks(self, zone: Zone) -> bool:
        return len(set(map(self.state.model.clocks.get, zone.up))) > 1

    def _can_learn(self, zone: Zone) -> bool:
        return self._has_free_clocks(zone) and len(zone.placed) >= zone.layout.nodes_needed

    def _usable(self, zone: Zone, jumped: Container[int] = ()) -> list[str]:
        clocks, excluded = self.state.model.clocks, self._monitor.excluded
        names = [name for name in zone.up if name not in excluded and clocks[name] not in jumped]
        return self.state.usable(names, zone.layout)

    def _anchors(self, zone: Zone, within_s: float = SYNCHRONIZED_S) -> list[str]:
        """The most of its nodes whose clocks are known this well against each other."""
        jumped = self._transfer.jumped(self.state.model, zone.up)
        return self.state.synchronized(self._usable(zone, jumped), within_s)
