"""Spatial SBL on each tile: how much of it each source explains, and what is left for others.

A source's atom is the frequency response of its inferred paths, so it carries each channel's sign,
delay, visibility and echoes. Voices seldom share a tile, so each tile has its own variances γ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.localization.compiled import invert, kernel
from fusion_center.localization.sent_tiles import SentTiles
from protocol.arrays import Complexes, Floats, Integers

FIRST_VARIANCE = 0.3  # of a source in a tile whose power is 1
CLAIMED = 0.08  # a tile with more γ than this belongs to the sources found
# An atom is a small part of what a source leaves in a tile; the rest is its reverberation. So the
# search for others does without the tiles in which it sounds.
MASKED = 0.8  # times its mean γ, at which a tile's weight is halved; more beside other sources
MASK_ORDER = 4  # how sharply
LEAST_VARIANCE = 1e-9  # keeps 1/γ finite


def atom(ranges_m: Floats, amplitudes: Floats, wavenumbers: Floats) -> Complexes:
    """a = Σ amplitude·exp(−jk·range) of unit power, `(channels, bins)`. Paths are columns."""
    channels, paths = np.nonzero(amplitudes)
    phases = np.outer(ranges_m[channels, paths], -wavenumbers).astype(np.float32)
    weights = np.zeros((len(amplitudes), len(channels)), np.float32)
    weights[channels, np.arange(len(channels))] = amplitudes[channels, paths]
    weights *= np.sqrt(len(amplitudes) / np.vdot(weights, weights))
    return np.asarray(weights @ np.cos(phases) + 1j * (weights @ np.sin(phases)))


@dataclass(frozen=True, eq=False)
class Separation:
    """The sources' atoms, and what SBL learned of them in the tiles."""

    tiles: SentTiles
    atoms: Complexes  # (sources, channels, bins)
    variances: Floats  # (tiles, sources)
    amplitudes: Complexes  # (tiles, sources, bins of a tile)

    @classmethod
    def of(cls, tiles: SentTiles, sources: Sequence[Complexes], rounds: int) -> Self:
        """Equations (12) and (6), for sources with these atoms."""
        atoms, bands = np.array(sources), tiles.numbers % tiles.bands
        return cls(tiles, atoms, *_learned(bands, tiles.levels, tiles.data, atoms, rounds))

    @cached_property
    def unexplained(self) -> float:
        """The share of the pairs' weight that lies in tiles which no source has claimed."""
        weights = self.tiles.pair_weights
        return float(weights @ (self.variances.sum(axis=1) < CLAIMED) / weights.sum())

    def without(self, sources: Sequence[int]) -> SentTiles:
        """The tiles less these sources, and weighted down where they sound."""
        tiles, weights = self.tiles, np.ones(len(self.variances), np.float32)
        for source in sources:
            variances = tiles.pooled(self.variances[:, source])
            halving = MASKED * len(sources) ** 0.5 * variances.mean() + 1e-12
            weights /= 1 + (variances / halving) ** MASK_ORDER
        bands, gone = tiles.numbers % tiles.bands, np.array(sources, int)
        left = _residual(bands, tiles.levels, tiles.data, self.atoms, self.amplitudes, gone)
        left *= weights[:, None, None] / weights.max()
        return tiles.holding(left)


@kernel
def _learned(
    bands: Integers, levels: Floats, data: Complexes, atoms: Complexes, rounds: int
) -> tuple[Floats, Complexes]:
    """The variances γ and the amplitudes, by the posterior covariance C = (AᴴA + diag(1/γ))⁻¹.

    The mean is μ = CAᴴz, and the ratio in (12) is Σ|μ|² over Σ(γ − C).
    """
    (tiles, channels, bins), sources = data.shape, len(atoms)
    variances = np.full((tiles, sources), FIRST_VARIANCE)
    amplitudes = np.empty((tiles, sources, bins), np.complex64)
    gram, matched = np.empty((bins, sources, sources), np.complex64), amplitudes[0].copy()
    covariance, sums = np.empty((sources, sources), np.complex128), np.empty((2, sources))
    for t in range(tiles):
        first, gamma = np.uintp(bands[t] * bins), variances[t]
        gram[:], matched[:] = 0, 0
        for m in range(channels):
            for i in range(sources if levels[t, m] else 0):
                for k in range(bins):
                    own = atoms[i, m, first + np.uintp(k)].conjugate()
                    matched[i, k] += own * data[t, m, k]
                    for j in range(sources):
                        gram[k, i, j] += own * atoms[j, m, first + np.uintp(k)]
        for turn in range(rounds + 1):
            sums[:] = 0
            for k in range(bins):
                for i in range(sources):
                    for j in range(sources):
                        covariance[i, j] = gram[k, i, j]
                    covariance[i, i] += 1 / gamma[i]
                invert(covariance)
                for i in range(sources):
                    mean = 0j
                    for j in range(sources):
                        mean += covariance[i, j] * matched[j, k]
                    amplitudes[t, i, k] = mean
                    sums[0, i] += mean.real**2 + mean.imag**2
                    sums[1, i] += gamma[i] - covariance[i, i].real
            for i in range(sources if turn < rounds else 0):
                ratio = sums[0, i] / (abs(sums[1, i]) + 1e-30)
                gamma[i] = max(gamma[i] * ratio, LEAST_VARIANCE)
    return variances, amplitudes


@kernel
def _residual(
    bands: Integers,
    levels: Floats,
    data: Complexes,
    atoms: Complexes,
    amplitudes: Complexes,
    sources: Integers,
) -> Complexes:
    (tiles, channels, bins), left = data.shape, data.copy()
    for t in range(tiles):
        first = np.uintp(bands[t] * bins)
        for source in sources:
            for m in range(channels):
                for k in range(bins if levels[t, m] else 0):
                    modelled = atoms[source, m, first + np.uintp(k)] * amplitudes[t, source, k]
                    left[t, m, k] -= modelled
    return left
