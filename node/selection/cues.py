"""Where a detector has heard something, so that a node spends its bytes there and nowhere else."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE, Encoding

CUED_MERIT = 1.6  # in the middle of a cue's band: above the scores of noise and of a faint rise
FALL = 0.002  # of that merit, for each band from the middle
BRIEF_S = 0.15  # a cue this long has half of it: a brief sound has onsets, and needs no more


class Cue(NamedTuple):
    """A stretch of the node's stream, and a band in Hz or None for all."""

    start_s: float
    end_s: float
    band_hz: tuple[float, float] | None


class Cues:
    """A faint buzz has no onsets. All nodes send the middle of its band, and so share tiles."""

    def __init__(self, cues: Sequence[Cue], encoding: Encoding) -> None:
        self._encoding, self._hop_s = encoding, encoding.hop_samples / SAMPLE_RATE
        self._frames = np.reshape([cue[:2] for cue in cues], (-1, 2)) / self._hop_s
        self._bands = [encoding.bands_in(cue.band_hz) for cue in cues]

    def merits(self, block: int) -> Floats:
        """The least merit of each of a block's tiles `(frames, bands)`, and 0 outside all cues."""
        count = self._encoding.block_frames
        merits = np.zeros((count, self._encoding.bands), np.float32)
        firsts, lasts = (self._frames - block * count).T
        for cue in np.flatnonzero((firsts < count) & (lasts > -1)):
            lowest, highest = self._bands[cue]
            bands = np.arange(lowest, highest + 1)
            length_s = (lasts[cue] - firsts[cue]) * self._hop_s
            own = CUED_MERIT / (1 + FALL * np.abs(bands - (lowest + highest) / 2))
            own *= length_s / (length_s + BRIEF_S)
            frames = slice(max(int(firsts[cue]), 0), int(lasts[cue]) + 2)
            merits[frames, bands] = np.maximum(merits[frames, bands], own)
        return merits
