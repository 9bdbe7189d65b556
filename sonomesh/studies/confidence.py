"""Whether a confidence is a probability; and, as a script, the fit of its weights.

python -m sonomesh.studies.confidence CLIPS
"""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import optimize, special

from fusion_center.localization.confidence import HIT_M, WEIGHTS_FILE
from fusion_center.localization.localizer import SpatialSbl
from fusion_center.stages import Finding, PowerMap, Spectra
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from sonomesh.offline.pipeline import locate_blocks
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies.harness.aggregation import aggregate
from sonomesh.studies.harness.figures import reliability_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.scoring import is_inside
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios import mixed

RUNS = 200
EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.97, 1)
FIT_SEED, FIT_RUNS = 2**40, 4000  # a seed that nobody types
MISS_WEIGHT = 1.5  # a miss counts so many times, as real rooms hold more than the simulator does
FAR_M, FAR_WEIGHT = 0.5, 2.0  # and so many times if it points at something else
RIDGE = 0.05  # on the squared weights


@dataclass(frozen=True)
class Outcome:
    confidence: float
    error_m: float
    inside: bool


@dataclass(frozen=True)
class Example:
    features: dict[str, float]
    posterior: float
    error_m: float


def run(plan: Plan) -> Report:
    preset = plan.presets[0] if plan.presets else PRESETS["default"]
    (rooms,) = plan.repeat([partial(_trial, preset, plan.sounds)], RUNS)
    outcomes = [outcome for room in rooms for outcome in room]
    rows = [
        _row(f"{low:g} to {high:g}", [o for o in outcomes if low < o.confidence <= high])
        for low, high in pairwise(EDGES)
    ]
    return Report([*rows, _row("all", outcomes)], {"reliability": reliability_figure(rows)})


def _trial(preset: Preset, sounds: Path | None, seed: int, _run: int) -> list[Outcome]:
    given, truth = mixed.draw(seed, sounds)
    outcomes = []
    for source in locate_blocks([given.audio], SAMPLE_RATE, given.layout, preset).sources:
        true = min(truth, key=partial(math.dist, source.position))
        error_m = math.dist(source.position, true)
        outcomes.append(Outcome(source.confidence, error_m, is_inside(source, true, 3)))
    return outcomes


def _row(name: str, outcomes: Sequence[Outcome]) -> Row:
    return {
        "confidence": name,
        "positions": len(outcomes),
        "mean_confidence": aggregate(fmean, (each.confidence for each in outcomes)),
        "hit_rate": aggregate(fmean, (each.error_m <= HIT_M for each in outcomes)),
        "worst_m": aggregate(max, (each.error_m for each in outcomes)),
        "inside_rate": aggregate(fmean, (each.inside for each in outcomes)),
    }


def examples(sounds: Path | None, seed: int, _run: int) -> list[Example]:
    """Every candidate that the default solver weighs in one room, its rejected ones too."""
    given, truth = mixed.draw(seed, sounds)
    found: list[Example] = []
    solver = SpatialSbl()

    def recording(spectra: Spectra, layout: Layout) -> Finding:
        for pursuit in () if found else solver.pursuits(spectra, layout):
            for candidate in pursuit.weighed:
                error_m = np.linalg.norm(truth - candidate.position, axis=1).min()
                found.append(Example(candidate.features, candidate.posterior, error_m))
        return Finding((), PowerMap.empty(layout))

    preset = replace(PRESETS["default"], spatial_solver=recording)
    locate_blocks([given.audio], SAMPLE_RATE, given.layout, preset)
    return found


def fit(found: Sequence[Example]) -> dict[str, float]:
    """The weights that make these examples likeliest, by logistic regression on the posterior."""
    features = np.array([[*example.features.values()] for example in found], float)
    posteriors = np.clip([example.posterior for example in found], 1e-4, 1 - 1e-6)
    errors_m = np.array([example.error_m for example in found])
    hits, penalties = errors_m <= HIT_M, np.where(errors_m > FAR_M, FAR_WEIGHT, MISS_WEIGHT)

    def cost(weights: Floats) -> float:
        confidences = posteriors * special.expit(features @ weights) + 1e-9
        likelihoods = np.where(hits, np.log(confidences), penalties * np.log1p(-confidences))
        return float(RIDGE * weights[1:] @ weights[1:] - likelihoods.sum())

    weights = optimize.minimize(cost, np.zeros(features.shape[1])).x
    return dict(zip(found[0].features, weights.round(2).tolist(), strict=True))


if __name__ == "__main__":
    from sonomesh.studies import confidence  # by its name, so that the workers can import it

    clips = Path(sys.argv[1]).absolute() if sys.argv[1:] else None
    (drawn,) = Plan(FIT_SEED).repeat([partial(confidence.examples, clips)], FIT_RUNS)
    fitted = fit([example for room in drawn for example in room])
    WEIGHTS_FILE.write_text(json.dumps(fitted, indent=2) + "\n", encoding="utf-8")
