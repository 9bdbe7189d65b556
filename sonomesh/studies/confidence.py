"""Whether a confidence is a probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from fusion_center.localization.confidence import HIT_M
from protocol.codec.encoding import SAMPLE_RATE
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


@dataclass(frozen=True)
class Outcome:
    confidence: float
    error_m: float
    inside: bool


def run(plan: Plan) -> Report:
    plan.select_rows(["all"])  # there is nothing to choose, so any other pattern is refused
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
