"""The two ways to cut a channel into tiles. All that differs between them stands here."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from protocol.arrays import Floats

LOWEST_HZ = 190.0  # below lie hum, rumble and room modes, with no timing in them
HIGHEST_HZ = 8_000.0  # above, a centimetre of error in a microphone's position spoils the phase


class Tiling(ABC):
    hops_per_frame: ClassVar[int]
    matrix_blocks: ClassVar[int]  # different Gaussian matrices, which the tiles take in turn
    levels: ClassVar[Floats]  # that a tile may have; it travels as a level and a unit-RMS shape
    marks_onsets: ClassVar[bool]  # its levels show where the sound rose, so clocks can be aligned

    @abstractmethod
    def shape(self, frame_samples: int, tile_bins: int, band_bins: int) -> tuple[int, int]:
        """The tiles in a frame, and the real values in a tile."""

    @abstractmethod
    def tile_levels(self, weights: Floats, projected: Floats) -> Floats:
        """The level to send for each tile, from its weight and its values `(tiles, rows)`."""


class OnsetTiling(Tiling):
    """A tile is a few bins of a half-overlapped Hann frame, and its level is its weight."""

    hops_per_frame = 2
    matrix_blocks = 16  # what one block misses of a lasting sound, the next frame's catches
    levels = np.array([1.0, 2.5, 4.0, 5.0], np.float32)
    marks_onsets = True

    def shape(self, frame_samples: int, tile_bins: int, band_bins: int) -> tuple[int, int]:
        return band_bins // tile_bins, 2 * tile_bins

    def tile_levels(self, weights: Floats, projected: Floats) -> Floats:
        return weights


class FrameTiling(Tiling):
    """A tile is a whole frame's samples, as in Bai et al., and its level is its RMS."""

    hops_per_frame = 1
    matrix_blocks = 1
    levels = 2 ** (np.arange(256, dtype=np.float32) / 8 - 24)  # -144 to +47 dB of full scale
    marks_onsets = False

    def shape(self, frame_samples: int, tile_bins: int, band_bins: int) -> tuple[int, int]:
        return 1, frame_samples

    def tile_levels(self, weights: Floats, projected: Floats) -> Floats:
        return np.asarray(np.sqrt(np.mean(projected**2, axis=1)))


TILINGS = {"onsets": OnsetTiling(), "frames": FrameTiling()}
CLEAR_RISE = float(OnsetTiling.levels[2])  # noise and steady sounds next to never reach this level
