"""Synthetic bird songs and shots: calls of up to two seconds, with seconds of silence between."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from protocol.arrays import Floats
from simulator.signals.waveforms import (
    band_noise,
    cycles,
    envelope,
    harmonics,
    sample_times_s,
    samples_in,
    silence,
)

Random = np.random.Generator
Call = Callable[[Random], Floats]

BEFORE_S, AFTER_S = (0.5, 2.5), (2.5, 4.5)  # the silence on each side of a call
PAUSE_S = 1.0  # a longer silence parts two calls


def _note(contour_hz: Floats, duration_s: float, edge_s: float = 0.01) -> Floats:
    """A nearly pure tone that glides through these frequencies."""
    length = samples_in(duration_s)
    pitch_hz = np.interp(np.linspace(0, 1, length), np.linspace(0, 1, len(contour_hz)), contour_hz)
    tone = harmonics(cycles(pitch_hz), np.array([1, 0.05]))
    return tone * envelope(length, attack_s=edge_s, release_s=edge_s)


def _phrase(notes: Sequence[Floats], gap_s: float) -> Floats:
    return np.concatenate([part for note in notes for part in (note, silence(gap_s))])


def _whistle(random: Random) -> Floats:
    """Two to four slurred whistles between 2 and 5.5 kHz, like a vireo's."""
    count = random.integers(2, 5)
    notes = [_note(random.uniform(2000, 5500, 3), random.uniform(0.08, 0.25)) for _ in range(count)]
    return _phrase(notes, random.uniform(0.03, 0.08))


def _trill(random: Random) -> Floats:
    """One falling note, repeated 12 to 25 times a second: each looks like the next."""
    period_s, top_hz = 1 / random.uniform(12, 25), random.uniform(5500, 7500)
    note = _note(top_hz * np.array([1, 0.7, 0.55]), 0.6 * period_s, edge_s=0.004)
    return _phrase([note] * round(random.uniform(1, 1.8) / period_s), 0.4 * period_s)


def _warble(random: Random) -> Floats:
    """Eight to fifteen quick notes, each unlike the last, between 2.5 and 7.5 kHz."""
    middles_hz = random.uniform(3200, 6200, random.integers(8, 16))
    contours_hz = middles_hz[:, None] * random.uniform(0.8, 1.2, (len(middles_hz), 4))
    return _phrase([_note(hz, random.uniform(0.04, 0.1), 0.005) for hz in contours_hz], 0.025)


def _hoot(random: Random) -> Floats:
    """An owl's three to five soft notes near 400 Hz, which have hardly any bandwidth."""
    contour_hz = random.uniform(320, 520) * np.array([0.92, 1, 1, 0.9])
    count = random.integers(3, 6)
    return _phrase([_note(contour_hz, random.uniform(0.12, 0.3), 0.03) for _ in range(count)], 0.1)


def _caw(random: Random) -> Floats:
    """A crow's two or three harsh notes, whose harmonics are strongest near 1.5 kHz."""
    pitch_hz, notes = random.uniform(350, 550), []
    strengths = 1 / (1 + ((pitch_hz * np.arange(1, 14) - 1500) / 600) ** 2)
    for _ in range(random.integers(2, 4)):
        length = samples_in(random.uniform(0.2, 0.35))
        arch = 0.85 + 0.15 * np.sin(np.linspace(0.3, np.pi, length))
        rough = 1 + 0.03 * band_noise(length, (30, 150), random)
        note = harmonics(cycles(pitch_hz * arch * rough), strengths)
        notes.append(note * envelope(length, attack_s=0.015, release_s=0.05))
    return _phrase(notes, 0.18)


def _shot(random: Random) -> Floats:
    """A muzzle blast, as Friedlander's wave (1 − t/T)·exp(−t/T) with T near 1 ms."""
    times = sample_times_s(samples_in(0.03)) / random.uniform(0.0006, 0.0012)
    return np.asarray((1 - times) * np.exp(-times))


def _repeated(call: Call) -> Callable[[Random, int], Iterator[Floats]]:
    def pieces(random: Random, _length: int) -> Iterator[Floats]:
        while True:
            before_s, after_s = random.uniform(*BEFORE_S), random.uniform(*AFTER_S)
            yield np.pad(call(random), (samples_in(before_s), samples_in(after_s)))

    return pieces


_CALLS = (_whistle, _trill, _warble, _hoot, _caw, _shot)
CALLS = {call.__name__.removeprefix("_"): _repeated(call) for call in _CALLS}


def call_spans(sound: Floats) -> list[tuple[int, int]]:
    """The first sample and the end of each stretch of sound between silences of `PAUSE_S`."""
    heard = np.flatnonzero(sound)
    runs = np.split(heard, np.flatnonzero(np.diff(heard) > samples_in(PAUSE_S)) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
