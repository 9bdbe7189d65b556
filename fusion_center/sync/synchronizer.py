"""Decides whose clocks are good enough for a position, and keeps them so. No I/O."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import median

import numpy as np

from fusion_center.stages import FrequencySolver, Source, Spectra, Window
from fusion_center.sync.acquisition import Acquisition
from fusion_center.sync.calibration import Clapping
from fusion_center.sync.coarse_alignment import CoarseAlignment
from fusion_center.sync.error_propagation import blurred
from fusion_center.sync.network_update import Network
from fusion_center.sync.phase_compensation import LATE_S, lateness_s, on_timeline
from fusion_center.sync.state import FOLLOWED_S, IN_STEP_S, SyncState
from fusion_center.sync.storage import Calibration
from fusion_center.tdoa.observations import Arrivals, ObservationClusters
from fusion_center.tdoa.onset_alignment import Sound
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.packet import TIMELINE, Stamp

MOVED_M = 0.05  # a clock that was learned with its microphone further off has that error in it
JUDGED_SOUNDS = 6
DOUBTED_SOUNDS = 5  # of those fit no place: then it is the clocks, not a second talker

DRIFTED = "the clocks have drifted apart; they return with the network's and the room's sound"


@dataclass(frozen=True)
class NodeClock:
    """`error_us` is the predicted deviation from the others, for a node that is in step."""

    drift_ppm: float | None = None
    error_us: float | None = None


class Synchronizer:
    def __init__(self, layout: Layout, stored: Calibration | None = None) -> None:
        stored = stored or Calibration()
        self._layout = layout
        self.state = stored.lock()
        self._acquisition = Acquisition(stored.nodes)
        self.is_surveying = False  # then it listens even to nodes on one clock
        self._places = {name: np.array(known.position) for name, known in stored.nodes.items()}
        self._network, self._catcher = Network(), CoarseAlignment()
        self._up: list[str] = []
        self._in_step: list[str] = []
        self._fitted: deque[bool] = deque(maxlen=JUDGED_SOUNDS)
        self.rearrange(layout)

    def rearrange(self, layout: Layout) -> None:
        """Go on with other nodes or places. A node that has moved is learned anew."""
        places = dict(zip(layout.names, layout.microphones, strict=True))
        model, gone = self.state.model, self._places.keys() - places.keys()
        moved = {
            name
            for name in self._places.keys() - gone
            if math.dist(self._places[name], places[name]) > MOVED_M
        }
        # A survey moves no microphone, and only tells where they are.
        if not self.is_surveying and not self._layout.unplaced:
            self._acquisition.places.forget(gone | moved)
        for name in moved & model.clocks.keys():
            if set(model.nodes_on(model.clocks[name])) <= moved:
                model.forget_delay(model.clocks[name])
                self.state.discredit(model.clocks[name])
        model.detach(gone)
        for name in gone:
            self._network.forget(name)
        for name in gone | moved:
            self._acquisition.delays.pop(name, None)
        self._acquisition.start_over()
        self._layout, self._places = layout, places
        self._up = [name for name in self._up if name not in gone]
        self._in_step = self._anchors(self._up)

    def survey(self, begun: bool) -> None:
        """Begin with no sounds, as the microphones may have been moved; or end."""
        self.is_surveying = begun
        if begun:
            self._acquisition.places.clear()

    def calibrate(self, place: Sequence[float] | None) -> None:
        self._acquisition.calibrate(place)

    @property
    def clap_calibration(self) -> Clapping | None:
        """How far the latest calibration has come."""
        return self._acquisition.clapping

    def count_clocks(self, names: Sequence[str]) -> int:
        return self.state.model.count_clocks(names)

    @property
    def is_calibrating(self) -> bool:
        return self._acquisition.clap_place is not None

    @property
    def observations(self) -> ObservationClusters:
        """Of the sounds so far."""
        return self._acquisition.places

    def arrivals(self) -> Arrivals:
        """Of the places so far, at the nodes that are up."""
        return self._acquisition.places.arrivals(self.state.model, self._up)

    def stored(self) -> Calibration:
        return Calibration.of(self.state, self._layout, self._acquisition.delays)

    def add_stamp(self, name: str, stamp: Stamp, now_s: float) -> None:
        before = self.state.model.clocks.get(name, stamp.clock)
        if before != stamp.clock and self.state.is_confirmed(before):
            self._acquisition.delays = dict(self.stored().nodes)  # it may reopen with its old delay
        self._network.take(self.state, name, stamp, now_s)

    def capture_times_s(self, readings: Mapping[str, tuple[int, float]]) -> list[float]:
        """When the nodes in step captured these samples, each given as its clock and count."""
        model = self.state.model
        return [
            model.time_of(clock, count / SAMPLE_RATE)
            for name, (clock, count) in readings.items()
            if name in self._in_step and model.clocks.get(name) == clock
        ]

    def block_offset(self, name: str, now_s: float) -> tuple[int, int]:
        """A node's clock, and where it should cut its blocks."""
        clock = self.state.model.clocks.get(name, TIMELINE)
        return clock, 0 if clock == TIMELINE else self.state.model.block_offset(clock, now_s)

    def update(self, window: Window, recover: FrequencySolver, up: Sequence[str]) -> None:
        """Learn from the window's sound, and decide which of the nodes that are up count in it."""
        model, layout = self.state.model, self._layout
        model.advance(window.frame_times_s[-1])
        self._up = [name for name in up if name in model.clocks]
        self._in_step = self._anchors(self._up)
        free = model.count_clocks(self._up) > 1
        if not (free or self.is_surveying) or not window.encoding.scheme.marks_onsets:
            return
        if sound := self._catcher.observe(self.state, layout, window, recover, self._in_step):
            self._acquisition.places.add(sound, model)
        if free and layout.unplaced.isdisjoint(up) and (lock := self._new_lock(sound)):
            self.state = lock
            self._fitted.clear()
        self._in_step = self._anchors(self._up)

    def compensate(self, window: Window, spectra: Spectra) -> Spectra:
        """The channels that are in step, on the timeline."""
        every_s, names = lateness_s(self.state.model, self._layout, window), self._layout.names
        late_s = {c: late for c, late in every_s.items() if names[c] in self._in_step}
        usual_s = median([late[-1] for late in late_s.values()] or [0])
        near_s = {c: late for c, late in late_s.items() if abs(late[-1] - usual_s) < LATE_S}
        return on_timeline(spectra, near_s)

    def with_clock_error(self, source: Source) -> Source | None:
        """A source with the clocks' share of its error, or None if that is too large."""
        if self.count_clocks(self._in_step) == 1:
            return source
        errors = self.state.model.relative_covariance(self._in_step)
        return blurred(source, self._layout.places_of(self._in_step), errors, self._layout)

    @property
    def why_unsynchronized(self) -> str | None:
        """Why the clocks give no position at present, if they do not."""
        layout, doubted = self._layout, self._is_doubted
        if not doubted and len(self._in_step) >= layout.nodes_needed:
            return None
        if not doubted and len(self.state.trusted(self._up, layout)) >= layout.nodes_needed:
            return DRIFTED
        return self._acquisition.need(layout, self._up, doubted=doubted)

    def clocks(self) -> dict[str, NodeClock]:
        model = self.state.model
        names = [name for name in self._in_step if name in model.clocks]
        variances = np.abs(model.relative_covariance(names).diagonal())
        errors_us = dict(zip(names, (1e6 * np.sqrt(variances)).tolist(), strict=True))
        return {
            name: NodeClock(0 - 1e6 * model.drift(clock), errors_us.get(name))  # never −0.0
            for name, clock in model.clocks.items()
        }

    @property
    def _is_doubted(self) -> bool:
        return self.count_clocks(self._up) > 1 and self._fitted.count(False) >= DOUBTED_SOUNDS

    @property
    def _needs_lock(self) -> bool:
        """Clocks that have only drifted come back by themselves."""
        return self.why_unsynchronized not in (None, DRIFTED)

    def _anchors(self, names: Sequence[str], within_s: float = IN_STEP_S) -> list[str]:
        steady = [name for name in names if not self._network.is_adrift(self.state, name)]
        return self.state.in_step(self.state.trusted(steady, self._layout), within_s)

    def _new_lock(self, sound: Sound | None) -> SyncState | None:
        """The lock that this sound completes, or failing that, one from all the places so far."""
        if sound and (lock := self._learn(sound)):
            return lock
        if self.is_calibrating or not self._needs_lock:
            return None
        return self._acquisition.by_places(
            self.state, self._layout, self._up, replacing=self._is_doubted
        )

    def _learn(self, sound: Sound) -> SyncState | None:
        """Follow the clocks by this sound, or give the new lock that it completes."""
        layout = self._layout
        if self.is_calibrating and sound.is_clap:
            return self._acquisition.by_claps(self.state, layout, self._up, sound)
        anchors = [name for name in self._in_step if name in sound.names]
        if len(anchors) <= layout.nodes_needed:
            anchors = [name for name in self._anchors(self._up, FOLLOWED_S) if name in sound.names]
        if len(anchors) >= layout.nodes_needed:
            account = self.state.follow(sound, layout, anchors)
            self._fitted.append(account is not None)
            for name in compress(sound.names, account.fits if account else ()):
                self._network.confirm(name, sound.time_s)
        elif self._needs_lock:
            return self._acquisition.by_delays(self.state, layout, self._up, sound)
        return None
