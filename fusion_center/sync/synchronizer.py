"""Keeps the nodes' clocks synchronised, and decides which are good enough for a position."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import median

import numpy as np

from fusion_center.localization.confidence import SURE
from fusion_center.stages import FoundPosition, FrequencySolver, Source, Spectra, Window
from fusion_center.sync.acquisition import Acquisition, ClapCalibration
from fusion_center.sync.coarse_alignment import CoarseAlignment
from fusion_center.sync.error_propagation import propagate
from fusion_center.sync.integrity.monitor import IntegrityMonitor
from fusion_center.sync.integrity.placement import MOVED_M, Placement
from fusion_center.sync.phase_compensation import LATE_S, compensated, lateness_s
from fusion_center.sync.state import SYNCHRONIZED_S, SyncState
from fusion_center.sync.storage import Calibration
from fusion_center.sync.two_way_time import TimeTransfer
from fusion_center.tdoa.observations import Arrivals, Observation, ObservationClusters
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.packet import TIMELINE, Stamp

RECOVERABLE_S = 5e-3  # between clocks: up to this, a still source's drift brings them back
RECENT_SOUNDS = 6
STALE_SOUNDS = 5  # of those fit no position: then it is the clocks, not a second talker

DRIFTED = "the clocks have drifted apart; they return with the network's and the room's sound"
MISFIT = "the latest sounds do not fit the nodes' positions and clocks"


@dataclass(frozen=True)
class NodeClock:
    """`error_us` is the predicted standard deviation from the others, if it is synchronised."""

    drift_ppm: float | None = None
    error_us: float | None = None


class Synchronizer:
    """Give it each packet's stamp and each window; it compensates the spectra. It does no I/O."""

    def __init__(self, layout: Layout, stored: Calibration | None = None) -> None:
        stored = stored or Calibration()
        self.state = stored.sync_state()
        self.is_surveying = False  # then it observes even nodes on one clock
        self._acquisition = Acquisition(stored.nodes)
        self._placement = Placement(layout, stored.relocations)
        self._monitor = IntegrityMonitor(self._placement, self._acquisition.clusters)
        self._transfer, self._alignment = TimeTransfer(), CoarseAlignment()
        self._up: list[str] = []
        self._fitted: deque[bool] = deque(maxlen=RECENT_SOUNDS)
        self._follow(
            {name: np.array(known.position) for name, known in stored.nodes.items()}, layout
        )

    @property
    def layout(self) -> Layout:
        """The stated one, but with the positions at which the sound has found some nodes."""
        return self._placement.layout

    @property
    def faults(self) -> dict[str, str]:
        """Of the nodes that are up, and are set aside or not at a stated position."""
        return {name: fault for name, fault in self._monitor.faults.items() if name in self._up}

    @property
    def found(self) -> dict[str, FoundPosition]:
        """The positions that are used in place of the stated ones."""
        return {name: each.found for name, each in self._placement.relocations.items()}

    def rearrange(self, layout: Layout) -> None:
        """Go on with other nodes or positions. A node that has moved is learned anew."""
        self._follow(dict(zip(self.layout.names, self.layout.microphones, strict=True)), layout)

    def _follow(self, old: Mapping[str, Floats], stated: Layout) -> None:
        was_unplaced = self.layout.unplaced
        self._placement.restate(stated)
        new = dict(zip(self.layout.names, self.layout.microphones, strict=True))
        model, gone = self.state.model, old.keys() - new.keys()
        moved = {name for name in old.keys() - gone if math.dist(old[name], new[name]) > MOVED_M}
        # A survey moves no microphone, and only tells where they are.
        if not self.is_surveying and not was_unplaced:
            self._acquisition.clusters.forget(gone | moved)
        for clock in set(model.clocks.values()):
            if moved.issuperset(model.nodes_on(clock)):
                model.forget_delay(clock)
                del self.state.scores[clock]
        model.detach(gone)
        for name in gone:
            self._transfer.forget(name)
        for name in gone | moved:
            self._acquisition.delays.pop(name, None)
        self._acquisition.start_over()
        self._monitor.pardon(gone | moved)
        self._up = [name for name in self._up if name not in gone]
        self._synchronized = self._anchors()

    def survey(self, begun: bool) -> None:
        """Begin a survey with no sounds, as the microphones may have been moved; or end it."""
        self.is_surveying = begun
        if begun:
            self._acquisition.clusters.clear()

    def calibrate(self, position: Sequence[float] | None) -> None:
        """Expect claps at this position, in metres; or with None, no longer."""
        self._acquisition.calibrate(position)

    @property
    def clap_calibration(self) -> ClapCalibration | None:
        """How far the latest calibration has come."""
        return self._acquisition.clap_calibration

    @property
    def is_calibrating(self) -> bool:
        return self._acquisition.clap_position is not None

    def count_clocks(self, names: Sequence[str]) -> int:
        """How many different clocks these nodes are known to count on."""
        return len(set(map(self.state.model.clocks.get, names)) - {None})

    @property
    def observations(self) -> ObservationClusters:
        """Of the sounds so far."""
        return self._acquisition.clusters

    def arrivals(self) -> Arrivals:
        """From the source positions so far, at the nodes that are up."""
        return self._acquisition.clusters.arrivals(self.state.model, self._up)

    def stored(self) -> Calibration:
        clocks = Calibration.of(self.state, self.layout, self._acquisition.delays)
        return clocks.model_copy(update={"relocations": self._placement.relocations})

    def add_stamp(self, name: str, stamp: Stamp, now_s: float) -> None:
        if self.state.model.clocks.get(name) != stamp.clock and name in self.state.confirmed():
            self._acquisition.delays = dict(self.stored().nodes)  # it may reopen with its old delay
        self._transfer.add(self.state, name, stamp, now_s)

    def capture_times_s(self, readings: Mapping[str, tuple[int, float]]) -> list[float]:
        """When the synchronised nodes captured these samples, each given as its clock and count."""
        return [
            self.state.model.time_of(clock, count / SAMPLE_RATE)
            for name, (clock, count) in readings.items()
            if name in self._synchronized and self.state.model.clocks.get(name) == clock
        ]

    def block_offset(self, name: str, now_s: float) -> tuple[int, int]:
        """A node's clock, and the count at which its block 0 should start."""
        clock = self.state.model.clocks.get(name, TIMELINE)
        return clock, 0 if clock == TIMELINE else self.state.model.block_offset(clock, now_s)

    def update(self, window: Window, recover: FrequencySolver, up: Sequence[str]) -> None:
        """Learn from the window's sound, and decide which of the nodes that are up count in it."""
        model, layout = self.state.model, self.layout
        model.advance(window.frame_times_s[-1])
        before, self._up = self._up, [name for name in up if name in model.clocks]
        if len(self._up) > len(before):
            self._acquisition.nodes_joined()
        self._synchronized = self._anchors()
        free = self.count_clocks(self._up) > 1
        live = any(model.clocks[name] != TIMELINE for name in self._up)
        if not (live or self.is_surveying) or not window.encoding.scheme.marks_onsets:
            return
        if sound := self._alignment.observe(
            self.state, layout, window, recover, self._synchronized
        ):
            self._acquisition.clusters.add(sound, model)
            sound = sound.without(layout.unplaced)
        if live and not self.is_surveying and not self.is_calibrating:
            self._watch(sound)
        if free and len(self._placed) >= layout.nodes_needed and (state := self._new_state(sound)):
            self.state = state
            self._fitted.clear()
            self._monitor.pardon(layout.names)
        self._synchronized = self._anchors()

    def compensate(self, window: Window, spectra: Spectra) -> Spectra:
        """The synchronised channels, on the timeline."""
        every_s, names = lateness_s(self.state.model, self.layout, window), self.layout.names
        late_s = {c: late for c, late in every_s.items() if names[c] in self._synchronized}
        usual_s = median([late[-1] for late in late_s.values()] or [0])
        near_s = {c: late for c, late in late_s.items() if abs(late[-1] - usual_s) < LATE_S}
        return compensated(spectra, near_s)

    def with_clock_error(self, source: Source) -> Source | None:
        """A source with the clocks' share of its error, or None if that is too large."""
        if (trust := self._monitor.detector.trust(source.position)) < 1:
            doubt = source.doubt or (MISFIT if source.confidence * trust < SURE else None)
            source = replace(source, confidence=source.confidence * trust, doubt=doubt)
        if self.count_clocks(self._synchronized) == 1:
            return source
        clocks = self.state.model.relative_covariance(self._synchronized)
        return propagate(source, self.layout.positions_of(self._synchronized), clocks, self.layout)

    @property
    def why_unsynchronized(self) -> str | None:
        """Why the clocks give no position at present, if they do not."""
        layout, stale = self.layout, self._is_stale
        if not stale and len(self._synchronized) >= layout.nodes_needed:
            return None
        if not stale and len(self.state.usable(self._included, layout)) >= layout.nodes_needed:
            return DRIFTED
        return self._acquisition.need(layout, self._placed, stale=stale)

    def clocks(self) -> dict[str, NodeClock]:
        model = self.state.model
        names = [name for name in self._synchronized if name in model.clocks]
        errors_us = dict(zip(names, (1e6 * model.offset_stds_s(names)).tolist(), strict=True))
        return {
            name: NodeClock(0 - 1e6 * model.drift(clock), errors_us.get(name))  # never −0.0
            for name, clock in model.clocks.items()
        }

    @property
    def _placed(self) -> list[str]:
        return [name for name in self._up if name not in self.layout.unplaced]

    @property
    def _included(self) -> list[str]:
        excluded = self._monitor.excluded
        return [name for name in self._up if name not in excluded]

    @property
    def _is_stale(self) -> bool:
        return self.count_clocks(self._up) > 1 and self._fitted.count(False) >= STALE_SOUNDS

    @property
    def _needs_acquisition(self) -> bool:
        """Clocks that have only drifted come back by themselves."""
        return self.why_unsynchronized not in (None, DRIFTED)

    def _anchors(self, within_s: float = SYNCHRONIZED_S) -> list[str]:
        """The nodes that are up, and whose clocks are known this well against each other."""
        steady = [n for n in self._included if not self._transfer.has_jumped(self.state.model, n)]
        return self.state.synchronized(self.state.usable(steady, self.layout), within_s)

    def _watch(self, sound: Observation | None) -> None:
        """Check the nodes against this sound, and try to find one that is excluded."""
        monitor = self._monitor
        aside = monitor.detector.aside.intersection(self.state.usable(self._up, self.layout))
        if sound and monitor.check(sound, self.state, [*self._anchors(RECOVERABLE_S), *aside]):
            self._fitted.clear()
            self._synchronized = self._anchors()
        monitor.recover(self.state, self._up, self._synchronized)

    def _new_state(self, sound: Observation | None) -> SyncState | None:
        """The state that this sound completes, or else one from all the positions so far."""
        if sound and sound.names and (state := self._learn(sound)):
            return state
        if self.is_calibrating or not self._needs_acquisition:
            return None
        return self._acquisition.by_positions(self.state, self.layout, self._placed)

    def _learn(self, sound: Observation) -> SyncState | None:
        """Update the clocks by this sound, or give the new state that it completes."""
        layout = self.layout
        if self.is_calibrating and sound.is_clap:
            return self._acquisition.by_claps(self.state, layout, self._placed, sound)
        anchors = set(sound.names).intersection(self._synchronized)
        if len(anchors) <= layout.nodes_needed:
            anchors = set(sound.names).intersection(self._anchors(RECOVERABLE_S))
        if len(anchors) >= layout.nodes_needed:
            sound = sound.without(self._monitor.excluded)
            found = self.state.update(sound, layout, anchors, self._monitor.detector.trust)
            self._fitted.append(found is not None)
            for name in compress(sound.names, found.inliers if found else ()):
                self._transfer.confirmed_s[name] = sound.time_s
        elif self._needs_acquisition:
            return self._acquisition.by_delays(self.state, layout, self._placed, sound)
        return None
