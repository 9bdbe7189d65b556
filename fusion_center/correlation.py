"""Each pair's cross-correlation, from which any point's steered power is a sum of look-ups."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import scipy.fft

from fusion_center.paths import gains
from protocol.arrays import Complexes, Floats, Integers
from protocol.encoding import SAMPLE_RATE, Encoding

PLACE_ERROR_M = 0.01  # of a microphone placed with a tape measure, on each axis
SPARSE_BIN = 0.05  # a bin with this share of the mean bin's data counts for half
VEXP = 0.5
NEAR_M = 1.0
EQ = 0.0


def coherence(frequencies_hz: Floats, speed_of_sound: float) -> Floats:
    """What is left of a pair's coherence, on average, when each place is a little wrong."""
    return np.exp(-((2 * np.pi * frequencies_hz * PLACE_ERROR_M / speed_of_sound) ** 2))


@dataclass(frozen=True, eq=False)
class Correlations:
    """`values[p, centre + n]`: how well channel `first[p]` matches `second[p]`, n samples late."""

    first: Integers
    second: Integers
    values: Floats
    variances: Floats  # of each pair's values, over the lags that a source could have
    lag_m: float  # how far sound goes in one sample

    @classmethod
    def of(
        cls, values: Complexes, encoding: Encoding, microphones: Floats, speed_of_sound: float
    ) -> Self:
        """From recovered coefficients `(channels, frames, bins)`."""
        first, second = np.triu_indices(len(values), k=1)
        by_bin = np.ascontiguousarray(values.transpose(2, 0, 1))
        power = by_bin.real**2 + by_bin.imag**2
        cross = (by_bin @ by_bin.conj().mT)[:, first, second].T
        weight = (power @ power.mT)[:, first, second].T
        spectra = np.zeros((len(first), encoding.frame_samples // 2 + 1), np.complex64)
        kept = coherence(encoding.frequencies_hz, speed_of_sound).astype(np.float32)
        spectra[:, encoding.bins] = (
            cross * kept * (weight + SPARSE_BIN * weight.mean() + 1e-12) ** -VEXP
        )
        lags = scipy.fft.fftshift(scipy.fft.irfft(spectra), axes=1)
        lag_m = speed_of_sound / SAMPLE_RATE
        spacing = np.linalg.norm(microphones[first] - microphones[second], axis=1)
        centre = encoding.frame_samples // 2
        possible = np.abs(np.arange(-centre, centre)) <= (spacing[:, None] + NEAR_M) / lag_m
        variances = np.einsum("pl,pl->p", lags, lags * possible) / possible.sum(axis=1)
        if EQ:
            s = ((variances + variances.mean()) ** -EQ).astype(np.float32)
            lags *= s[:, None]
            variances *= s**2
        lags *= _overlap(encoding.frame_samples)
        return cls(first, second, lags, variances.astype(np.float32) + 1e-20, lag_m)

    def widened(self, width_m: float) -> Self:
        """Each lag replaced by the largest within this width, so that a coarse scan sees it."""
        reach = round(width_m / 2 / self.lag_m)
        flat = np.pad(self.values.ravel(), reach)
        covered = 1
        while covered < 2 * reach + 1:
            step = min(covered, 2 * reach + 1 - covered)
            flat = np.maximum(flat[:-step], flat[step:])
            covered += step
        return replace(self, values=flat.reshape(self.values.shape))

    def look_up(self, lengths_m: Floats) -> Floats:
        """`(pairs, paths, paths, points)` for path lengths `(channels, paths, points)`."""
        pairs, size = self.values.shape
        delays = lengths_m / np.float32(self.lag_m)
        lags = (delays[self.first, :, None] + (size // 2 + 0.5)) - delays[self.second, None]
        if np.ptp(delays) >= size // 2 - 1:
            np.clip(lags, 0, size - 1, out=lags)
        index = lags.astype(np.int32)
        index += size * np.arange(pairs, dtype=np.int32)[:, None, None, None]
        return self.values.ravel().take(index, mode="clip")

    def steered(self, lengths_m: Floats) -> Floats:
        """Each point's steered power, in deviations of what chance gives."""
        weights = gains(lengths_m)
        found = self.look_up(lengths_m)
        heard = np.einsum("pkln,pln->pkn", found, weights[self.second])
        total = np.einsum("pkn,pkn->n", heard, weights[self.first])
        energy = np.einsum("mkn,mkn->mn", weights, weights)
        return np.asarray(
            total / np.sqrt(self.variances @ (energy[self.first] * energy[self.second]))
        )


@cache
def _overlap(frame_samples: int) -> Floats:
    """How much two Hann frames share at each lag: far lags hold less signal, and as much noise."""
    shift = np.abs(np.arange(frame_samples) / frame_samples - 0.5)
    turn = 2 * np.pi * shift
    shared = (1 - shift) * (2 + np.cos(turn)) / 3 + np.sin(turn) / (2 * np.pi)
    shared[[0, -1]] = 0  # where look-ups past the frame land
    return shared.astype(np.float32)
