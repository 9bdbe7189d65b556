"""Long sessions in one office, from short segments that are simulated once and then repeated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import cycle
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import signal

from fusion_center.tdoa.least_squares import directions
from node.selection.stft import FADE
from protocol.arrays import Floats
from protocol.codec.encoding import BLOCK_SAMPLES, SAMPLE_RATE
from protocol.delay_line import FILTER_SAMPLES, DelayLine
from simulator.acoustics.shoebox import Shoebox
from simulator.offline import Simulation, simulate
from simulator.scene import homes
from simulator.signals.noise import Noise
from simulator.signals.sounds import load_sound
from sonomesh.studies import scenes

Talker = Literal["still", "seats", "walk"]

SEATS = 6
SEAT_SAMPLES = (
    16 * BLOCK_SAMPLES + 5 * FILTER_SAMPLES
)  # 8.3 s; no whole blocks, so that repeats differ
SWAY_M = 0.02  # of a mouth, along each axis
SWAY_PERIODS_S = (2.0, 7.0)
SWAY_SAMPLES = 64  # more than that sway delays any path
CLAP_SAMPLES = SAMPLE_RATE * 2 // 5  # of a clip: one clap, and not the next
RINGING_SAMPLES = 2 * SAMPLE_RATE  # of its echoes


@dataclass(frozen=True, eq=False)
class Segment:
    """Sound `(channels, samples)`, and the source's position at each of some times in it."""

    audio: Floats
    times_s: Floats
    positions: Floats

    def position_at(self, time_s: float) -> Floats:
        return np.asarray(self.positions[np.abs(self.times_s - time_s).argmin()])


@dataclass(eq=False)
class Office:
    """One seed's room, microphones and seats. A talker stays `seat_samples` at each seat.

    A `furnished` one has its microphones on shelves, and talkers who each face one way and are
    hidden from `hidden` microphones.
    """

    seed: int
    sounds: Path | None = None
    rt60_s: float = scenes.OFFICE_RT60_S
    microphones: int = 8
    height_given: bool = False
    seat_count: int = SEATS
    seat_samples: int = SEAT_SAMPLES
    furnished: bool = False
    hidden: int = 0
    snr_db: float = scenes.OFFICE_SNR_DB

    def __post_init__(self) -> None:
        self._random = random = np.random.default_rng([self.seed, 3])
        room, count = scenes.OFFICE_ROOM, self.seat_count
        self.seats = scenes.talker_positions(count + 1, room, self.height_given, random)
        self._voices = scenes.choose_sounds("speech", self.sounds, count, random)
        self._seated = cache(self._at_seat)
        scene = scenes.office_scene(self.seed, self.microphones, rt60_s=self.rt60_s)
        self._poses: list[dict[str, Any]] = [{}] * count
        if self.furnished:
            scene = homes.draw_scene(
                self.seed, "box", self.microphones, count, self.hidden, sides_m=room
            )
            self._poses = [s.model_dump(include={"facing", "hidden_from"}) for s in scene.sources]
        height = self.seats[0, 2] if self.height_given else None
        self.scene = scene.changed(snr_db=math.inf, height=height)

    def talk(self, talker: Talker) -> Iterator[Segment]:
        """Without end: one voice at one seat, a voice at each seat in turn, or one that walks."""
        for seat in cycle(range(len(self._voices)) if talker == "seats" else [0]):
            yield self._walk if talker == "walk" else self._seated(seat)

    @cached_property
    def claps(self) -> Segment:
        """From the last seat, which no talker takes."""
        return self.swaying_source("claps", self.seats[-1], SEAT_SAMPLES // 2)

    @cached_property
    def silence(self) -> Segment:
        nothing = np.zeros((len(self.scene.true_microphones()), SEAT_SAMPLES), np.float32)
        return Segment(self._noisy(nothing), np.zeros(1), np.full((1, 3), np.nan))

    def swaying_source(self, sound: str, position: Floats, length: int, **pose: Any) -> Segment:
        """A source that sways about a position."""
        audio = self._simulate(length, sound=sound, at=position.tolist(), **pose).audio
        knots = np.arange(0, length, FILTER_SAMPLES)
        periods_s = self._random.uniform(*SWAY_PERIODS_S, 3)
        turns = (knots / SAMPLE_RATE)[:, None] / periods_s + self._random.random(3)
        sway_m = SWAY_M * np.sin(2 * np.pi * turns)
        # So small a move only delays each channel, by the change in its direct path.
        rays = directions(position, self.scene.true_microphones())[0]
        delays = rays @ sway_m.T * SAMPLE_RATE / self.scene.layout().speed_of_sound
        for samples, own in zip(audio, delays, strict=True):
            line = DelayLine(SWAY_SAMPLES)
            line.write(np.pad(samples, (0, SWAY_SAMPLES + FILTER_SAMPLES)))
            parts = [line.read(start, 1, FILTER_SAMPLES) for start in knots - own]
            samples[:] = np.concatenate(parts)[:length]
        return Segment(self._noisy(audio), knots / SAMPLE_RATE, position + sway_m)

    def clapping(self, count: int) -> Floats:
        """One clap at each of `count` positions where a talker might be, a second apart."""
        room, random = Shoebox(self.scene), self._random
        [clip] = scenes.choose_sounds("clap", self.sounds, 1, random)
        audio = np.zeros((len(room.microphones), (count + 2) * SAMPLE_RATE), np.float32)
        for second in range(count):
            [position] = scenes.talker_positions(1, scenes.OFFICE_ROOM, False, random)
            clap = load_sound(clip, random, 1)[:CLAP_SAMPLES]
            heard = signal.fftconvolve(room.response(position), clap[None], axes=1)
            heard = heard[:, :RINGING_SAMPLES]
            start = round((second + random.uniform(0.3, 0.5)) * SAMPLE_RATE)
            audio[:, start : start + heard.shape[1]] += heard
        return self._noisy(audio)

    def _at_seat(self, seat: int) -> Segment:
        voice, position = self._voices[seat], self.seats[seat]
        return self.swaying_source(voice, position, self.seat_samples, **self._poses[seat])

    @cached_property
    def _walk(self) -> Segment:
        """Once round four seats at 1 m/s, at one height."""
        route = np.column_stack([self.seats[:4, :2], np.full(4, self.seats[0, 2])])
        round_s = np.linalg.norm(route - np.roll(route, 1, axis=0), axis=1).sum()
        length = round(round_s * SAMPLE_RATE)
        walk = self._simulate(length, sound=self._voices[0], path=route.tolist(), speed_m_s=1.0)
        times_s = np.arange(0, length, FILTER_SAMPLES) / SAMPLE_RATE
        return Segment(self._noisy(walk.audio), times_s, walk.scene.sources[0].positions(times_s))

    def _simulate(self, length: int, **source: Any) -> Simulation:
        return simulate(self.scene.changed(duration_s=length / SAMPLE_RATE, sources=[source]))

    @cached_property
    def _speech_power(self) -> float:
        speech = self._simulate(2 * SAMPLE_RATE, sound=self._voices[0], at=self.seats[0].tolist())
        return float(np.mean(speech.audio**2))

    def _noisy(self, audio: Floats) -> Floats:
        audio[:, -len(FADE) :] *= FADE[::-1]  # a cut would be a click at every microphone at once
        noise = Noise("white", len(audio), self._random)
        return noise.added(audio, self._speech_power, self.snr_db)
