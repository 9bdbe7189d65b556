"""Keeps the nodes' clocks synchronised, and decides which are good enough for a position."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import median

import numpy as np

from fusion_center.stages import FrequencySolver, Source, Spectra, Window
from fusion_center.sync.acquisition import Acquisition, ClapCalibration
from fusion_center.sync.coarse_alignment import CoarseAlignment
from fusion_center.sync.error_propagation import propagate
from fusion_center.sync.phase_compensation import LATE_S, compensated, lateness_s
from fusion_center.sync.state import SYNCHRONIZED_S, SyncState
from fusion_center.sync.storage import Calibration
from fusion_center.sync.two_way_time import TimeTransfer
from fusion_center.tdoa.observations import Arrivals, Observation, ObservationClusters
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.packet import TIMELINE, Stamp

MOVED_M = 0.05  # a clock that was learned with its microphone further off has that error in it
RECOVERABLE_S = 5e-3  # between clocks: up to this, a still source's drift brings them back
RECENT_SOUNDS = 6
STALE_SOUNDS = 5  # of those fit no position: then it is the clocks, not a second talker

DRIFTED = "the clocks have drifted apart; they return with the network's and the room's sound"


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
        self._layout = layout
        self._positions = {name: np.array(known.position) for name, known in stored.nodes.items()}
        self._acquisition = Acquisition(stored.nodes)
        self._transfer, self._alignment = TimeTransfer(), CoarseAlignment()
        self._up: list[str] = []
        self._fitted: deque[bool] = deque(maxlen=RECENT_SOUNDS)
        self.rearrange(layout)

    def rearrange(self, layout: Layout) -> None:
        """Go on with other nodes or positions. A node that has moved is learned anew."""
        old, new = self._positions, dict(zip(layout.names, layout.microphones, strict=True))
        model, gone = self.state.model, old.keys() - new.keys()
        moved = {name for name in old.keys() - gone if math.dist(old[name], new[name]) > MOVED_M}
        # A survey moves no microphone, and only tells where they are.
        if not self.is_surveying and not self._layout.unplaced:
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
        self._layout, self._positions = layout, new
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
        return Calibration.of(self.state, self._layout, self._acquisition.delays)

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
        model, layout = self.state.model, self._layout
        model.advance(window.frame_times_s[-1])
        self._up = [name for name in up if name in model.clocks]
        self._synchronized = self._anchors()
        free = self.count_clocks(self._up) > 1
        if not (free or self.is_surveying) or not window.encoding.scheme.marks_onsets:
            return
        if sound := self._alignment.observe(
            self.state, layout, window, recover, self._synchronized
        ):
            self._acquisition.clusters.add(sound, model)
        if free and layout.unplaced.isdisjoint(up) and (state := self._new_state(sound)):
            self.state = state
            self._fitted.clear()
        self._synchronized = self._anchors()

    def compensate(self, window: Window, spectra: Spectra) -> Spectra:
        """The synchronised channels, on the timeline."""
        every_s, names = lateness_s(self.state.model, self._layout, window), self._layout.names
        late_s = {c: late for c, late in every_s.items() if names[c] in self._synchronized}
        usual_s = median([late[-1] for late in late_s.values()] or [0])
        near_s = {c: late for c, late in late_s.items() if abs(late[-1] - usual_s) < LATE_S}
        return compensated(spectra, near_s)

    def with_clock_error(self, source: Source) -> Source | None:
        """A source with the clocks' share of its error, or None if that is too large."""
        if self.count_clocks(self._synchronized) == 1:
            return source
        clocks = self.state.model.relative_covariance(self._synchronized)
        return propagate(
            source, self._layout.positions_of(self._synchronized), clocks, self._layout
        )

    @property
    def why_unsynchronized(self) -> str | None:
        """Why the clocks give no position at present, if they do not."""
        layout, stale = self._layout, self._is_stale
        if not stale and len(self._synchronized) >= layout.nodes_needed:
            return None
        if not stale and len(self.state.usable(self._up, layout)) >= layout.nodes_needed:
            return DRIFTED
        return self._acquisition.need(layout, self._up, stale=stale)

    def clocks(self) -> dict[str, NodeClock]:
        model = self.state.model
        names = [name for name in self._synchronized if name in model.clocks]
        variances = np.abs(model.relative_covariance(names).diagonal())
        errors_us = dict(zip(names, (1e6 * np.sqrt(variances)).tolist(), strict=True))
        return {
            name: NodeClock(0 - 1e6 * model.drift(clock), errors_us.get(name))  # never −0.0
            for name, clock in model.clocks.items()
        }

    @property
    def _is_stale(self) -> bool:
        return self.count_clocks(self._up) > 1 and self._fitted.count(False) >= STALE_SOUNDS

    @property
    def _needs_acquisition(self) -> bool:
        """Clocks that have only drifted come back by themselves."""
        return self.why_unsynchronized not in (None, DRIFTED)

    def _anchors(self, within_s: float = SYNCHRONIZED_S) -> list[str]:
        """The nodes that are up, and whose clocks are known this well against each other."""
        steady = [n for n in self._up if not self._transfer.has_jumped(self.state.model, n)]
        return self.state.synchronized(self.state.usable(steady, self._layout), within_s)

    def _new_state(self, sound: Observation | None) -> SyncState | None:
        """The state that this sound completes, or else one from all the positions so far."""
        if sound and (state := self._learn(sound)):
            return state
        if self.is_calibrating or not self._needs_acquisition:
            return None
        stale = self._is_stale
        return self._acquisition.by_positions(self.state, self._layout, self._up, replacing=stale)

    def _learn(self, sound: Observation) -> SyncState | None:
        """Update the clocks by this sound, or give the new state that it completes."""
        layout = self._layout
        if self.is_calibrating and sound.is_clap:
            return self._acquisition.by_claps(self.state, layout, self._up, sound)
        anchors = set(sound.names).intersection(self._synchronized)
        if len(anchors) <= layout.nodes_needed:
            anchors = set(sound.names).intersection(self._anchors(RECOVERABLE_S))
        if len(anchors) >= layout.nodes_needed:
            found = self.state.update(sound, layout, anchors)
            self._fitted.append(found is not None)
            for name in compress(sound.names, found.inliers if found else ()):
                self._transfer.confirmed_s[name] = sound.time_s
        elif self._needs_acquisition:
            return self._acquisition.by_delays(self.state, layout, self._up, sound)
        return None
