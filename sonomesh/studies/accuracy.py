"""Every standard scene beside SRP-PHAT on raw audio, and what each part adds to a plain method."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from fusion_center.localization.confidence import HIT_M
from protocol.codec.encoding import SAMPLE_RATE
from simulator.offline import Simulation
from sonomesh.offline.pipeline import locate_blocks
from sonomesh.offline.tracking import TrackedRun
from sonomesh.presets import PRESETS, Preset, resolve_preset
from sonomesh.studies.harness.figures import accuracy_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.scoring import Marks, mark_still, mark_tracks, summed
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios.cases import Case, all_cases
from sonomesh.studies.scenarios.faults import Take
from sonomesh.studies.trials import baseline_error_m, stand_ins

RUNS = 10

Outcome = dict[tuple[str, str], tuple[Marks, bool | None]]  # by scene and method; SRP-PHAT's hit


def run(plan: Plan) -> Report:
    names = plan.chosen(all_cases(plan.sounds))
    presets = plan.presets or (PRESETS["default"],)
    (outcomes,) = plan.repeat([partial(_trial, names, presets, plan.sounds)], RUNS)
    rows: list[Row] = []
    for scene, method in outcomes[0]:
        marks, baseline_hits = zip(*(each[scene, method] for each in outcomes), strict=True)
        rows.append({"scene": scene, "method": method, **summed(marks, baseline_hits)})
    return Report(rows, {"accuracy": accuracy_figure(rows)})


def _trial(
    names: Sequence[str], presets: Sequence[Preset], sounds: Path | None, seed: int, _run: int
) -> Outcome:
    """All rows on one seed, so that they can share simulations and differ only as they say."""
    cases = all_cases(sounds)
    simulate = cache(lambda scene: scene(seed, sounds=sounds))
    outcome: Outcome = {}
    for name in names:
        case = cases[name]
        simulation = simulate(case.scene)
        take = Take(simulation.audio, simulation.layout)
        if case.mishap:
            take = case.mishap(take, np.random.default_rng([seed, *name.encode()]))
        hit = None
        if case.baseline:
            hit = baseline_error_m(take.audio, take.layout, simulation.truth) <= HIT_M
        for method, preset in _methods(case, presets).items():
            outcome[name, method] = _mark(case, take, simulation, preset), hit
    return outcome


def _methods(case: Case, presets: Sequence[Preset]) -> Mapping[str, Preset]:
    """A preset with no budget keeps its own rate in every row."""
    methods = {}
    for preset in presets:
        methods[preset.name] = own = resolve_preset(preset, preset.encoding.budget and case.budget)
        if case.stand_ins:
            methods |= {f"{own.name}, {name}": plain for name, plain in stand_ins(own).items()}
    return methods


def _mark(case: Case, take: Take, simulation: Simulation, preset: Preset) -> Marks:
    if case.tracked:
        tracked = TrackedRun(take.layout, preset)
        estimates = list(tracked.estimates([take.audio], SAMPLE_RATE))
        return mark_tracks(estimates, simulation, tracked.result.bytes_per_node_s)
    result = locate_blocks([take.audio], SAMPLE_RATE, take.layout, preset)
    return mark_still(result, take, simulation.truth, case.wanted)
