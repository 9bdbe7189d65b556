"""Agreement between the channels that comes from no place in the room."""

import numpy as np

from fusion_center.localization.srp import SteeredResponse
from protocol.codec.tiling import CLEAR_RISE

TIE = 0.85  # two scores within this ratio are a tie
CLOSED_FIT = 0.85  # of the pairs' own peaks: one delay for each channel explains them all
SLACK_M = 0.1  # the width of a peak that a few centimetres of error in the places may move
FREE_GAIN = 1.25  # of such delays over the best place


def is_electrical(hearing: SteeredResponse) -> bool:
    """Whether the channels agree best with no delay at all, as when they pick up the mains.

    A real source at one distance from them all ties with that. It counts if it has onsets.
    """
    correlations = hearing.correlations
    undelayed = np.abs(correlations.values[:, correlations.values.shape[1] // 2]).sum()
    share = undelayed / np.sqrt(correlations.variances.sum()) / max(hearing.score, 1)
    if not TIE < share < 1 / TIE:
        return bool(share > 1)
    tiles = hearing.spectra.values.reshape(-1, hearing.spectra.encoding.tile_bins)
    return bool(np.mean(np.abs(tiles) ** 2, axis=1).max() < (0.9 * CLEAR_RISE) ** 2)


def is_out_of_step(hearing: SteeredResponse) -> bool:
    """Whether the channels hold one sound, at delays that no place gives."""
    if hearing.fit > CLOSED_FIT / FREE_GAIN:
        return False
    correlations, channels = hearing.correlations, len(hearing.values)
    lags = correlations.values.argmax(axis=1) - correlations.values.shape[1] // 2
    behind = np.zeros((channels, channels), np.float32)  # each column: by one channel's pairs
    behind[correlations.first, correlations.second] = lags
    behind -= behind.T.copy()
    free = correlations.summed((behind - behind.min()) * correlations.lag_m).max()
    # A sharp sound's peaks are narrower than the errors of the microphones' places.
    placed = correlations.widened(SLACK_M).summed(hearing.peaks[0].lengths_m[:, 0]).item()
    placed = max(placed, hearing.score * np.sqrt(correlations.variances.sum()))
    return bool(free > max(CLOSED_FIT * correlations.values.max(axis=1).sum(), FREE_GAIN * placed))
