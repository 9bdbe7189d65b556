"""Fits the weights that rank the hypotheses, and the model of whether the best one is a hit.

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
from autograd.numpy import exp, logaddexp, maximum
from scipy import optimize, special

from fusion_center.localization.confidence import HIT_M, Candidate
from fusion_center.localization.fitted import HIT_MODEL_FILE, RANKING_FILE
from fusion_center.localization.localizer import SpatialSbl
from fusion_center.localization.position_fit import OUTSIDE_SCORE
from fusion_center.localization.rivals import FAR_M
from fusion_center.localization.set_network import SetNetwork
from fusion_center.stages import Finding, PowerMap, Spectra
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from sonomesh.offline.pipeline import locate_blocks
from sonomesh.presets import PRESETS
from sonomesh.studies.harness.network_fit import Case, as_json, fit_network
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios import mixed

SEED, RUNS = 2**40, 50_000  # a seed that nobody types
MISS_WEIGHT = 1.2  # a miss counts so many times, as real rooms hold more than the simulator does
# One that points at something else also costs so many times its odds beyond the free ones. So the
# sure ones count most, and the unsure ones no more than any miss.
FAR_WEIGHT, FREE_ODDS, MOST_ODDS = 2.0, 2.0, 200.0
RIDGE = 0.05  # on the ranking's squared weights


@dataclass(frozen=True)
class Example:
    """One candidate: its own features and error, then those of each hypothesis of its search."""

    case: Case
    rivals: dict[str, Floats]
    rival_errors_m: Floats

    @classmethod
    def of(cls, candidate: Candidate, truth: Floats) -> "Example":
        ranking = candidate.search.ranking
        allowed = ranking.log_odds > OUTSIDE_SCORE
        gaps = ranking.hypotheses.positions[allowed, None] - truth
        error_m = np.linalg.norm(truth - candidate.position, axis=1).min()
        return cls(
            Case(candidate.by_channel, candidate.features, error_m),
            {name: values[allowed] for name, values in ranking.features.items()},
            np.linalg.norm(gaps, axis=2).min(axis=1),
        )


def examples(sounds: Path | None, seed: int, _run: int) -> list[Example]:
    """Every candidate that the default solver weighs in one room, its rejected ones too.

    The room is solved as given and with its walls unknown, where positions err in other ways.
    """
    given, truth = mixed.draw(seed, sounds)
    found: list[Example] = []
    solver = SpatialSbl()

    def recording(spectra: Spectra, layout: Layout) -> Finding:
        layouts = [layout, replace(layout, room=None)] if layout.room else [layout]
        for each in () if found else layouts:
            for pursuit in solver.pursuits(spectra, each):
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


def fit_hit_model(found: Sequence[Example]) -> SetNetwork:
    return fit_network([example.case for example in found], _cost)


def _cost(log_odds: Floats, errors_m: Floats) -> Floats:
    """The negative log likelihood of a hit or a miss, and the price of a gross error."""
    if_hit, if_missed = logaddexp(0, -log_odds), logaddexp(0, log_odds)
    confidences = exp(-if_hit)
    odds = maximum(confidences / (1 + 1 / MOST_ODDS - confidences) - FREE_ODDS, 0)
    missed = MISS_WEIGHT * if_missed + FAR_WEIGHT * odds * (errors_m > FAR_M)
    costs: Floats = if_hit * (errors_m <= HIT_M) + missed * (errors_m > HIT_M)
    return costs


if __name__ == "__main__":
    from sonomesh.studies import confidence_fit  # by its name, so that the workers can import it

    clips = Path(sys.argv[1]).absolute() if sys.argv[1:] else None
    (drawn,) = Plan(SEED).repeat([partial(confidence_fit.examples, clips)], RUNS)
    pooled = [example for room in drawn for example in room]
    RANKING_FILE.write_text(json.dumps(fit_ranking(pooled), indent=2) + "\n", encoding="utf-8")
    HIT_MODEL_FILE.write_text(as_json(fit_hit_model(pooled)), encoding="utf-8")
