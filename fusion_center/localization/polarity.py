"""Finds the channels that are wired the wrong way round."""

import numpy as np

from fusion_center.localization.grid_search import FINE_CELL_M, best
from fusion_center.localization.srp import SteeredResponse
from protocol.arrays import Floats

CELLS = 40  # of the scan's, tried with every sign
SOUND_FIT = 0.8  # a place that reaches this share of the pairs' peaks has no pair inverted
ROUNDS = 3  # the signs settle in two
CLEAR_GAIN = 1.1  # free signs alone gain a little


def likely_signs(hearing: SteeredResponse) -> Floats:
    """The signs u that raise uᵀRu most at any likely place, R being the pairs' correlations.

    Sound cannot tell u from −u, so most are positive.
    """
    search, correlations, cells = hearing.search, hearing.correlations, hearing.cells
    channels = len(hearing.values)
    if hearing.fit > SOUND_FIT:
        return np.ones(channels, np.float32)
    either = correlations.rectified().widened(FINE_CELL_M).at(cells.positions).sum(axis=0)
    points = search.split(best(cells.points, either, search.share(CELLS)), FINE_CELL_M)
    points = np.vstack([points, [peak.point for peak in hearing.peaks]])
    pairs = correlations.at(correlations.positions(search.direct.lengths_m(points)))[:, 0, 0].T
    matrices = np.zeros((len(points), channels, channels), np.float32)
    matrices[:, correlations.first, correlations.second] = pairs
    matrices += matrices.mT.copy()
    clearest = np.einsum("nij,nij->ni", matrices, matrices).argmax(axis=1)
    signs = matrices[np.arange(len(points)), clearest]
    for _ in range(ROUNDS):
        pull = np.einsum("nij,nj->ni", matrices, signs) + np.abs(pairs).max() * signs
        signs = np.where(pull < 0, np.float32(-1), np.float32(1))
    scores = np.einsum("ni,ni->n", np.einsum("nij,nj->ni", matrices, signs), signs) / 2
    if scores.max() <= CLEAR_GAIN * pairs.sum(axis=1).max():
        return np.ones(channels, np.float32)
    chosen = signs[scores.argmax()]
    return np.asarray(chosen if chosen.sum() >= 0 else -chosen)
