"""The experiments of Bai et al., Figures 2 to 4, beside the uncompressed SBL of section II-B."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fusion_center.paper import PaperFrequencySbl
from protocol.errors import InputError
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies import scenes
from sonomesh.studies.baselines.uncompressed import UNCOMPRESSED
from sonomesh.studies.harness.paper_figures import Example, curves_figure, maps_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.runner import Plan
from sonomesh.studies.trials import Attempt, attempt, locate_in, scores

RUNS = 50
AS_PRINTED = replace(
    PRESETS["paper"], name="as printed", frequency_solver=PaperFrequencySbl(output="projection")
)


@dataclass(frozen=True)
class Condition:
    """A point on one sweep. With no `compression`, (F − N)/F, each preset keeps its own."""

    sweep: str
    rt60_s: float = 0.2
    snr_db: float = 60.0
    compression: float | None = None


RT60_SWEEP = [Condition("rt60", rt60_s=rt60_s) for rt60_s in (0.2, 0.4, 0.6, 1.0)]
SNR_SWEEP = [Condition("snr", snr_db=snr_db, compression=0.8) for snr_db in (-10, 0, 25, 30, 35)]
COMPRESSION_SWEEP = [Condition("compression", compression=c) for c in (0.8, 0.9, 0.96, 0.97, 0.98)]
CONDITIONS = RT60_SWEEP + SNR_SWEEP + COMPRESSION_SWEEP
MAPS = {  # the paper's own panels
    "figure2": {f"RT60 {each.rt60_s:g} s": each for each in RT60_SWEEP[:3]},
    "figure3": {f"SNR {each.snr_db:g} dB": each for each in SNR_SWEEP[-3:]},
}


def run(plan: Plan) -> Report:
    if plan.only:
        raise InputError("The paper's figures need every row: leave out --only.")
    presets = (*(plan.presets or (PRESETS["paper"], AS_PRINTED)), UNCOMPRESSED)
    if any(preset.name == UNCOMPRESSED.name for preset in plan.presets):
        raise InputError(f"The study has a preset called {UNCOMPRESSED.name}: rename yours.")
    methods = {each: [_compressed(p, each.compression) for p in presets] for each in CONDITIONS}
    trials = [partial(_trial, each, methods[each], plan.sounds) for each in CONDITIONS]
    outcomes = dict(zip(CONDITIONS, plan.repeat(trials, RUNS), strict=True))
    rows = [
        _row(condition, preset, [attempts[number] for attempts, _ in outcomes[condition]])
        for condition in CONDITIONS
        for number, preset in enumerate(methods[condition])
    ]
    figures = {
        name: maps_figure({title: outcomes[each][0][1] for title, each in panels.items()})
        for name, panels in MAPS.items()
    }
    return Report(rows, figures | {"figure4": curves_figure(rows)})


def _compressed(preset: Preset, compression: float | None) -> Preset:
    """Only a seeded matrix over whole frames can be drawn again with other rows."""
    encoding = preset.encoding
    fixed = preset is UNCOMPRESSED or encoding.scheme.marks_onsets or encoding.matrix is not None
    if compression is None or fixed:
        return preset
    rows = round((1 - compression) * encoding.columns)
    return replace(preset, encoding=encoding.changed(rows=rows))


def _trial(
    condition: Condition, presets: Sequence[Preset], sounds: Path | None, seed: int, run: int
) -> tuple[list[Attempt], list[Example]]:
    """Every preset on the same scene. The first run keeps its maps for the figures."""
    scene = scenes.paper(seed, rt60_s=condition.rt60_s, snr_db=condition.snr_db, sounds=sounds)
    results = [locate_in(scene, preset) for preset in presets]
    examples = [
        Example(preset.name, result, scene.layout, scene.truth)
        for preset, result in zip(presets, results, strict=True)
        if run == 0
    ]
    return [attempt(result, scene) for result in results], examples


def _row(condition: Condition, preset: Preset, attempts: Sequence[Attempt]) -> Row:
    return {
        "sweep": condition.sweep,
        "preset": preset.name,
        "rt60_s": condition.rt60_s,
        "snr_db": condition.snr_db,
        "values_saved": round(1 - preset.encoding.rows / preset.encoding.columns, 3),
        **scores(attempts),
    }
