"""The highest peaks in each channel's response, before and after a position's direct sound.

If most channels hear something earlier, the position is a reflector's. If they hear something
stronger later, it is a ghost, or their clocks are off.
"""

from typing import NamedTuple, Self

import numpy as np

from fusion_center.localization.arrivals import responses
from fusion_center.localization.position_fit import Hypotheses, PositionFit
from protocol.arrays import Floats

REACH_LAGS = 900  # to each side of the direct sound: about the length of a room
DIRECT_LAGS = 14  # the same, that are its own: ±10 cm


class StrayPeaks(NamedTuple):
    """Their z-scores, and that of the direct sound. Each is `(channels,)`."""

    early: Floats
    direct: Floats
    late: Floats

    @classmethod
    def of(cls, fit: PositionFit, best: Hypotheses) -> Self:
        starts = np.rint(fit.paths(best.values, 1).lags[..., 0]).astype(np.intp) - REACH_LAGS
        rows = np.arange(len(fit.ends))
        [z], _ = responses(
            fit.pairs, best.arrivals, rows, starts, 2 * REACH_LAGS, REACH_LAGS, False
        )
        edges = [REACH_LAGS - DIRECT_LAGS, REACH_LAGS + DIRECT_LAGS + 1]
        early, direct, late = np.split(z, edges, axis=1)
        return cls(early.max(axis=1), np.abs(direct).max(axis=1), late.max(axis=1))
