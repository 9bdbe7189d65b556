"""What a source plays: a seeded synthetic sound, or the user's file. Both loop."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soxr

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.sound_files.reader import SoundFile
from simulator.signals.calls import CALLS
from simulator.signals.voice import voice
from simulator.signals.waveforms import (
    SWITCH_S,
    band_noise,
    cycles,
    envelope,
    harmonics,
    sample_times_s,
    samples_in,
    silence,
    unit_rms,
)

LEVEL = 0.02  # RMS at 1 m: a clap's peak stays within full scale
LOOP_S = 30  # a synthetic sound repeats after this long
LONGEST_FILE_S = 3600

Random = np.random.Generator


def _bowed(random: Random, length: int) -> Floats:
    """A note with vibrato, from G3 up two octaves: a sawtooth through an uneven body."""
    pitch_hz = 196 * 2 ** (random.integers(25) / 12)
    vibrato = 1 + 0.006 * np.sin(2 * np.pi * random.uniform(5, 6.5) * sample_times_s(length))
    numbers = np.arange(1, 12_000 // pitch_hz)
    body = random.lognormal(0, 0.5, len(numbers)) / np.hypot(1, numbers * pitch_hz / 3500)
    note = unit_rms(harmonics(cycles(pitch_hz * vibrato), body / numbers))
    bow = 0.03 * band_noise(length, (1000, 7000), random)
    return (note + bow) * envelope(length, attack_s=0.03, release_s=0.06)


def _string(random: Random, _length: int) -> Iterator[Floats]:
    while True:
        yield _bowed(random, samples_in(random.uniform(0.3, 0.8)))


def _note(random: Random, length: int) -> Iterator[Floats]:
    yield _bowed(random, length)


def _beeps(random: Random, _length: int) -> Iterator[Floats]:
    """A smoke alarm's chirp, once a second: one frequency of 2 to 4 kHz, for 30 to 300 ms."""
    length = samples_in(random.uniform(0.03, 0.3))
    tone = np.sin(2 * np.pi * random.uniform(2000, 4000) * sample_times_s(length))
    beep = tone * envelope(length, attack_s=0.002, release_s=0.002)
    before = samples_in(random.uniform(0.45, 0.65))
    while True:
        yield np.pad(beep, (before, SAMPLE_RATE - before - length))


def _claps(random: Random, _length: int) -> Iterator[Floats]:
    length = samples_in(0.08)
    while True:
        yield silence(random.uniform(0.1, 0.3))
        decay = np.exp(-sample_times_s(length) / random.uniform(0.006, 0.012))
        yield decay * band_noise(length, (random.uniform(600, 1200), 4000), random)
        yield silence(random.uniform(0.2, 0.4))


def _beeper(random: Random, _length: int) -> Iterator[Floats]:
    """Bursts of 0.1 s that sweep from 2 to 7 kHz."""
    length = samples_in(0.1)
    sweep = np.sin(2 * np.pi * cycles(np.linspace(2000, 7000, length)))
    while True:
        yield silence(random.uniform(0.2, 0.4))
        yield sweep * envelope(length, attack_s=0.002, release_s=0.002)


def _noise(random: Random, length: int) -> Iterator[Floats]:
    yield band_noise(length, (50, 16_000), random)


def _fan(random: Random, length: int) -> Iterator[Floats]:
    """Rushing air, and the blades' tone."""
    air = band_noise(length, (80, 800), random) + 0.3 * band_noise(length, (800, 6000), random)
    blades = harmonics(random.integers(90, 160) * sample_times_s(length), 1 / np.arange(1, 5))
    yield air + 0.3 * blades


def _hum(random: Random, length: int) -> Iterator[Floats]:
    """A machine on 50 Hz mains, with harmonics up to 2 kHz."""
    yield harmonics(50 * sample_times_s(length), random.lognormal(0, 0.5, 40) / np.arange(1, 41))


# Each gives pieces that add up to at least the length asked for.
SYNTHESISERS: dict[str, Callable[[Random, int], Iterator[Floats]]] = {
    "voice": lambda random, _length: voice(random),
    "string": _string,
    "claps": _claps,
    "noise": _noise,
    "fan": _fan,
    "hum": _hum,
    "beeper": _beeper,
    "beeps": _beeps,
    "note": _note,
    **CALLS,
}


def load_sound(sound: str, random: Random, needed_s: float | None = None) -> Floats:
    """One loop of a built-in sound or a file, in mono at 48 kHz, with an RMS of `LEVEL`."""
    if sound not in SYNTHESISERS:
        return read_sound(Path(sound))
    length = math.ceil(min(needed_s or LOOP_S, LOOP_S)) * SAMPLE_RATE  # whole periods of a hum
    pieces = []
    for piece in SYNTHESISERS[sound](random, length):
        pieces.append(piece.astype(np.float32))
        if sum(map(len, pieces)) >= length:
            break
    return LEVEL * unit_rms(np.concatenate(pieces))


def read_sound(path: Path) -> Floats:
    """A file's main channel: a mix of spaced microphones would put an echo into the source."""
    if not os.path.isfile(path):  # noqa: PTH113, as Path's raises for too long a name
        raise InputError(
            f"There is no sound {path}: give an audio file or one of {', '.join(SYNTHESISERS)}."
        )
    file = SoundFile(path)
    if file.samples > LONGEST_FILE_S * file.sample_rate:
        raise InputError(f"{path} is longer than {LONGEST_FILE_S} s: cut a part out of it.")
    pieces = [block[file.main_channel].copy() for block in file.blocks()]
    samples = np.concatenate([np.empty(0, np.float32), *pieces])
    sound: Floats = soxr.resample(samples, file.sample_rate, SAMPLE_RATE)
    fade = envelope(samples_in(2 * SWITCH_S), attack_s=SWITCH_S, release_s=SWITCH_S)
    half = min(len(fade), len(sound)) // 2
    sound[:half] *= fade[:half]
    sound[len(sound) - half :] *= fade[len(fade) - half :]
    if not np.square(sound).any():
        raise InputError(f"{path} is silent: give a file with sound in it.")
    return LEVEL * unit_rms(sound)
