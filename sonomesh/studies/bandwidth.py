"""Hits against bytes on the wire, beside Opus and raw audio with SRP-PHAT."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import BLOCK_SAMPLES
from protocol.wire import RAW_BYTES_PER_S
from simulator.offline import Simulation
from sonomesh.presets import PRESETS, Preset, resolve_preset
from sonomesh.studies.baselines.onset_srp import onset_srp
from sonomesh.studies.baselines.opus import through_opus
from sonomesh.studies.baselines.srp_phat import srp_phat
from sonomesh.studies.harness.figures import bandwidth_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenes import furnished, office
from sonomesh.studies.trials import (
    Attempt,
    Baseline,
    ablations,
    attempt,
    baseline_error_m,
    locate_in,
    scores,
)

RUNS = 30
BUDGETS = (100, 150, 200, 300, 450, 960, 2400)
OPUS_BITS_PER_S = (6_000, 7_000, 8_000, 10_000, 16_000, 32_000)
TARGET = 0.9  # the hit rate at which the methods' bytes are compared

# By the start of their rows' names, with the name of their figure.
SCENES: dict[str, tuple[Callable[..., Simulation], str]] = {
    "furnished: ": (furnished, "bandwidth_furnished"),
    "": (office, "bandwidth"),
}
BASELINES = {"SRP-PHAT": onset_srp, "plain SRP-PHAT": srp_phat}

Method = Callable[[Simulation], Attempt]
Point = tuple[str, str, int | None]  # a key of `SCENES`, a method, and the B/s that it was asked


def run(plan: Plan) -> Report:
    each = list(_methods(plan.presets or (PRESETS["default"],)))
    methods = {(scene, *point): method for scene in SCENES for point, method in each}
    names = plan.select_rows(dict.fromkeys(scene + name for scene, name, _ in methods))
    methods = {point: method for point, method in methods.items() if "".join(point[:2]) in names}
    rows: list[Row] = []
    curves: dict[str, dict[str, list[Any]]] = {}
    outcomes = plan.repeat_rows(partial(_trial, methods, plan.sounds), RUNS)
    for (scene, name, asked), runs in outcomes.items():
        rows.append({"method": scene + name, "asked": asked, **scores(runs)})
        curve = curves.setdefault(SCENES[scene][1], {}).setdefault(scene + name, [])
        curve.append((rows[-1]["bytes_per_node_s"], rows[-1]["hit_rate"]))
    summary = {
        f"bytes_for_90_percent: {name}": bytes_for(TARGET, curve)
        for figure in curves.values()
        for name, curve in figure.items()
    }
    figures = {stem: bandwidth_figure(figure, TARGET) for stem, figure in curves.items()}
    return Report(rows, figures, summary)


def bytes_for(target: float, curve: Sequence[Sequence[float]]) -> int | None:
    """Where a curve of (bytes, hit rate) first reaches the target, by linear interpolation.

    >>> bytes_for(0.9, [(100, 0.5), (200, 0.8), (300, 1.0)]), bytes_for(0.9, [(100, 0.5)])
    (250, None)
    """
    if curve[0][1] >= target:
        return round(curve[0][0])
    for (few, low), (many, high) in pairwise(curve):
        if high >= target:
            return round(np.interp(target, (low, high), (few, many)).item())
    return None


def _methods(presets: Sequence[Preset]) -> Iterator[tuple[tuple[str, int | None], Method]]:
    for preset in presets:
        variants = {preset.name: preset}
        if plain := ablations(preset):
            identity = preset.encoding.changed(matrix=np.eye(preset.encoding.columns))
            variants[f"{preset.name}, no echoes"] = plain["no echoes"]
            variants[f"{preset.name}, unprojected"] = replace(preset, encoding=identity)
        for name, variant in variants.items():
            if variant.encoding.budget is None:  # it has one rate
                yield (name, None), partial(_ours, variant)
                continue
            for budget in BUDGETS:
                yield (name, budget), partial(_ours, resolve_preset(variant, budget))
    for name, baseline in BASELINES.items():
        for bits_per_s in OPUS_BITS_PER_S:
            yield (f"Opus, {name}", bits_per_s // 8), partial(_opus, baseline, bits_per_s)
        yield (f"raw, {name}", None), partial(_raw, baseline)


def _trial(
    methods: Mapping[Point, Method], sounds: Path | None, seed: int, _run: int
) -> dict[Point, Attempt]:
    simulate = cache(lambda scene: SCENES[scene][0](seed, sounds=sounds))
    return {point: method(simulate(point[0])) for point, method in methods.items()}


def _ours(preset: Preset, scene: Simulation) -> Attempt:
    return attempt(locate_in(scene, preset), scene)


def _opus(baseline: Baseline, bits_per_s: int, scene: Simulation) -> Attempt:
    audio, bytes_per_node_s = _through_opus(scene, bits_per_s)
    return Attempt(baseline_error_m(audio, scene.layout, scene.truth, baseline), bytes_per_node_s)


@lru_cache(maxsize=len(OPUS_BITS_PER_S))  # the costly part, and the same for both baselines
def _through_opus(scene: Simulation, bits_per_s: int) -> tuple[Floats, float]:
    return through_opus(scene.audio, bits_per_s, BLOCK_SAMPLES)


def _raw(baseline: Baseline, scene: Simulation) -> Attempt:
    error_m = baseline_error_m(scene.audio, scene.layout, scene.truth, baseline)
    return Attempt(error_m, RAW_BYTES_PER_S)
