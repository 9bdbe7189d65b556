"""Spatial SBL on each tile: how much of it each source explains, and what is left for others.

Voices seldom share a tile, so each tile has its own variances γ, over the same few atoms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fusion_center import sbl
from fusion_center.localization.gcc import coherence
from fusion_center.localization.propagation import steering
from protocol.arrays import Complexes, Floats, Integers

FIRST_VARIANCE = 0.3  # of a source in a tile whose power is 1
CLAIMED = 0.08  # a tile with more γ than this belongs to the sources found
RINGING = 4.0  # the late reverberation that a source leaves in a tile, for each unit of its γ


@dataclass(frozen=True, eq=False)
class Separation:
    """The tiles that were sent, the sources' atoms in them, and what SBL learned."""

    shape: tuple[int, ...]  # (channels, frames, bins) of the coefficients
    numbers: Integers  # (tiles,)
    levels: Floats  # (tiles, 1, channels), 0 where a channel did not send the tile
    data: Complexes  # (tiles, bins, channels), of unit power
    atoms: Complexes  # (tiles, bins, channels, sources)
    variances: Floats  # (tiles, sources)
    amplitudes: Complexes  # (tiles, bins, sources)

    @classmethod
    def of(
        cls,
        values: Complexes,
        lengths_m: Sequence[Floats],
        wavenumbers: Floats,
        *,
        tile_bins: int,
        rounds: int,
    ) -> Self:
        """Equations (12) and (6), for sources whose paths have lengths `(channels, paths)`."""
        channels, _, bins = values.shape
        tiles = values.reshape(channels, -1, tile_bins)
        numbers = np.flatnonzero(tiles[..., 0].any(axis=0))
        data = np.ascontiguousarray(tiles[:, numbers].transpose(1, 2, 0))
        levels = np.sqrt(np.einsum("tfm->tm", data.real**2 + data.imag**2)[:, None] / tile_bins)
        data *= 1 / np.maximum(levels, 1e-12)
        atoms = np.stack([_unit(steering(lengths, wavenumbers)) for lengths in lengths_m], axis=-1)
        atoms *= coherence(wavenumbers)[:, None, None]
        atoms = atoms.reshape(-1, tile_bins, *atoms.shape[1:])[numbers % (bins // tile_bins)]
        atoms *= (levels > 0)[..., None]
        gram = np.einsum("tfmk,tfml->tfkl", atoms.conj(), atoms)
        matched = np.einsum("tfmk,tfm->tfk", atoms.conj(), data)

        variances = np.full((len(numbers), 1, len(lengths_m)), FIRST_VARIANCE, np.float32)
        filtered, expected = sbl.gram_terms(gram, matched, variances)
        for _ in range(rounds):
            observed = np.einsum("tfk->tk", filtered.real**2 + filtered.imag**2)
            variances *= (observed / np.einsum("tfk->tk", expected))[:, None]
            filtered, expected = sbl.gram_terms(gram, matched, variances)
        filtered *= variances
        return cls(values.shape, numbers, levels, data, atoms, variances[:, 0], filtered)

    @property
    def unexplained(self) -> float:
        """The share of the pairs' weight that lies in tiles which no source has claimed."""
        power = self.levels[:, 0] ** 2
        weights = power.sum(axis=1) ** 2 - np.sum(power**2, axis=1)
        return float(weights @ (self.variances.sum(axis=1) < CLAIMED) / weights.sum())

    def without(self, sources: Sequence[int]) -> Complexes:
        """The coefficients less these sources, each tile weighted down by their ringing."""
        left = self.data.copy()
        for source in sources:
            left -= self.atoms[..., source] * self.amplitudes[..., source, None]
        noise = 1 + RINGING * self.variances[:, list(sources)].sum(axis=1)
        left *= self.levels / noise[:, None, None]
        values = np.zeros(self.shape, np.complex64)
        values.reshape(len(values), -1, left.shape[1])[:, self.numbers] = left.transpose(2, 0, 1)
        return values


def _unit(atom: Complexes) -> Complexes:
    return np.asarray(atom / np.sqrt(np.mean(atom.real**2 + atom.imag**2)))
