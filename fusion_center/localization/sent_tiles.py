"""The tiles that two or more channels sent: the few coefficients that are not zero."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.localization.compiled import kernel
from protocol.arrays import Complexes, Floats, Integers, gaussian_kernel

SYLLABLE_FRAMES, FORMANT_BANDS = 1.2, 5.0  # standard deviations, over which one voice prevails


@dataclass(frozen=True, eq=False)
class SentTiles:
    """Of so many `frames` and `bands`.

    Attributes:
        numbers: `(tiles,)`, each being frame · bands + band.
        levels: `(tiles, channels)`, 0 where a channel did not send the tile.
        data: `(tiles, channels, bins)`, of unit power as it was sent.
    """

    frames: int
    bands: int
    numbers: Integers
    levels: Floats
    data: Complexes

    @classmethod
    def of(cls, values: Complexes, tile_bins: int, rows: Integers | None = None) -> Self:
        """From coefficients `(channels, frames, bins)`: of these rows, or else of all."""
        channels, frames, bins = values.shape
        tiles = np.ascontiguousarray(values, np.complex64).reshape(channels, -1, tile_bins)
        rows = np.arange(channels) if rows is None else rows
        return cls(frames, bins // tile_bins, *_gathered(tiles, rows))

    def holding(self, data: Complexes) -> Self:
        return replace(self, data=data)

    @cached_property
    def senders(self) -> Integers:
        """How many channels sent each tile."""
        return np.asarray(np.count_nonzero(self.levels, axis=1))

    @cached_property
    def pair_weights(self) -> Floats:
        """The variance by chance of each tile's sum over the pairs."""
        power = self.levels**2
        return np.asarray(np.abs(np.einsum("tm->t", power) ** 2 - np.vecdot(power, power)))

    @cached_property
    def energies(self) -> Floats:
        """Of each tile's data."""
        parts = self.data.view(np.float32).reshape(len(self.data), -1)
        return np.asarray(np.vecdot(parts, parts))

    def cross_spectra(self) -> tuple[Complexes, Floats]:
        """ΣZₘZₙ* and Σ|ZₘZₙ|² over the frames, `(pairs, bins)`, for the pairs with m < n."""
        return _cross_spectra(self.numbers, self.bands, self.levels, self.data)

    def powers(self, atom: Complexes) -> Floats:
        """Each tile's part of the steered response power of an atom `(channels, bins)`."""
        return _powers(self.numbers, self.bands, self.levels, self.data, atom)

    def pooled(self, values: Floats) -> Floats:
        """Each of `(tiles,)` as the weighted mean over its neighbours in time and frequency."""
        weights = self.senders**2
        sums = np.zeros((2, self.frames * self.bands), np.float32)
        sums[:, self.numbers] = values * weights, weights
        in_time = gaussian_kernel(self.frames, SYLLABLE_FRAMES, 4) @ sums.reshape(2, -1, self.bands)
        total, weight = (in_time @ gaussian_kernel(self.bands, FORMANT_BANDS, 4)).reshape(2, -1)
        return np.asarray(total[self.numbers] / weight[self.numbers])


@kernel
def _gathered(tiles: Complexes, rows: Integers) -> tuple[Integers, Floats, Complexes]:
    (_, size, bins), count = tiles.shape, 0
    senders, numbers = np.zeros(size, np.intp), np.empty(size, np.intp)
    for row in rows:
        for number in range(size):
            senders[number] += tiles[row, number, 0] != 0
    for number in range(size):
        numbers[count] = number
        count += senders[number] >= 2
    levels = np.zeros((count, len(rows)), np.float32)
    data = np.zeros((count, len(rows), bins), np.complex64)
    for m, row in enumerate(rows):
        for t in range(count):
            number, power = numbers[t], np.float32(0)
            for k in range(bins):
                power += tiles[row, number, k].real ** 2 + tiles[row, number, k].imag ** 2
            if power:
                levels[t, m] = math.sqrt(power / bins)
                gain = np.float32(1 / levels[t, m])
                for k in range(bins):
                    data[t, m, k] = gain * tiles[row, number, k]
    return numbers[:count], levels, data


@kernel
def _cross_spectra(
    numbers: Integers, bands: int, levels: Floats, data: Complexes
) -> tuple[Complexes, Floats]:
    tiles, channels, bins = data.shape
    shape = (channels * (channels - 1) // 2, bands * bins)
    cross, power = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
    for t in range(tiles):
        first = np.uintp(numbers[t] % bands * bins)
        for m in range(channels):
            before = m * (2 * channels - m - 3) // 2 - 1
            for n in range(m + 1, channels if levels[t, m] else 0):
                pair, weight = np.uintp(before + n), levels[t, m] * levels[t, n]
                for k in range(bins if weight else 0):
                    product = weight * data[t, m, k] * data[t, n, k].conjugate()
                    cross[pair, first + np.uintp(k)] += product
                    power[pair, first + np.uintp(k)] += product.real**2 + product.imag**2
    return cross, power


@kernel
def _powers(
    numbers: Integers, bands: int, levels: Floats, data: Complexes, atom: Complexes
) -> Floats:
    tiles, channels, bins = data.shape
    powers, together = np.zeros(tiles, np.float32), np.empty(bins, np.complex64)
    for t in range(tiles):
        first, total = np.uintp(numbers[t] % bands * bins), np.float32(0)
        together[:] = 0
        for m in range(channels):
            for k in range(bins if levels[t, m] else 0):
                aligned = levels[t, m] * data[t, m, k] * atom[m, first + np.uintp(k)].conjugate()
                together[k] += aligned
                total -= aligned.real**2 + aligned.imag**2
        for k in range(bins):
            total += together[k].real ** 2 + together[k].imag ** 2
        powers[t] = total
    return powers
