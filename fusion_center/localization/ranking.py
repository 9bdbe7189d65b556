"""Ranks the likelihood's local maxima by a multinomial logit.

Furniture makes peaks that the likelihood takes for paths, so the true position often comes a close
second. The logit adds what the likelihood leaves out or counts twice.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.localization.fitted import ranking_weights
from fusion_center.localization.gcc import TINY, Correlations
from fusion_center.localization.grid_search import FINE_CELL_M
from fusion_center.localization.path_model import DIFFUSE_M, PRIORS
from fusion_center.localization.position_fit import OUTSIDE_SCORE, Hypotheses, PositionFit
from fusion_center.localization.srp import SteeredResponse
from protocol.arrays import Floats

AMPLE_EVIDENCE = 3.0  # of one channel, in log likelihood: beyond, `even_evidence` grows slowly
MOUTH_M, MOUTH_SPREAD_M = 1.4, 0.6  # above the floor: from a table top to a tall talker


@dataclass(frozen=True, eq=False)
class Ranking:
    """Some hypotheses, the best first. Each feature and `log_odds` is `(hypotheses,)`."""

    hypotheses: Hypotheses
    features: dict[str, Floats]
    log_odds: Floats

    @classmethod
    def of(cls, found: Hypotheses, fit: PositionFit, srp: SteeredResponse) -> Self:
        features = _features(found, fit, srp)
        log_odds = sum(ranking_weights()[name] * values for name, values in features.items())
        log_odds = np.where(found.scores > OUTSIDE_SCORE, log_odds, OUTSIDE_SCORE)
        order = np.argsort(-log_odds, kind="stable")
        features = {name: values[order] for name, values in features.items()}
        return cls(found.take(order), features, log_odds[order])

    @cached_property
    def masses(self) -> Floats:
        """Each hypothesis's share of the posterior."""
        masses = np.exp(self.log_odds - self.log_odds[0])
        return np.asarray(masses / masses.sum())


def _features(found: Hypotheses, fit: PositionFit, srp: SteeredResponse) -> dict[str, Floats]:
    arrivals, gcc = found.arrivals, fit.correlations
    planes = arrivals.planes[:, :, 1:].sum(axis=1) + PRIORS.plane_log_odds
    return {
        "likelihood": found.scores,
        # A second opinion, with no arrivals fitted.
        "srp": srp.at(found.positions.T, FINE_CELL_M, fit.ends) / math.sqrt(len(fit.ends)),
        "z": np.sqrt(arrivals.powers),
        "strength": np.log(arrivals.strengths + TINY),
        "even_evidence": np.arcsinh(arrivals.evidence / AMPLE_EVIDENCE).sum(axis=1),
        "planes": np.logaddexp(0, planes).sum(axis=1),
        "nearest_clearest": _nearest_clearest(found.positions, fit.microphones, gcc),
        "inverted": (arrivals.amplitudes[:, :, 0] < 0).sum(axis=1) * (not gcc.is_narrowband),
        "misfit": found.misfits,
        "unusual_height": _unusual_height(found.positions[:, 2], fit),
    }


def _unusual_height(heights_m: Floats, fit: PositionFit) -> Floats:
    """0 at a mouth's height, and near 1 at the floor or a ceiling, where ghosts are as common.

    It takes a room to know the floor. It does not hold for beeps, as alarms hang on ceilings.
    """
    layout = fit.neighbourhood.layout
    holds = layout.room is not None and layout.height is None and not fit.correlations.is_narrowband
    return np.asarray(holds * -np.expm1(-(((heights_m - MOUTH_M) / MOUTH_SPREAD_M) ** 4)))


def _nearest_clearest(positions: Floats, microphones: Floats, gcc: Correlations) -> Floats:
    """How far the channels with the highest GCC peaks are those nearest to each position."""
    peaks = gcc.channel_peaks
    gains = 1 / np.hypot(np.linalg.norm(positions[:, None] - microphones, axis=2), DIFFUSE_M)
    return np.asarray(gains @ (peaks - peaks.mean()) / (peaks.std() + TINY) / gains.mean(axis=1))
