"""The step before the projection: from a block of samples to the tiles worth sending."""

from collections.abc import Callable

import numpy as np

from node.selection.onsets import Onsets
from protocol.arrays import Floats
from protocol.codec.encoding import Encoding
from protocol.codec.tiles import Tiles

# Takes a block's samples and its number. The samples are led by the part of the first frame that
# lies before the block, and are NaN where nothing was heard. Gives unprojected tiles
# `(tiles, columns)`, the most telling first.
Analysis = Callable[[Floats, int], Tiles]


def whole_frames(encoding: Encoding, _stream: int) -> Analysis:
    """Every complete frame as it is: the x̄ of equation (14)."""

    def analyse(samples: Floats, _block: int) -> Tiles:
        frames = samples.reshape(-1, encoding.frame_samples)
        numbers = np.flatnonzero(np.isfinite(frames).all(axis=1))
        return Tiles(numbers, np.ones(len(numbers)), frames[numbers])

    return analyse


ANALYSES: dict[str, Callable[[Encoding, int], Analysis]] = {  # by tiling
    "onsets": Onsets,
    "frames": whole_frames,
}
