"""Decides whose clocks are good enough for a position, and keeps them so. No I/O."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from fusion_center.clocks.calibration import MOST_CLAPS, TELLING_S, Clapping, from_claps, from_delays
from fusion_center.clocks.lock import FOLLOWED_S, IN_STEP_S, TRUSTED, Lock
from fusion_center.clocks.multilateration import directions
from fusion_center.clocks.network import Network
from fusion_center.clocks.sounds import Sound, is_clap, rough_delays
from fusion_center.clocks.stored import Calibration, KnownDelay
from fusion_center.clocks.timing import lateness_s, on_timeline, sound_in
from fusion_center.confidence import SURE, nearness
from fusion_center.stages import FrequencySolver, Source, Spectra, Window
from protocol.arrays import Floats
from protocol.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.packet import TIMELINE, Stamp

CUT_STEP = 48  # samples: a cut moves by whole milliseconds, and phases take the rest
LATE_S = 0.016  # a frame cut further from the others shares too little of their sound
LOOSEST_M = 0.15  # of a position, from the clocks' errors alone
GOOD_S = 150e-6  # with clocks better than this, such a position is the geometry's fault
MOVED_M = 0.05  # a clock that was learned with its microphone further off has that error in it
JUDGED_SOUNDS = 6
DOUBTED_SOUNDS = 5  # of those fit no place: then it is the clocks, not a second talker
SOUNDS_KEPT = 12  # while there is no lock

UNCALIBRATED = "the nodes' clocks are not calibrated; run `sonomesh calibrate`"
CHECKING = "waiting for sound that bears out the stored calibration"
STALE = "the calibration is stale, as the sound no longer fits it; run `sonomesh calibrate`"
DRIFTED = "the clocks have drifted apart; they return with the network's and the room's sound"
LOOSE = "from here, the microphones magnify their clocks' errors: add one, or spread them out"
CLAPPING = "listening for claps"


@dataclass(frozen=True)
class NodeClock:
    """`error_us` is the predicted deviation from the others, for a node that is in step."""

    drift_ppm: float | None = None
    error_us: float | None = None


class Timekeeper:
    def __init__(self, layout: Layout, stored: Calibration | None = None) -> None:
        stored = stored or Calibration()
        self.lock = stored.lock()
        self.clapping: Clapping | None = None  # of the latest calibration
        self._delays = dict(stored.nodes)
        self._places = {name: np.array(known.position) for name, known in stored.nodes.items()}
        self._network = Network()
        self._up: list[str] = []
        self._in_step: list[str] = []
        self._fitted: deque[bool] = deque(maxlen=JUDGED_SOUNDS)
        self._sounds: deque[Sound] = deque(maxlen=SOUNDS_KEPT)
        self._claps: deque[Sound] = deque(maxlen=2 * MOST_CLAPS)
        self._rough_s: dict[str, float] = {}
        self._clap_place: Floats | None = None
        self._listened_frame = -math.inf
        self._stale = False
        self.rearrange(layout)

    def rearrange(self, layout: Layout) -> None:
        """Go on with other nodes or places. A node that has moved is learned anew."""
        places = dict(zip(layout.names, layout.microphones, strict=True))
        gone = [
            name
            for name, place in self._places.items()
            if name not in places or math.dist(place, places[name]) > MOVED_M
        ]
        self._layout, self._places = layout, places
        self.lock.model.detach(gone)
        for name in gone:
            self._network.forget(name)
            self._delays.pop(name, None)
        self._up, self._in_step = (
            [name for name in names if name not in gone] for names in (self._up, self._in_step)
        )
        self._sounds.clear()
        self._claps.clear()

    def calibrate(self, place: Sequence[float] | None) -> None:
        self._clap_place = None if place is None else np.array(place, float)
        self._claps.clear()
        self.clapping = None

    @property
    def is_calibrating(self) -> bool:
        return self._clap_place is not None

    @property
    def is_shared(self) -> bool:
        """Whether the nodes that are up count on one clock, which needs no calibration."""
        return len({self.lock.model.clocks.get(name) for name in self._up}) == 1

    def stored(self) -> Calibration:
        return Calibration.of(self.lock, self._layout, self._delays)

    def take(self, name: str, stamp: Stamp, now_s: float) -> None:
        before = self.lock.model.clocks.get(name, stamp.clock)
        if before != stamp.clock and self.lock.credit[before] >= TRUSTED:
            self._delays = dict(self.stored().nodes)  # a reopened card may have its old delay
        if self._network.take(self.lock, name, stamp, now_s):
            self._rough_s.pop(name, None)

    def times_s(self, readings: Mapping[str, tuple[int, float]]) -> list[float]:
        """When the nodes in step captured these samples, each given as its clock and count."""
        model = self.lock.model
        return [
            model.time_of(clock, count / SAMPLE_RATE)
            for name, (clock, count) in readings.items()
            if name in self._in_step and model.clocks.get(name) == clock
        ]

    def cut(self, name: str, now_s: float) -> tuple[int, int]:
        """A node's clock, and its count at which block 0 would start at the present rate."""
        clock = self.lock.model.clocks.get(name, TIMELINE)
        if clock == TIMELINE:
            return TIMELINE, 0
        samples = -self.lock.model.offset_s(clock, now_s) * SAMPLE_RATE
        return clock, round(samples / CUT_STEP) * CUT_STEP

    def listen(self, window: Window, recover: FrequencySolver, up: Sequence[str]) -> None:
        """Learn from the window's sound, and decide which of the nodes that are up count in it."""
        model = self.lock.model
        model.advance(window.frame_times_s[-1])
        self._up = [name for name in up if name in model.clocks]
        self._in_step = self._anchors(self._up)
        if not self.is_shared and window.encoding.tiling == "onsets":
            if sound := self._sound(window, recover):
                self._learn(sound)
            self._in_step = self._anchors(self._up)

    def aligned(self, window: Window, spectra: Spectra) -> Spectra:
        """The channels that are in step, on the timeline."""
        late_s = self._lateness_s(window, self._in_step)
        usual_s = median([late[-1] for late in late_s.values()] or [0])
        return on_timeline(
            spectra, {c: late for c, late in late_s.items() if abs(late[-1] - usual_s) < LATE_S}
        )

    def judged(self, source: Source) -> Source | None:
        """A source with the clocks' share of its error, or None if that is too large."""
        layout, axes = self._layout, 3 if self._layout.height is None else 2
        if len({self.lock.model.clocks[name] for name in self._in_step}) == 1:
            return source
        places = np.array([self._places[name] for name in self._in_step])
        rays = directions(np.array(source.position), places)[0][:, :axes]
        gain = np.linalg.pinv(rays - rays.mean(axis=0)) * layout.speed_of_sound
        errors = self.lock.model.relative_covariance(self._in_step)
        added = np.pad(gain @ errors @ gain.T, (0, 3 - axes))
        if np.linalg.eigvalsh(added)[-1] > LOOSEST_M**2 and errors.diagonal().mean() > GOOD_S**2:
            return None
        covariance = source.covariance + added
        confidence = source.confidence * nearness(covariance) / nearness(source.covariance)
        doubt = source.doubt or (LOOSE if confidence < SURE else None)
        return replace(source, covariance=covariance, confidence=confidence, doubt=doubt)

    @property
    def trouble(self) -> str | None:
        """Why the clocks give no position at present, if they do not."""
        needed = self._layout.nodes_needed
        if len(self._in_step) >= needed:
            return STALE if self._is_doubted else None
        if self.is_calibrating:
            return CLAPPING
        if len(self.lock.trusted(self._up, self._layout)) >= needed:
            return DRIFTED
        if self._stale:
            return STALE
        return CHECKING if len(self._known_delays) > needed else UNCALIBRATED

    def clocks(self) -> dict[str, NodeClock]:
        model, names = self.lock.model, [n for n in self._in_step if n in self.lock.model.clocks]
        variances = np.abs(model.relative_covariance(names).diagonal())
        errors_us = dict(zip(names, (1e6 * np.sqrt(variances)).tolist(), strict=True))
        return {
            name: NodeClock(-1e6 * model.state["drift", clock] + 0, errors_us.get(name))
            for name, clock in model.clocks.items()
        }

    @property
    def _is_doubted(self) -> bool:
        several = len({self.lock.model.clocks.get(name) for name in self._in_step}) > 1
        return several and self._fitted.count(False) >= DOUBTED_SOUNDS

    @property
    def _known_delays(self) -> dict[str, KnownDelay]:
        known = {name: self._delays[name] for name in self._up if name in self._delays}
        return {name: delay for name, delay in known.items() if delay.error_s < TELLING_S}

    def _anchors(self, names: Sequence[str], within_s: float = IN_STEP_S) -> list[str]:
        steady = [name for name in names if not self._network.is_adrift(self.lock, name)]
        return self.lock.in_step(self.lock.trusted(steady, self._layout), within_s)

    def _lateness_s(self, window: Window, names: Sequence[str]) -> dict[int, Floats]:
        model, every = self.lock.model, self._layout.names
        return {
            channel: lateness_s(model, window, channel)
            for channel, packets in window.packets.items()
            if every[channel] in names and packets[-1].clock == model.clocks[every[channel]]
        }

    def _sound(self, window: Window, recover: FrequencySolver) -> Sound | None:
        """A clap from its own block; any other sound from whole windows that do not overlap."""
        clap = is_clap(window.last_block)
        stretch = window.last_block if clap else window
        if stretch.first_frame < self._listened_frame:
            return None
        self._listened_frame = stretch.first_frame + stretch.frames
        late_s = self._lateness_s(stretch, self._up)
        strays = self._strays(window) if len(self._in_step) < len(self._up) else {}
        # Phases repeat with each frame, so a stray could match a whole frame off.
        near = {c: late for c, late in late_s.items() if abs(strays.get(c, 0)) < 2 * LATE_S}
        spectra = on_timeline(recover(stretch), near)
        sound = sound_in(self.lock.model, stretch, spectra, self._layout)
        for channel, delay_s in strays.items():
            self._bring_closer(self._layout.names[channel], delay_s)
        return sound and replace(sound, is_clap=clap)

    def _strays(self, window: Window) -> dict[int, float]:
        """How much later than the others' the onsets come in each channel that is not in step."""
        late_s = self._lateness_s(window, self._up)
        delays_s = {c: s + late_s[c][-1] for c, s in rough_delays(window).items() if c in late_s}
        if len(delays_s) < self._layout.nodes_needed:
            return {}
        settled = [c for c in delays_s if self._layout.names[c] in self._in_step]
        usual_s = median(delays_s[channel] for channel in settled or delays_s)
        return {c: delay_s - usual_s for c, delay_s in delays_s.items() if c not in settled}

    def _bring_closer(self, name: str, delay_s: float) -> None:
        """Move the cut of a node whose card is so slow or quick that it shares few frames."""
        model, last_s = self.lock.model, self._rough_s.get(name, math.inf)
        self._rough_s[name] = delay_s
        clock = model.clocks[name]
        if (
            abs(delay_s - last_s) < LATE_S < abs(delay_s + last_s) / 2
            and not self.lock.credit[clock]
        ):
            model.nudge(clock, -(delay_s + last_s) / 2)
            for sharing in model.nodes_on(clock):
                self._rough_s.pop(sharing, None)

    def _learn(self, sound: Sound) -> None:
        if self._clap_place is not None and sound.is_clap:
            self._take_clap(sound, self._clap_place)
            return
        anchors = [name for name in self._in_step if name in sound.names]
        if len(anchors) <= self._layout.nodes_needed:
            anchors = [name for name in self._anchors(self._up, FOLLOWED_S) if name in sound.names]
        if len(anchors) >= self._layout.nodes_needed:
            account = self.lock.follow(sound, self._layout, anchors)
            self._fitted.append(account is not None)
            for name, fits in zip(sound.names, account.fits if account else (), strict=False):
                if fits:
                    self._network.confirmed_s[name] = sound.time_s
        elif self.trouble in (CHECKING, STALE):
            self._sounds.append(sound)
            sounds = self._current(self._sounds)
            found = from_delays(self.lock, self._known_delays, sounds, self._layout)
            self._stale = found == "stale"
            if isinstance(found, Lock):
                self._adopt(found)

    def _take_clap(self, clap: Sound, place: Floats) -> None:
        self._claps.append(clap)
        self.clapping = from_claps(self.lock, self._current(self._claps), self._layout, place)
        if self.clapping.is_done(self._up, self._layout):
            self._adopt(self.clapping.lock)
            self._clap_place = None

    def _current(self, sounds: Sequence[Sound]) -> list[Sound]:
        """Those of these sounds whose nodes all still count on the same clocks."""
        clocks = self.lock.model.clocks
        return [sound for sound in sounds if tuple(map(clocks.get, sound.names)) == sound.clocks]

    def _adopt(self, lock: Lock) -> None:
        self.lock, self._stale = lock, False
        self._fitted.clear()
        self._sounds.clear()
