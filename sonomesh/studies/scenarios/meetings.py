"""Long stretches in one office, made of short ones that are simulated once and then repeated."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import signal

from fusion_center.follower import Estimate
from fusion_center.localization.confidence import SURE
from fusion_center.tdoa.multilateration import directions
from node.selection.onsets import FADE
from protocol.arrays import Floats
from protocol.codec.encoding import BLOCK_SAMPLES, SAMPLE_RATE
from simulator.acoustics.renderer import with_noise
from simulator.acoustics.shoebox import Shoebox
from simulator.offline import Simulation, simulate
from simulator.scene.config import load_scene
from simulator.signals.delay_line import STRETCH, DelayLine
from simulator.signals.sounds import load_sound
from sonomesh.studies.scenes import OFFICE_ROOM, choose_sounds, draw_microphones, talker_places

Talker = Literal["still", "seats", "walk"]

SEATS = 6
SEAT_SAMPLES = 16 * BLOCK_SAMPLES + 5 * STRETCH  # 8.3 s; no whole blocks, so that repeats differ
SNR_DB = 20.0
SWAY_M = 0.02  # of a mouth, along each axis
SWAY_PERIODS_S = (2.0, 7.0)
SWAY_SAMPLES = 64  # more than that sway delays any path
CLAP_SAMPLES = SAMPLE_RATE * 2 // 5  # of a clip: one clap, and not the next
RINGING_SAMPLES = 2 * SAMPLE_RATE  # of its echoes


@dataclass(frozen=True, eq=False)
class Stretch:
    """Sound `(channels, samples)`, and the source's place at each of some times in it."""

    audio: Floats
    times_s: Floats
    places: Floats

    def place_at(self, time_s: float) -> Floats:
        return np.asarray(self.places[np.abs(self.times_s - time_s).argmin()])


