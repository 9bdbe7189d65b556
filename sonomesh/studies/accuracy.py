"""Every standard scene beside two kinds of SRP-PHAT on raw audio, with ablations of each stage."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from fusion_center.localization.confidence import HIT_M
from protocol.codec.encoding import SAMPLE_RATE
from simulator.offline import Simulation
from sonomesh.offline.pipeline import OfflineRun, locate_blocks
from sonomesh.presets import PRESETS, Preset, resolve_preset
from sonomesh.studies.baselines.onset_srp import onset_srp
from sonomesh.studies.baselines.srp_phat import srp_phat
from sonomesh.studies.harness.aggregation import aggregate
from sonomesh.studies.harness.figures import accuracy_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.scoring import Score, score_still, score_tracks
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios.cases import Case, all_cases
from sonomesh.studies.scenarios.faults import TrialInput
from sonomesh.studies.trials import ablations, baseline_error_m

RUNS = 10


class Outcome(NamedTuple):
    score: Score
    bytes_per_node_s: float
    onset_srp_hit: bool | None = None
    plain_srp_hit: bool | None = None


def run(plan: Plan) -> Report:
    names = plan.select_rows(all_cases(plan.sounds))
    presets = plan.presets or (PRESETS["default"],)
    outcomes = plan.repeat_rows(partial(_trial, names, presets, plan.sounds), RUNS)
    rows = [_row(scene, method, runs) for (scene, method), runs in outcomes.items()]
    return Report(rows, {"accuracy": accuracy_figure(rows)})


def _trial(
    names: Sequence[str], presets: Sequence[Preset], sounds: Path | None, seed: int, _run: int
) -> dict[tuple[str, str], Outcome]:
    """All rows on one seed, so that they can share simulations and differ only as they say."""
    cases = all_cases(sounds)
    simulate = cache(lambda scene: scene(seed, sounds=sounds))
    outcomes = {}
    for name in names:
        case = cases[name]
        simulation = simulate(case.scene)
        given = TrialInput(simulation.audio, simulation.layout)
        if case.perturbation:
            given = case.perturbation(given, np.random.default_rng([seed, *name.encode()]))
        error_m = partial(baseline_error_m, given.audio, given.layout, simulation.truth)
        baselines = (onset_srp, srp_phat) if case.baseline else ()
        hits = [error_m(baseline, case.across) <= HIT_M for baseline in baselines]
        for method, preset in _methods(case, presets).items():
            outcomes[name, method] = Outcome(*_solve(case, given, simulation, preset), *hits)
    return outcomes


def _methods(case: Case, presets: Sequence[Preset]) -> Mapping[str, Preset]:
    """A preset with no budget keeps its own rate in every row."""
    methods = {}
    for preset in presets:
        methods[preset.name] = own = resolve_preset(preset, preset.encoding.budget and case.budget)
        if case.ablations:
            methods |= {f"{own.name}, {name}": plain for name, plain in ablations(own).items()}
    return methods


def _solve(
    case: Case, given: TrialInput, simulation: Simulation, preset: Preset
) -> tuple[Score, float]:
    """The score, and the bytes that a node sent each second."""
    if case.tracked:
        tracked = OfflineRun(given.layout, preset)
        estimates = list(tracked.estimates([given.audio], SAMPLE_RATE))
        return score_tracks(simulation, estimates), tracked.result.bytes_per_node_s
    result = locate_blocks([given.audio], SAMPLE_RATE, given.layout, preset)
    score = score_still(result, given, simulation.truth, case.wanted, case.across)
    return score, result.bytes_per_node_s


def _row(scene: str, method: str, runs: Sequence[Outcome]) -> Row:
    scores = [run.score for run in runs]
    sure_errors_m = [error_m for score in scores for error_m in score.sure_errors_m]
    sure_hits = sum(error_m <= HIT_M for error_m in sure_errors_m)
    hits = sum(score.hits for score in scores)
    return {
        "scene": scene,
        "method": method,
        "runs": len(runs),
        "hit_rate": aggregate(fmean, (score.hit for score in scores)),
        "found_rate": aggregate(fmean, (found for score in scores for found in score.found)),
        "room_rate": aggregate(fmean, (right for score in scores for right in score.right_room)),
        "median_m": aggregate(median, (m for score in scores for m in score.errors_m)),
        "srp_hit_rate": aggregate(fmean, (run.onset_srp_hit for run in runs)),
        "plain_srp_hit_rate": aggregate(fmean, (run.plain_srp_hit for run in runs)),
        "extra_rate": aggregate(fmean, (score.extra for score in scores)),
        "sure": len(sure_errors_m),
        "sure_hits": sure_hits,
        "worst_sure_m": aggregate(max, sure_errors_m),
        "hits_sure_rate": round(sure_hits / hits, 4) if hits else None,
        "named_rate": aggregate(fmean, (score.named for score in scores)),
        "blamed_rate": aggregate(fmean, (score.blamed for score in scores)),
        "inside_rate": aggregate(fmean, (inside for score in scores for inside in score.inside)),
        "bytes_per_node_s": round(fmean(run.bytes_per_node_s for run in runs)),
    }
