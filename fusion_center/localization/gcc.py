"""Generalised cross-correlation (GCC) of each pair. A point's SRP is a sum of look-ups in it."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

import numpy as np

from fusion_center.localization.propagation import gains
from protocol.arrays import Complexes, Floats, Integers, running_maximum
from protocol.codec.encoding import SAMPLE_RATE, Encoding

PLACE_ERROR_M = 0.01  # of a microphone placed with a tape measure, on each axis
SPARSE_BIN = 0.08  # a bin with this share of a well-filled bin's data counts for about half
# A room colours each bin in its own lasting way, so many frames of one bin tell less than one
# frame each of many. Dividing by the data to this power gives every bin about the same say.
LEVELLING = 0.4
SURROUND_M = 1.0  # lags past a pair's spacing that count towards its noise, for close pairs' sake
BINS_PER_LOOK = 2.0  # neighbouring bins of a Hann frame are not independent
LONG_ROW = 1500  # points: with more, a loop over the pairs beats one large index
ECHO_PRICE = 3.5  # deviations that echoes must give before they count: more than chance does
TINY = 1e-20


def coherence(wavenumbers: Floats) -> Floats:
    """What is left of a channel's phase, on average, when its place is a little wrong."""
    return np.exp(-((wavenumbers * PLACE_ERROR_M) ** 2) / 2).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Correlations:
    """`values[p, centre + n]`: how well channel `first[p]` matches `second[p]`, n samples late."""

    first: Integers
    second: Integers
    values: Floats
    variances: Floats  # of each pair's values, over the lags that a source could have
    lag_m: float  # how far sound goes in one sample
    looks: float  # how many independent frequencies stand behind the values
    bandwidth: float  # their deviation, in rad/m
    _widened: dict[int, Self] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, values: Complexes, encoding: Encoding, microphones: Floats, speed_of_sound: float
    ) -> Self:
        """From recovered coefficients `(channels, frames, bins)`."""
        first, second = np.triu_indices(len(values), k=1)
        by_bin = np.ascontiguousarray(values.transpose(2, 0, 1))
        power = by_bin.real**2 + by_bin.imag**2
        cross = (by_bin @ by_bin.conj().mT)[:, first, second].T
        data = (power @ power.mT.copy())[:, first, second].T
        wavenumbers = 2 * np.pi * encoding.frequencies_hz / speed_of_sound
        filled = np.einsum("pf,pf", data, data) / (data.sum() + TINY)
        cross *= coherence(wavenumbers) ** 2 * (data + (SPARSE_BIN * filled + TINY)) ** -LEVELLING
        spectra = np.zeros((len(first), encoding.frame_samples // 2 + 1), np.complex64)
        spectra[:, encoding.bins] = cross
        spectra[:, 1::2] *= -1  # half a frame's delay, which puts lag 0 in the centre
        lags = np.fft.irfft(spectra)

        lag_m = speed_of_sound / SAMPLE_RATE
        spacing_m = np.linalg.norm(microphones[first] - microphones[second], axis=1)
        centre = encoding.frame_samples // 2
        reaches = np.minimum((spacing_m + SURROUND_M) / lag_m, centre).astype(int)
        possible = (row[centre - n : centre + n] for row, n in zip(lags, reaches, strict=True))
        variances = np.array([row @ row / len(row) for row in possible], np.float32) + TINY
        # Pairs that share much, such as two microphones side by side, must not drown the rest.
        scales = (variances + variances.mean()) ** -0.5
        lags *= scales[:, None]
        lags *= _overlap(encoding.frame_samples)
        shares = scales**2 @ (cross.real**2 + cross.imag**2) + TINY
        shares = shares / shares.sum()
        looks = 1 / float(shares @ shares) / BINS_PER_LOOK
        bandwidth = float(np.sqrt(shares @ (wavenumbers - shares @ wavenumbers) ** 2)) + TINY
        return cls(first, second, lags, variances * scales**2, lag_m, looks, bandwidth)

    def widened(self, width_m: float) -> Self:
        """Each lag replaced by the largest within this width, so that a coarse scan sees it."""
        reach = round(width_m / 2 / self.lag_m)
        if reach not in self._widened:
            self._widened[reach] = replace(self, values=running_maximum(self.values, reach))
        return self._widened[reach]

    def rectified(self) -> Self:
        return replace(self, values=np.abs(self.values))

    def positions(self, lengths_m: Floats) -> Integers:
        """Where each two paths meet in `values`, `(pairs, paths, paths, points)`."""
        pairs, size = self.values.shape
        delays = self._delays(lengths_m)
        centres = np.arange(size // 2, pairs * size, size)[:, None, None]
        if delays.max() - delays.min() < size // 2:
            return np.asarray(
                (delays[self.first] + centres)[:, :, None] - delays[self.second, None]
            )
        lags = delays[self.first, :, None] - delays[self.second, None]
        lags.clip(-size // 2, size // 2 - 1, out=lags)
        lags += centres[..., None]
        return np.asarray(lags)

    def at(self, positions: Integers) -> Floats:
        return self.values.ravel().take(positions, mode="wrap")

    def summed(self, lengths_m: Floats) -> Floats:
        """The plain sum over the pairs at each point, for one path each, `(channels, points)`."""
        if lengths_m.shape[1] < LONG_ROW:
            return np.asarray(self.at(self.positions(lengths_m[:, None])).sum(axis=0).ravel())
        delays = self._delays(lengths_m)
        centred = delays + self.values.shape[1] // 2
        total = np.zeros(lengths_m.shape[1], np.float32)
        for row, first, second in zip(self.values, self.first, self.second, strict=True):
            total += row.take(centred[first] - delays[second], mode="clip")
        return total

    def _delays(self, lengths_m: Floats) -> Integers:
        return (lengths_m * np.float32(1 / self.lag_m) + np.float32(0.5)).astype(np.intp)

    def pair_terms(self, lengths_m: Floats) -> tuple[Floats, Floats]:
        """Each pair's part of the steered power, and its variance by chance, `(pairs, points)`."""
        return self._terms(self.at(self.positions(lengths_m)), gains(lengths_m))

    def steered(self, lengths_m: Floats) -> Floats:
        """Each point's steered power, in deviations of what chance gives.

        The echoes have a variance of their own, as walls differ, and pay for that freedom.
        """
        found, weights = self.at(self.positions(lengths_m)), gains(lengths_m)
        direct, direct_chance = (
            t.sum(axis=0) for t in self._terms(found[:, :1, :1], weights[:, :1])
        )
        if lengths_m.shape[1] == 1:
            return np.asarray(direct / np.sqrt(direct_chance))
        total, chance = (t.sum(axis=0) for t in self._terms(found, weights))
        squares = np.maximum(direct, 0) ** 2 / direct_chance
        squares += np.maximum(total - direct, 0) ** 2 / (chance - direct_chance + TINY)
        return np.asarray(np.sqrt(np.maximum(squares - ECHO_PRICE**2, 0)))

    def _terms(self, found: Floats, weights: Floats) -> tuple[Floats, Floats]:
        heard = np.einsum("pkln,pln->pkn", found, weights[self.second])
        energy = np.einsum("mkn,mkn->mn", weights, weights)
        chance = self.variances[:, None] * energy[self.first] * energy[self.second]
        return np.einsum("pkn,pkn->pn", heard, weights[self.first]), chance

    def evidence(self, score: float) -> float:
        """A steered power as the Gaussian deviations that are as rare by chance.

        With few frequencies, chance has a long tail. An atom that raises the power by the share x
        gains looks·(x − ln(1 + x)) in SBL's log evidence (8), and this is √(2·gain).
        """
        excess = max(score, 0) / self.looks**0.5
        return float(np.sqrt(2 * self.looks * (excess - np.log1p(excess))))


@cache
def _overlap(frame_samples: int) -> Floats:
    """How much two Hann frames share at each lag: far lags hold less signal, and as much noise."""
    shift = np.abs(np.arange(frame_samples) / frame_samples - 0.5)
    turn = 2 * np.pi * shift
    shared = (1 - shift) * (2 + np.cos(turn)) / 3 + np.sin(turn) / (2 * np.pi)
    shared[[0, -1]] = 0  # where look-ups past the frame land
    return np.asarray(shared, np.float32)
