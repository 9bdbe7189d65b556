"""Fits the weights that rank the hypotheses, and those of the belief in the best one.

python -m sonomesh.studies.confidence_fit CLIPS

The rooms are solved under the stored weights, so run it twice after a change of the features.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import optimize, special

from fusion_center.localization.confidence import HIT_M, Candidate
from fusion_center.localization.fitted import WEIGHTS_FILE
from fusion_center.localization.localizer import SpatialSbl
from fusion_center.localization.position_fit import OUTSIDE_SCORE
from fusion_center.stages import Finding, PowerMap, Spectra
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from sonomesh.offline.pipeline import locate_blocks
from sonomesh.presets import PRESETS
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios import mixed

SEED, RUNS = 2**40, 20_000  # a seed that nobody types
MISS_WEIGHT = 1.2  # a miss counts so many times, as real rooms hold more than the simulator does
# One that points at something else also costs so many times its odds: the sure ones count most.
FAR_M, FAR_WEIGHT, MOST_ODDS = 0.5, 2.0, 200.0
RIDGE = 0.05  # on the squared weights


@dataclass(frozen=True)
class Example:
    """One candidate: its own features and error, then those of each hypothesis of its search."""

    features: dict[str, float]
    posterior: float
    error_m: float
    rivals: dict[str, Floats]
    rival_errors_m: Floats

    @classmethod
    def of(cls, candidate: Candidate, truth: Floats) -> "Example":
        ranking = candidate.search.ranking
        allowed = ranking.log_odds > OUTSIDE_SCORE
        gaps = ranking.hypotheses.positions[allowed, None] - truth
        return cls(
            candidate.features,
            candidate.posterior,
            np.linalg.norm(truth - candidate.position, axis=1).min(),
            {name: values[allowed] for name, values in ranking.features.items()},
            np.linalg.norm(gaps, axis=2).min(axis=1),
        )


def examples(sounds: Path | None, seed: int, _run: int) -> list[Example]:
    """Every candidate that the default solver weighs in one room, its rejected ones too."""
    given, truth = mixed.draw(seed, sounds)
    found: list[Example] = []
    solver = SpatialSbl()

    def recording(spectra: Spectra, layout: Layout) -> Finding:
        for pursuit in () if found else solver.pursuits(spectra, layout):
            found.extend(Example.of(candidate, truth) for candidate in pursuit.weighed)
        return Finding((), PowerMap.empty(layout))

    preset = replace(PRESETS["default"], spatial_solver=recording)
    locate_blocks([given.audio], SAMPLE_RATE, given.layout, preset)
    return found


def fit_ranking(found: Sequence[Example]) -> dict[str, float]:
    """The multinomial logit that gives the hits most mass, in the searches that have one."""
    found = [each for each in found if (each.rival_errors_m <= HIT_M).any()]
    errors_m = np.full((len(found), max(len(each.rival_errors_m) for each in found)), np.nan)
    features = np.zeros((*errors_m.shape, len(found[0].rivals)))
    for row, each in enumerate(found):
        values = np.array([*each.rivals.values()], float).T
        features[row, : len(values)] = values - values[0]
        errors_m[row, : len(values)] = each.rival_errors_m

    def cost(weights: Floats) -> float:
        log_odds = np.where(np.isnan(errors_m), -np.inf, features @ weights)
        hits = special.logsumexp(np.where(errors_m <= HIT_M, log_odds, -np.inf), axis=1)
        return float(RIDGE * weights @ weights + np.sum(special.logsumexp(log_odds, axis=1) - hits))

    weights = optimize.minimize(cost, np.zeros(features.shape[2])).x
    return dict(zip(found[0].rivals, weights.round(2).tolist(), strict=True))


def fit_belief(found: Sequence[Example]) -> dict[str, float]:
    """The weights that make these examples likeliest, by logistic regression on the posterior."""
    features = np.array([[*example.features.values()] for example in found], float)
    posteriors = np.clip([example.posterior for example in found], 1e-4, 1 - 1e-6)
    errors_m = np.array([example.error_m for example in found])
    hits, is_far = errors_m <= HIT_M, errors_m > FAR_M

    def cost(weights: Floats) -> float:
        confidences = posteriors * special.expit(features @ weights) + 1e-9
        likelihoods = np.where(hits, np.log(confidences), MISS_WEIGHT * np.log1p(-confidences))
        odds = confidences[is_far] / (1 + 1 / MOST_ODDS - confidences[is_far])
        penalty = RIDGE * weights[1:] @ weights[1:] + FAR_WEIGHT * odds.sum()
        return float(penalty - likelihoods.sum())

    weights = optimize.minimize(cost, np.zeros(features.shape[1])).x
    return dict(zip(found[0].features, weights.round(2).tolist(), strict=True))


if __name__ == "__main__":
    from sonomesh.studies import confidence_fit  # by its name, so that the workers can import it

    clips = Path(sys.argv[1]).absolute() if sys.argv[1:] else None
    (drawn,) = Plan(SEED).repeat([partial(confidence_fit.examples, clips)], RUNS)
    pooled = [example for room in drawn for example in room]
    fitted = {"ranking": fit_ranking(pooled), "belief": fit_belief(pooled)}
    WEIGHTS_FILE.write_text(json.dumps(fitted, indent=2) + "\n", encoding="utf-8")
