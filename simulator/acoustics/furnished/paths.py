"""Paths of sound, each with a gain in every octave, and the impulse responses that they add to."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft

from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE

OCTAVES_HZ = 125.0 * 2 ** np.arange(8)
TAPS = 256  # of one path's filter: 5 ms
LEAD = 24  # taps before the arrival, for the ringing of a delay between samples
FLAT_TO_HZ = 18_000  # from here to the Nyquist frequency the gain falls to 0, to ring briefly
LEAST_GAIN = 1e-6  # a logarithm needs some


def between_octaves(hz: Floats) -> Floats:
    """The matrix `(octaves, frequencies)` that interpolates a value given for each octave."""
    pitch = np.log(np.maximum(hz, OCTAVES_HZ[0]))
    return np.array([np.interp(pitch, np.log(OCTAVES_HZ), row) for row in np.eye(len(OCTAVES_HZ))])


_HZ = fft.rfftfreq(TAPS, 1 / SAMPLE_RATE)
_ROLL_OFF = np.sin(np.interp(_HZ, [FLAT_TO_HZ, _HZ[-1]], [np.pi / 2, 0])) ** 2
# Folding the cepstrum gives the minimum phase (Oppenheim and Schafer, chapter 13), so no sound
# comes before its path. That is linear in the log gains, so it is done once for each octave.
_FOLD = np.r_[1, np.full(TAPS // 2 - 1, 2), 1, np.zeros(TAPS // 2 - 1)]
_LOG_SPECTRA = fft.rfft(fft.irfft(between_octaves(_HZ)) * _FOLD)


def filters(gains: Floats, delays: Floats) -> Floats:
    """Minimum-phase filters `(paths, TAPS)` of gains `(paths, octaves)`, `LEAD + delays` late."""
    logs = np.log(np.maximum(gains, LEAST_GAIN))
    phases = logs @ _LOG_SPECTRA.imag - np.outer(LEAD + delays, 2 * np.pi * _HZ / SAMPLE_RATE)
    sizes = np.exp(logs @ _LOG_SPECTRA.real) * _ROLL_OFF
    phases, sizes = phases.astype(np.float32), sizes.astype(np.float32)
    return np.asarray(fft.irfft(sizes * np.cos(phases) + 1j * (sizes * np.sin(phases))))


@dataclass(frozen=True)
class Paths:
    """For each path: its microphone's channel, its length, the directions `(paths, 3)` in which it
    leaves the source and from which it arrives, and its gains `(paths, octaves)` apart from the
    spreading by distance.
    """

    channels: Integers
    lengths_m: Floats
    departures: Floats
    arrivals: Floats
    gains: Floats

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


def impulse_responses(
    channels: Integers, delays: Floats, gains: Floats, shape: tuple[int, int]
) -> Floats:
    """`(channels, samples)` with each path at its delay in samples, if that is soon enough."""
    count, length = shape
    whole = np.minimum(delays, length + LEAD).astype(np.intp)
    width = length + LEAD + TAPS
    taps = (channels * width + whole)[:, None] + np.arange(TAPS)
    summed = np.bincount(taps.ravel(), filters(gains, delays % 1).ravel(), count * width)
    return summed.reshape(count, width)[:, LEAD : LEAD + length].astype(np.float32)


def unit(vectors: Floats) -> Floats:
    """Each row scaled to length 1. A row of zeros stays so."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, np.finfo(float).tiny))