class Office:
    """One seed's room, microphones and seats."""

    def __init__(
        self,
        seed: int,
        *,
        sounds: Path | None = None,
        rt60_s: float = 0.6,
        microphones: int = 8,
        height_given: bool = False,
        seats: int = SEATS,
        seat_samples: int = SEAT_SAMPLES,
    ) -> None:
        self._random = np.random.default_rng([seed, 3])
        self.seats = talker_places(seats + 1, OFFICE_ROOM, height_given, self._random)
        self._seat_samples = seat_samples
        self._sounds = sounds
        self._voices = choose_sounds("speech", sounds, seats, self._random)
        self._sittings: dict[int, Stretch] = {}
        self.scene = load_scene(
            {
                "seed": seed,
                "room": OFFICE_ROOM,
                "rt60_s": rt60_s,
                "snr_db": math.inf,
                "height": self.seats[0, 2] if height_given else None,
                "microphones": draw_microphones(seed, microphones),
            }
        )

    def talk(self, talker: Talker) -> Iterator[Stretch]:
        """Without end: one voice at one seat, a voice at each seat in turn, or one that walks."""
        for seat in cycle(range(len(self._voices)) if talker == "seats" else [0]):
            yield self._walk if talker == "walk" else self._seated(seat)

    @cached_property
    def claps(self) -> Stretch:
        """From the last seat, which no talker takes."""
        return self.sitting("claps", self.seats[-1], SEAT_SAMPLES // 2)

    @cached_property
    def silence(self) -> Stretch:
        nothing = np.zeros((len(self.scene.true_microphones()), SEAT_SAMPLES), np.float32)
        return Stretch(self._noisy(nothing), np.zeros(1), np.full((1, 3), np.nan))

    def sitting(self, sound: str, place: Floats, length: int) -> Stretch:
        """A source that sways about a place."""
        audio = self._simulate(length, sound=sound, at=place.tolist()).audio
        knots = np.arange(0, length, STRETCH)
        periods_s = self._random.uniform(*SWAY_PERIODS_S, 3)
        turns = (knots / SAMPLE_RATE)[:, None] / periods_s + self._random.random(3)
        sway_m = SWAY_M * np.sin(2 * np.pi * turns)
        # So small a move only delays each channel, by the change in its direct path.
        rays = directions(place, self.scene.true_microphones())[0]
        delays = rays @ sway_m.T * SAMPLE_RATE / self.scene.layout().speed_of_sound
        for samples, own in zip(audio, delays, strict=True):
            tape = DelayLine(SWAY_SAMPLES)
            tape.write(np.pad(samples, (0, SWAY_SAMPLES + STRETCH)))
            parts = [tape.read(start, 1, STRETCH) for start in knots - own]
            samples[:] = np.concatenate(parts)[:length]
        return Stretch(self._noisy(audio), knots / SAMPLE_RATE, place + sway_m)

    def clapping(self, count: int) -> Floats:
        """One clap at each of so many places, anywhere that a talker might be, a second apart."""
        room, random = Shoebox(self.scene), self._random
        [clip] = choose_sounds("clap", self._sounds, 1, random)
        audio = np.zeros((len(room.microphones), (count + 2) * SAMPLE_RATE), np.float32)
        for second in range(count):
            [place] = talker_places(1, OFFICE_ROOM, False, random)
            clap = load_sound(clip, random, 1)[:CLAP_SAMPLES]
            heard = signal.fftconvolve(room.response(place), clap[None], axes=1)
            heard = heard[:, :RINGING_SAMPLES]
            start = round((second + random.uniform(0.3, 0.5)) * SAMPLE_RATE)
            audio[:, start : start + heard.shape[1]] += heard
        return self._noisy(audio)

    def _seated(self, seat: int) -> Stretch:
        if seat not in self._sittings:
            voice, place = self._voices[seat], self.seats[seat]
            self._sittings[seat] = self.sitting(voice, place, self._seat_samples)
        return self._sittings[seat]

    @cached_property
    def _walk(self) -> Stretch:
        """Once round four seats at 1 m/s, at one height."""
        route = np.column_stack([self.seats[:4, :2], np.full(4, self.seats[0, 2])])
        round_s = np.linalg.norm(route - np.roll(route, 1, axis=0), axis=1).sum()
        length = round(round_s * SAMPLE_RATE)
        walk = self._simulate(length, sound=self._voices[0], path=route.tolist(), speed_m_s=1.0)
        times_s = np.arange(0, length, STRETCH) / SAMPLE_RATE
        return Stretch(self._noisy(walk.audio), times_s, walk.scene.sources[0].positions(times_s))

    def _simulate(self, length: int, **source: Any) -> Simulation:
        return simulate(self.scene.changed(duration_s=length / SAMPLE_RATE, sources=[source]))

    @cached_property
    def _speech_power(self) -> float:
        speech = self._simulate(2 * SAMPLE_RATE, sound=self._voices[0], at=self.seats[0].tolist())
        return float(np.mean(speech.audio**2))

    def _noisy(self, audio: Floats) -> Floats:
        audio[:, -len(FADE) :] *= FADE[::-1]  # a cut would be a click at every microphone at once
        return with_noise(audio, self._speech_power, SNR_DB, self._random)


@dataclass(frozen=True)
class Hits:
    """`errors_m` has the surest position of each second, and infinity where there is none."""

    errors_m: list[float]
    sure_errors_m: list[float]


def hits_of(estimates: Iterable[Estimate], scored: Sequence[Stretch], start_s: float) -> Hits:
    ends_s = np.cumsum([stretch.audio.shape[1] for stretch in scored]) / SAMPLE_RATE
    surest = [(0.0, math.inf)] * (int(ends_s[-1]) - 1)  # the last second is still on its way
    sure_errors_m = []
    for estimate in estimates:
        time_s = estimate.time_s - start_s
        if 0 <= time_s < len(surest):
            index = int(ends_s.searchsorted(time_s))
            truth = scored[index].place_at(time_s - (ends_s[index - 1] if index else 0))
            found = [(s.confidence, math.dist(s.position, truth)) for s in estimate.sources]
            surest[int(time_s)] = max([surest[int(time_s)], *found])
            sure_errors_m += [error_m for confidence, error_m in found if confidence > SURE]
    return Hits([error_m for _, error_m in surest], sure_errors_m)
