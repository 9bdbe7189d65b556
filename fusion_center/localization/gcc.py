"""Generalised cross-correlation (GCC) of each pair of channels, as z-scores against chance."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from fusion_center.localization.sent_tiles import SentTiles
from protocol.arrays import Complexes, Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE, Encoding

PATH_ERROR_M = 0.01  # of a path's length: frequencies whose phase that spoils count for less
SPARSE_BIN = 0.08  # a bin with this share of a well-filled bin's data counts for about half
# A room colours each bin in its own lasting way, so many frames of one bin tell less than one
# frame each of many. Dividing by the data to this power gives every bin about the same say.
LEVELLING = 0.4
SURROUND_M = 1.0  # lags past a pair's spacing that count towards its noise, for close pairs' sake
CLUSTER_M = 0.2  # microphones this close hear much the same echoes, so they repeat each other
WITHIN_CLUSTER = 0.2  # the weight of a pair inside a cluster, whose reverberation is coherent
PEAK_LAGS = 256  # on each side of a peak, that its side lobes are followed
NARROWBAND_RINGING = 0.45  # see `Correlations.ringing`: beeps have more, and voices less
TINY = 1e-20


@dataclass(frozen=True, eq=False)
class Correlations:
    """`values[p, centre + n]`: how well channel `first[p]` matches `second[p]`, n samples late.

    Attributes:
        values: `(pairs, lags)`. Each is a z-score, times its pair's weight and the frames' overlap.
        weights: `(pairs,)`, near 1 for a pair with as much independent data as most.
        cluster_sizes: `(channels,)`, how many microphones stand with each, itself included.
        lag_m: How far sound goes in one sample.
        spectrum: `(bins,)`, each frequency's share of a peak.
    """

    first: Integers
    second: Integers
    values: Floats
    weights: Floats
    cluster_sizes: Floats
    lag_m: float
    spectrum: Floats
    encoding: Encoding

    @classmethod
    def of(
        cls, values: Complexes, encoding: Encoding, microphones: Floats, speed_of_sound: float
    ) -> Self:
        """From recovered coefficients `(channels, frames, bins)`."""
        tiles = SentTiles.of(values, encoding.tile_bins)
        return cls.of_tiles(tiles, encoding, microphones, speed_of_sound)

    @classmethod
    def of_tiles(
        cls, tiles: SentTiles, encoding: Encoding, microphones: Floats, speed_of_sound: float
    ) -> Self:
        (first, second), (cross, data) = _pairs(len(microphones)), tiles.cross_spectra()
        wavenumbers = 2 * np.pi * encoding.frequencies_hz / speed_of_sound
        filled = np.vdot(data, data) / (data.sum() + TINY)
        spoilt = np.square(wavenumbers * PATH_ERROR_M, dtype=np.float32)
        cross *= np.exp(-LEVELLING * np.log(data + (SPARSE_BIN * filled + TINY)) - spoilt)
        lags = _centred_lags(cross, encoding)

        lag_m, centre = speed_of_sound / SAMPLE_RATE, encoding.frame_samples // 2
        spacings_m = np.linalg.norm(microphones[:, None] - microphones, axis=2)
        reaches = np.minimum((spacings_m[first, second] + SURROUND_M) / lag_m, centre).astype(int)
        possible = (row[centre - n : centre + n] for row, n in zip(lags, reaches, strict=True))
        variances = np.array([row @ row / len(row) for row in possible]) + TINY
        closeness = np.exp(-((spacings_m / CLUSTER_M) ** 2))
        cluster_sizes = closeness.sum(axis=1)
        weights = np.sqrt(2 * variances / (variances + variances.mean()))
        weights *= 1 - (1 - WITHIN_CLUSTER) * closeness[first, second]
        weights *= (cluster_sizes[first] * cluster_sizes[second]) ** -0.25
        scales = (weights / np.sqrt(variances)).astype(np.float32)
        lags *= scales[:, None]
        lags *= overlap(encoding.frame_samples)
        spectrum = scales @ np.abs(cross) + TINY
        return cls(
            first, second, lags, weights, cluster_sizes, lag_m, spectrum / spectrum.sum(), encoding
        )

    @property
    def variances(self) -> Floats:
        """Of each pair's values by chance."""
        return self.weights**2

    @cached_property
    def peak_heights(self) -> Floats:
        """Each pair's highest value."""
        return np.asarray(self.values.max(axis=1))

    @cached_property
    def channel_peaks(self) -> Floats:
        """Each channel's sum of its pairs' highest values."""
        return self.by_channel(self.peak_heights)

    def by_channel(self, of_pairs: Floats) -> Floats:
        """Each channel's sum over its pairs."""
        channels = np.append(self.first, self.second)
        return np.asarray(np.bincount(channels, np.tile(of_pairs, 2)), float)

    @cached_property
    def wavenumbers(self) -> Floats:
        """Of the bins, in rad/m."""
        return np.asarray(2 * np.pi * self.encoding.frequencies_hz / (self.lag_m * SAMPLE_RATE))

    @cached_property
    def rms_wavenumber(self) -> float:
        """In rad/m: the larger, the sharper a peak."""
        return float(np.sqrt(self.spectrum @ self.wavenumbers**2))

    @property
    def frequencies(self) -> float:
        """How many bins the values rest on, in effect."""
        return float(1 / (self.spectrum @ self.spectrum))

    @cached_property
    def peak(self) -> Floats:
        """The shape that one path leaves, `(2 · PEAK_LAGS,)`, with 1 at its centre."""
        [lags] = _centred_lags(self.spectrum[None], self.encoding)
        near = np.arange(-PEAK_LAGS, PEAK_LAGS) + len(lags) // 2
        return np.asarray(lags.take(near, mode="clip") / lags.max())

    @cached_property
    def ringing(self) -> float:
        """The share of a peak that its deepest trough reaches: about 0.2 for speech."""
        return float(-self.peak.min())

    @property
    def is_narrowband(self) -> bool:
        """Whether a peak rings, as a beep's does. Its lobes then pass for echoes, or for a sign."""
        return self.ringing > NARROWBAND_RINGING


@cache
def _pairs(channels: int) -> Integers:
    return np.array(np.triu_indices(channels, k=1))


def _centred_lags(cross: Complexes | Floats, encoding: Encoding) -> Floats:
    spectra = np.zeros((len(cross), encoding.frame_samples // 2 + 1), np.complex64)
    spectra[:, encoding.bins] = cross
    spectra[:, 1::2] *= -1  # half a frame's delay, which puts lag 0 in the centre
    return np.fft.irfft(spectra)


@cache
def overlap(frame_samples: int) -> Floats:
    """How much two Hann frames share at each lag: far lags hold less signal, and as much noise."""
    shift = np.abs(np.arange(frame_samples) / frame_samples - 0.5)
    turn = 2 * np.pi * shift
    shared = (1 - shift) * (2 + np.cos(turn)) / 3 + np.sin(turn) / (2 * np.pi)
    shared[[0, -1]] = 0  # where look-ups past the frame land
    return np.asarray(shared, np.float32)
