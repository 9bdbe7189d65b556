"""Hits against bytes on the wire in the office, beside Opus and raw audio with SRP-PHAT."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from protocol.codec.encoding import BLOCK_SAMPLES
from protocol.wire import RAW_BYTES_PER_S
from simulator.offline import Simulation
from sonomesh.presets import PRESETS, Preset, resolve_preset
from sonomesh.studies.baselines.opus import through_opus
from sonomesh.studies.harness.figures import bandwidth_figure
from sonomesh.studies.harness.report import Report
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenes import office
from sonomesh.studies.trials import Attempt, ablations, attempt, baseline_error_m, locate_in, scores

RUNS = 30
BUDGETS = (100, 150, 200, 300, 450, 960, 2400)
OPUS_BITS_PER_S = (6_000, 7_000, 8_000, 10_000, 16_000, 32_000)
TARGET = 0.9  # the hit rate at which the methods' bytes are compared

Method = Callable[[Simulation], Attempt]
Point = tuple[str, int | None]  # a method, and the bytes a second that it was asked to keep to


def run(plan: Plan) -> Report:
    methods = dict(_methods(plan.presets or (PRESETS["default"],)))
    names = plan.select_rows(dict.fromkeys(name for name, _ in methods))
    methods = {point: method for point, method in methods.items() if point[0] in names}
    outcomes = plan.repeat_rows(partial(_trial, methods, plan.sounds), RUNS)
    rows = [{"method": n, "asked": asked, **scores(runs)} for (n, asked), runs in outcomes.items()]
    curves: dict[str, list[Any]] = {name: [] for name in names}
    for (name, _), row in zip(methods, rows, strict=True):
        curves[name].append((row["bytes_per_node_s"], row["hit_rate"]))
    summary = {f"bytes_for_90_percent: {name}": bytes_for(TARGET, curves[name]) for name in names}
    return Report(rows, {"bandwidth": bandwidth_figure(curves, TARGET)}, summary)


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


def _methods(presets: Sequence[Preset]) -> Iterator[tuple[Point, Method]]:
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
    for bits_per_s in OPUS_BITS_PER_S:
        yield ("Opus, SRP-PHAT", bits_per_s // 8), partial(_opus, bits_per_s)
    yield ("raw, SRP-PHAT", None), _raw


def _trial(
    methods: Mapping[Point, Method], sounds: Path | None, seed: int, _run: int
) -> dict[Point, Attempt]:
    scene = office(seed, sounds=sounds)
    return {point: method(scene) for point, method in methods.items()}


def _ours(preset: Preset, scene: Simulation) -> Attempt:
    return attempt(locate_in(scene, preset), scene)


def _opus(bits_per_s: int, scene: Simulation) -> Attempt:
    audio, bytes_per_node_s = through_opus(scene.audio, bits_per_s, BLOCK_SAMPLES)
    return Attempt(baseline_error_m(audio, scene.layout, scene.truth), bytes_per_node_s)


def _raw(scene: Simulation) -> Attempt:
    return Attempt(baseline_error_m(scene.audio, scene.layout, scene.truth), RAW_BYTES_PER_S)
