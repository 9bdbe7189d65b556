"""The pieces that synthetic sounds are made of, at 48 kHz."""

import numpy as np
from scipy import fft

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE

SWITCH_S = 0.005  # a source fades on and off over this long, so that it does not click


def samples_in(duration_s: float) -> int:
    return round(duration_s * SAMPLE_RATE)


def sample_times_s(length: int) -> Floats:
    return np.arange(length) / SAMPLE_RATE


def silence(duration_s: float) -> Floats:
    return np.zeros(samples_in(duration_s))


def unit_rms(sound: Floats) -> Floats:
    return sound / float(np.sqrt(np.mean(np.square(sound))))


def envelope(length: int, *, attack_s: float, release_s: float) -> Floats:
    """A smooth rise from 0 to 1, and a fall back to 0."""
    times_s = sample_times_s(length)
    ramps = np.minimum(times_s / attack_s, times_s[::-1] / release_s)
    return np.asarray(np.sin(np.pi / 2 * np.minimum(ramps, 1)) ** 2)


def cycles(pitch_hz: Floats) -> Floats:
    """The phase at each sample, in cycles, of a tone with this instantaneous frequency."""
    return np.cumsum(pitch_hz) / SAMPLE_RATE


def harmonics(periods: Floats, amplitudes: Floats) -> Floats:
    """Σ aₖ·sin(2πk·periods) for k = 1, 2, …, read from a table of one period."""
    phases = np.linspace(0, 1, 4097)
    table = amplitudes @ np.sin(2 * np.pi * np.outer(np.arange(len(amplitudes)) + 1, phases))
    return np.interp(periods % 1, phases, table)


def band_noise(length: int, band_hz: tuple[float, float], random: np.random.Generator) -> Floats:
    """Noise of unit RMS that falls by 12 dB an octave outside the band. It loops with no seam."""
    low_hz, high_hz = band_hz
    hz = fft.rfftfreq(length, 1 / SAMPLE_RATE)
    gains = hz**2 / np.hypot(hz**2, low_hz**2) / np.hypot(1, (hz / high_hz) ** 2)
    return unit_rms(fft.irfft(gains * fft.rfft(random.standard_normal(length)), length))
