"""Spatial SBL on each tile: how much of it each source explains, and what is left for others.

A source's atom is the frequency response of its inferred paths, so it carries each channel's sign,
delay, visibility and echoes. Voices seldom share a tile, so each tile has its own variances γ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from fusion_center import sbl
from protocol.arrays import Complexes, Floats, Integers

FIRST_VARIANCE = 0.3  # of a source in a tile whose power is 1
CLAIMED = 0.08  # a tile with more γ than this belongs to the sources found
# An atom is a small part of what a source leaves in a tile; the rest is its reverberation. So the
# search for others does without the tiles in which it sounds.
MASKED = 0.8  # times its mean γ, at which a tile's weight is halved; more beside other sources
MASK_ORDER = 4  # how sharply
SYLLABLE_FRAMES, FORMANT_BANDS = 1.2, 5.0  # standard deviations, over which one voice prevails


def atom(ranges_m: Floats, amplitudes: Floats, wavenumbers: Floats) -> Complexes:
    """a = Σ amplitude·exp(−jk·range) of unit power, `(bins, channels)`. Paths are columns."""
    channels, paths = np.nonzero(amplitudes)
    phases = np.outer(wavenumbers, ranges_m[channels, paths]).astype(np.float32)
    weights = np.zeros((len(channels), len(amplitudes)), np.float32)
    weights[np.arange(len(channels)), channels] = amplitudes[channels, paths]
    weights *= np.sqrt(len(amplitudes) / np.sum(weights**2))
    return np.asarray(np.cos(phases) @ weights - 1j * (np.sin(phases) @ weights))


@dataclass(frozen=True, eq=False)
class SentTiles:
    """The tiles of the coefficients that some node sent."""

    shape: tuple[int, ...]  # (channels, frames, bins) of the coefficients
    numbers: Integers  # (tiles,)
    levels: Floats  # (tiles, 1, channels), 0 where a channel did not send the tile
    data: Complexes  # (tiles, bins, channels), of unit power

    @classmethod
    def of(cls, values: Complexes, tile_bins: int) -> Self:
        tiles = values.reshape(len(values), -1, tile_bins)
        numbers = np.flatnonzero(tiles[..., 0].any(axis=0))
        data = np.ascontiguousarray(tiles[:, numbers].transpose(1, 2, 0))
        levels = np.sqrt(np.einsum("tfm->tm", data.real**2 + data.imag**2)[:, None] / tile_bins)
        data *= 1 / np.maximum(levels, 1e-12)
        return cls(values.shape, numbers, levels, data)

    @property
    def bands(self) -> int:
        return self.shape[2] // int(self.data.shape[1])

    @cached_property
    def pair_weights(self) -> Floats:
        """The variance by chance of each tile's sum over the pairs."""
        power = self.levels[:, 0] ** 2
        return np.asarray(np.abs(power.sum(axis=1) ** 2 - np.sum(power**2, axis=1)))

    def in_tiles(self, atom: Complexes) -> Complexes:
        """An atom `(bins, channels)` as `(tiles, bins, channels)`, where the tiles were sent."""
        by_band = atom.reshape(self.bands, *self.data.shape[1:])
        return np.asarray(by_band[self.numbers % self.bands] * (self.levels > 0))

    def powers(self, atom: Complexes, data: Complexes) -> Floats:
        """What the pairs of each tile of `data` add to an atom's steered response power."""
        aligned = self.in_tiles(atom).conj() * data * self.levels
        together, parts = aligned.sum(axis=2).view(np.float32), aligned.view(np.float32)
        own = np.einsum("tfm,tfm->t", parts, parts)
        return np.asarray(np.einsum("tf,tf->t", together, together) - own)

    def pooled(self, values: Floats) -> Floats:
        """Each of `(tiles,)` as the weighted mean over its neighbours in time and frequency."""
        weights = np.count_nonzero(self.levels[:, 0], axis=1) ** 2
        sums = np.zeros((2, self.shape[1] * self.bands), np.float32)
        sums[:, self.numbers] = values * weights, weights
        in_time = _smoothing(self.shape[1], SYLLABLE_FRAMES) @ sums.reshape(2, -1, self.bands)
        total, weight = (in_time @ _smoothing(self.bands, FORMANT_BANDS)).reshape(2, -1)
        return np.asarray(total[self.numbers] / weight[self.numbers])

    def dense(self, data: Complexes) -> Complexes:
        """The coefficients that hold these tiles."""
        values = np.zeros(self.shape, np.complex64)
        tiles = values.reshape(len(values), -1, data.shape[1])
        tiles[:, self.numbers] = (data * self.levels).transpose(2, 0, 1)
        return values


@dataclass(frozen=True, eq=False)
class Separation:
    """The sources' atoms in the tiles, and what SBL learned."""

    tiles: SentTiles
    atoms: Complexes  # (tiles, bins, channels, sources)
    variances: Floats  # (tiles, sources)
    amplitudes: Complexes  # (tiles, bins, sources)

    @classmethod
    def of(cls, tiles: SentTiles, sources: Sequence[Complexes], rounds: int) -> Self:
        """Equations (12) and (6), for sources with these atoms."""
        atoms = np.stack([tiles.in_tiles(source) for source in sources], axis=-1)
        gram = np.einsum("tfmk,tfml->tfkl", atoms.conj(), atoms)
        matched = np.einsum("tfmk,tfm->tfk", atoms.conj(), tiles.data)
        variances = np.full((len(atoms), 1, len(sources)), FIRST_VARIANCE, np.float32)
        filtered, expected = sbl.gram_terms(gram, matched, variances)
        for _ in range(rounds):
            observed = np.einsum("tfk->tk", filtered.real**2 + filtered.imag**2)
            variances *= (observed / (np.einsum("tfk->tk", expected) + 1e-12))[:, None]
            filtered, expected = sbl.gram_terms(gram, matched, variances)
        return cls(tiles, atoms, variances[:, 0], np.asarray(filtered * variances))

    @property
    def unexplained(self) -> float:
        """The share of the pairs' weight that lies in tiles which no source has claimed."""
        weights = self.tiles.pair_weights
        return float(weights @ (self.variances.sum(axis=1) < CLAIMED) / weights.sum())

    def without(self, sources: Sequence[int]) -> Complexes:
        """The tiles' data less these sources, and weighted down where they sound."""
        left, weights = self.tiles.data.copy(), np.ones(len(self.variances), np.float32)
        for source in sources:
            left -= self.atoms[..., source] * self.amplitudes[..., source, None]
            variances = self.tiles.pooled(self.variances[:, source])
            weights /= (
                1
                + (variances / (MASKED * len(sources) ** 0.5 * variances.mean() + 1e-12))
                ** MASK_ORDER
            )
        left *= weights[:, None, None] / weights.max()
        return left


@lru_cache(maxsize=16)
def _smoothing(size: int, deviation: float) -> Floats:
    gaps = np.subtract.outer(np.arange(size), np.arange(size)) / deviation
    return np.asarray(np.exp(-(gaps**2) / 2) * (np.abs(gaps) < 4), np.float32)
