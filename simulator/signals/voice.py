"""Formant synthesis of speech: syllables of a consonant and a vowel, in words and phrases."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from simulator.signals.waveforms import band_noise, cycles, envelope, samples_in, silence, unit_rms

# The first three formants of an adult man's vowels in beet, bet, bat, father, bought, boot, but.
VOWELS_HZ = (
    (280, 2250, 2950),
    (540, 1820, 2500),
    (680, 1700, 2420),
    (730, 1100, 2450),
    (570, 850, 2420),
    (310, 880, 2250),
    (630, 1200, 2400),
)
HIGH_FORMANTS_HZ = (3500, 4500)  # these barely move with the vowel
FORMANT_WIDTHS_HZ = (80, 100, 140, 200, 260)
FORMANT_GAINS = (1.0, -0.4, 0.18, -0.09, 0.04)  # alternate signs leave no notch between them
# The band in Hz, the length in seconds and the level against a vowel of s, sh, f, t, k and p.
CONSONANTS = (
    ((4000, 10_000), 0.10, 0.30),
    ((2000, 6500), 0.10, 0.30),
    ((1200, 11_000), 0.08, 0.08),
    ((3000, 8000), 0.03, 0.30),
    ((1400, 3500), 0.03, 0.25),
    ((400, 2000), 0.02, 0.20),
)
CONSONANT_SHARE = 0.7  # of the syllables
BREATH = 0.01  # noise beside glottal pulses of height 1


@dataclass(frozen=True)
class Speaker:
    pitch_hz: float
    formant_scale: float  # a shorter vocal tract raises every formant
    syllable_s: float


def voice(random: np.random.Generator) -> Iterator[Floats]:
    """Endless speech by one speaker, whom `random` picks."""
    register = random.random()
    speaker = Speaker(
        pitch_hz=95 * 2.4**register,
        formant_scale=0.97 + 0.22 * register,
        syllable_s=random.uniform(0.14, 0.19),
    )
    while True:
        # Pitch sinks through a phrase, and a breath follows it.
        for declination in np.linspace(1.12, 0.88, random.integers(5, 14)):
            if random.random() < CONSONANT_SHARE:
                yield _consonant(random)
            yield _vowel(speaker, declination, random)
            if random.random() < 0.4:
                yield silence(random.uniform(0.02, 0.08))
        yield silence(random.uniform(0.2, 0.5))


def _consonant(random: np.random.Generator) -> Floats:
    band_hz, length_s, level = CONSONANTS[random.integers(len(CONSONANTS))]
    length = samples_in(length_s * random.uniform(0.7, 1.3))
    shape = envelope(length, attack_s=length_s**2 * 3, release_s=length_s / 2)  # stops burst
    return level * shape * band_noise(length, band_hz, random)


def _vowel(speaker: Speaker, declination: float, random: np.random.Generator) -> Floats:
    stress = random.uniform(0.6, 1.4)
    length = samples_in(speaker.syllable_s * stress)
    glide = np.geomspace(random.lognormal(0, 0.08), random.lognormal(0, 0.08), length)
    periods = cycles(speaker.pitch_hz * declination * stress**0.2 * glide)
    pulses = np.diff(np.floor(periods), prepend=-1) + BREATH * random.standard_normal(length)
    first, second = (
        _through_tract(pulses, VOWELS_HZ[vowel], speaker)
        for vowel in random.integers(len(VOWELS_HZ), size=2)
    )
    towards_second = np.linspace(0, 0.6, length)
    shape = envelope(length, attack_s=random.uniform(0.01, 0.04), release_s=0.05)
    return stress * shape * unit_rms(first + towards_second * (second - first))


def _through_tract(pulses: Floats, vowel_hz: tuple[int, ...], speaker: Speaker) -> Floats:
    formants_hz = np.array(vowel_hz + HIGH_FORMANTS_HZ) * speaker.formant_scale
    sound = np.zeros(len(pulses))
    for hz, width_hz, gain in zip(formants_hz, FORMANT_WIDTHS_HZ, FORMANT_GAINS, strict=True):
        sound += gain * signal.lfilter(*signal.iirpeak(hz, hz / width_hz, fs=SAMPLE_RATE), pulses)
    return sound
