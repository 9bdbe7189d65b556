"""The tiles that one node sent lately, and the bursts that they form."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import ndimage

from protocol.arrays import Complexes, Flags, Floats, Integers

NEW, TRIED, EXPLAINED = range(3)  # a tile may start a search, may only match one, or is used up
GAP_FRAMES, GAP_BANDS = 4, 3  # that a burst spans: the pause between syllables, a leap in pitch
HELD_FRAMES, HELD_SHARE = 15, 0.7  # of so many frames, a band of noise is sent in far fewer
RISEN_POWER = 2.0  # above the lowest of the tiles' levels, which noise mostly has


@dataclass(frozen=True, eq=False)
class Recovered:
    """Some of one node's recovered tiles, in the order of their frames.

    Attributes:
        frames: `(tiles,)`, counted from the start of the run.
        bands: `(tiles,)`.
        values: Complex `(tiles, bins)`.
        powers: `(tiles,)`, the square of each one's level, which grows with its rise.
        states: `(tiles,)`, each `NEW`, `TRIED` or `EXPLAINED`. These change in place.
    """

    frames: Integers
    bands: Integers
    values: Complexes
    powers: Floats
    states: Integers = field(repr=False)

    @classmethod
    def of(cls, values: Complexes, first_frame: int) -> Self:
        """From `(frames, bands, bins)`, which is zero where nothing was sent."""
        frames, bands = values[..., 0].nonzero()
        sent = values[frames, bands]
        powers = np.vecdot(sent, sent).real / sent.shape[1]
        return cls(frames + first_frame, bands, sent, powers, np.full(len(sent), NEW))

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, i: slice | Flags | Integers) -> Self:
        return type(self)(
            self.frames[i], self.bands[i], self.values[i], self.powers[i], self.states[i]
        )

    def __add__(self, later: Self) -> Self:
        pairs = zip(self._columns, later._columns, strict=True)
        return type(self)(*(np.concatenate(pair) for pair in pairs))

    @property
    def _columns(self) -> tuple[Any, ...]:
        return self.frames, self.bands, self.values, self.powers, self.states

    def between(self, first: int, last: int) -> Self:
        """Those of these frames. They share their `states` with the whole."""
        return self[slice(*self.frames.searchsorted([first, last + 1]))]

    def in_bands(self, lowest: int, highest: int) -> Self:
        return self[(self.bands >= lowest) & (self.bands <= highest)]

    def strongest(self, frames: int) -> Self:
        """The run of so many frames that has the most power."""
        sums = np.concatenate([[0], self.powers.cumsum()])
        ends = self.frames.searchsorted(self.frames + frames)
        first = int(self.frames[np.argmax(sums[ends] - sums[:-1])])
        return self.between(first, first + frames - 1)

    @cached_property
    def box(self) -> tuple[int, int, int, int]:
        """The first and last frame, and the lowest and highest band."""
        bands = self.bands
        return int(self.frames[0]), int(self.frames[-1]), int(bands.min()), int(bands.max())

    @cached_property
    def footprint(self) -> Floats:
        """The powers `(frames, bands)` over the `box`."""
        first, last, lowest, highest = self.box
        powers = np.zeros((last + 1 - first, highest + 1 - lowest), np.float32)
        powers[self.frames - first, self.bands - lowest] = self.powers
        return powers

    def covers(self, other: "Recovered", frames: tuple[int, int], bands: int = 0) -> Flags:
        """Which other tiles follow one of these by so many frames, within so many bands."""
        (first, _, lowest, _), (least, most) = self.box, frames
        rows, columns = self.footprint.shape
        later = np.zeros((rows + most - least + 2, columns), bool)  # with an empty rim
        for shift in range(most + 1 - least):
            later[1 + shift :][:rows] |= self.footprint > 0
        wider = np.zeros((len(later), columns + 2 * bands + 2), bool)
        for shift in range(2 * bands + 1):
            wider[:, 1 + shift :][:, :columns] |= later
        at = other.frames - (first + least - 1), other.bands - (lowest - bands - 1)
        return np.asarray(wider.take(np.ravel_multi_index(at, wider.shape, mode="clip")))

    @property
    def is_seed(self) -> Flags:
        """Which tiles rose or hold a lasting partial, and have been part of no search."""
        return np.asarray((self.states == NEW) & ((self.powers > RISEN_POWER) | self._is_held))

    @cached_property
    def _is_held(self) -> Flags:
        """A node sends a partial's band in most frames, as of a howl that swells slowly."""
        if len(self) < HELD_SHARE * HELD_FRAMES:
            return np.zeros(len(self), bool)
        shares = ndimage.uniform_filter1d(np.sign(self.footprint), HELD_FRAMES, 0, mode="constant")
        return np.asarray(shares[self.frames - self.box[0], self.bands - self.box[2]] > HELD_SHARE)

    def bursts(self) -> list[Integers]:
        """The tiles that may start a search, as the indices of each group that hangs together."""
        [new] = self.is_seed.nonzero()
        if not len(new):
            return []
        frames, bands = self.frames[new] - self.frames[new[0]], self.bands[new]
        sent = np.zeros((frames[-1] + 1, bands.max() + 1), bool)
        sent[frames, bands] = True
        near = ndimage.maximum_filter(sent, (GAP_FRAMES + 1, GAP_BANDS + 1))
        labels = ndimage.label(near)[0][frames, bands]
        return [new[labels == label] for label in np.unique(labels)]
