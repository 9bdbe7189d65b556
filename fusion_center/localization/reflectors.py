"""Tells a reflector from a source: it repeats another's sound, late by the way between the two."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from fusion_center.localization.arrivals import responses
from fusion_center.localization.gcc import TINY
from fusion_center.localization.position_fit import Hypotheses, PositionFit
from fusion_center.localization.search import Search

SLACK_LAGS = 28  # to each side of the expected delay: 0.2 m, as both positions are a little off
SURROUND_LAGS = 400  # the same, over which the spread of chance is taken
LEAST_APART_M = 0.7  # nearer, each of two voices leaves its own peaks within that slack
RELAYED_Z = 4.5  # two voices reach this by chance in about one room of 200


def reflectors(whole: Search, found: Sequence[Search]) -> list[Search]:
    """Those of the sources `found` in the `whole` sound that only relay another of them."""
    z = np.zeros((len(found), len(found)))
    for source, via in permutations(range(len(found)), 2):
        pair = found[source].best, found[via].best
        if math.dist(*(each.positions[0] for each in pair)) > LEAST_APART_M:
            z[source, via] = _relay_z(whole.fit, *pair)
    is_relayed = z > np.maximum(z.T, RELAYED_Z)
    return [each for via, each in enumerate(found) if is_relayed[:, via].any()]


def _relay_z(whole: PositionFit, source: Hypotheses, reflector: Hypotheses) -> float:
    """The z-score of the path from the source by way of the reflector, over all the channels."""
    origin, via = source.positions[0], reflector.positions[0]
    direct_m, onward_m = np.linalg.norm(whole.microphones - [[origin], [via]], axis=2)
    detours = (math.dist(origin, via) + onward_m - direct_m) / whole.correlations.lag_m
    lags = whole.paths(source.values, 1).lags[..., 0] + detours
    amplitudes = reflector.arrivals.amplitudes[0, :, 0]
    late = reflector.arrivals.lags[..., 0] - whole.paths(reflector.values, 1).lags[..., 0]
    starts = np.rint(lags + late * (amplitudes != 0)).astype(np.intp) - SURROUND_LAGS
    rows, size = np.arange(len(amplitudes)), 2 * SURROUND_LAGS
    [z], _ = responses(whole.pairs, source.arrivals, rows, starts, size, SURROUND_LAGS, True)
    summed = amplitudes @ z
    peak = np.abs(summed[SURROUND_LAGS - SLACK_LAGS : SURROUND_LAGS + SLACK_LAGS]).max()
    return float(peak / (np.sqrt(np.mean(summed**2)) + TINY))
