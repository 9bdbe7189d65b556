"""sonomesh and OpenSoundscape's localiser on the same real recordings: hits, CPU and bytes.

docs/results.md says how to get the data and the second environment.
"""

import argparse
import csv
import json
import math
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from sonomesh.field_run import FieldRun
from sonomesh.files.deployment import open_deployment
from sonomesh.files.detections import read_detections
from sonomesh.files.recorder_table import read_recorders
from sonomesh.presets import resolve_preset

Point = tuple[float, float]
FITS = {"algorithm": ["least_squares", "soundfinder", "gillette"], "dimensions": [2, 3]}
# What `--tune` tries. Its best is chosen on the recordings that are then scored.
GRIDS = {
    "gunshots": {
        "references": ["first", "each"],
        "max_delay_s": [2.0],
        "pad_s": [0],
        "longest_s": [2.5, 6],
        "band_hz": [None, [150, 3000], [100, 1000]],
        "cc_filter": ["phat", "cc_norm"],
        **FITS,
        "kept": [0, 4],
    },
    "birds": {
        "references": ["first", "each"],
        "max_delay_s": [0.25],
        "pad_s": [0, 0.15],
        "longest_s": [6],
        "band_hz": [None],
        "cc_filter": ["phat", "cc_norm"],
        **FITS,
        "kept": [0],
    },
}
BEST = {
    "gunshots": GRIDS["gunshots"]
    | {"longest_s": [2.5], "band_hz": [[100, 1000]], "cc_filter": ["phat"]}
    | {"algorithm": ["soundfinder"], "dimensions": [2], "kept": [4]},
    "birds": GRIDS["birds"]
    | {"cc_filter": ["phat"], "algorithm": ["least_squares"], "dimensions": [3]},
}
HIT_M = {"gunshots": 15.0, "birds": 2.0}


class Case(NamedTuple):
    """A folder of recordings, with the answer for each detection or for its surest event."""

    folder: Path
    mics: Path
    temperature_c: float
    answers: dict[str, Point]
    detections: Path | None = None

    def open(self) -> tuple[Any, Any, Any]:
        table = read_recorders(self.mics)
        deployment = open_deployment([self.folder], table)
        layout = table.layout(deployment.names, outdoors=True, temperature_c=self.temperature_c)
        rows = self.detections and read_detections(self.detections, deployment, table.starts)
        return deployment, layout, rows


def gunshots(data: Path) -> Iterator[Case]:
    for row in _rows(data / "gunshots" / "truth.csv"):
        folder, answer = data / "gunshots" / row["test"], (float(row["x"]), float(row["y"]))
        yield Case(folder, folder / "mics.csv", float(row["temperature_c"]), {row["test"]: answer})


def birds(data: Path) -> Iterator[Case]:
    folder, stem = data / "birds_locar", "Vignette_Detections_20200617_090000"
    answers = {
        f"{row['Species']} at {row['From']} s": (float(row["Easting"]), float(row["Northing"]))
        for row in _rows(folder / f"{stem}_Localized.csv")
    }
    yield Case(folder, folder / "Vignette_Coordinates.csv", 15, answers, folder / f"{stem}.csv")


def run_sonomesh(cases: list[Case], budget: int) -> tuple[list[Point | None], float, float]:
    """The positions, the seconds of CPU from the files on, and the bytes a second of a node."""
    began, positions, rates = time.process_time(), [], []
    for case in cases:
        deployment, layout, rows = case.open()
        run = FieldRun(deployment, layout, resolve_preset("default", budget), detections=rows)
        records = list(run.records())
        if not rows:
            records = [max(records, key=lambda record: record["confidence"], default={})]
        positions += [(r["x"], r["y"]) if "x" in r else None for r in records]
        rates.append(run.summary()["bytes_per_node_s"])
    return positions, time.process_time() - began, fmean(rates)


def jobs_of(case: Case) -> Iterator[dict[str, Any]]:
    """OpenSoundscape needs detections. A shot's is its file, and the loudest recorder is first."""
    deployment, layout, rows = case.open()
    takes = {name: take for take in deployment.takes for name in take.channels}
    own = [takes[name] for name in layout.names]
    length_s = min(take.end_s for take in own)
    peaks = [max(np.abs(block).max() for block in take.file.blocks()) for take in own]
    spans = [(r.span.start_s, r.span.end_s, r.span.band_hz, r.span.channels) for r in rows or ()]
    for start_s, end_s, band_hz, channels in spans or [
        (0, length_s, None, np.argsort(peaks)[::-1])
    ]:
        origin = layout.microphones.mean(axis=0)
        yield {
            "files": [str(own[channel].file.path) for channel in channels],
            "starts_s": [own[channel].start_s for channel in channels],
            "positions": (layout.microphones[[*channels]] - origin).tolist(),
            "origin": origin[:2].tolist(),
            "speed_m_s": layout.speed_of_sound,
            "start_s": start_s,
            "end_s": end_s,
            "length_s": length_s,
            "band_hz": band_hz,
        }


def run_opensoundscape(python: str, cases: list[Case], grid: dict[str, Any]) -> list[Any]:
    jobs = [job for case in cases for job in jobs_of(case)]
    run = subprocess.run(
        [python, str(Path(__file__).with_name("opensoundscape_side.py"))],
        input=json.dumps({"jobs": jobs, "grid": grid}),
        stdout=subprocess.PIPE,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        text=True,
        check=True,
    )
    trials = json.loads(run.stdout.splitlines()[-1])
    for trial in trials:
        pairs = zip(trial["positions"], jobs, strict=True)
        trial["positions"] = [found and tuple(np.add(found, job["origin"])) for found, job in pairs]
    return trials


def compare(name: str, cases: list[Case], python: str, *, tune: bool) -> None:
    answers = {label: point for case in cases for label, point in case.answers.items()}

    def errors_m(positions: list[Point | None]) -> dict[str, float]:
        pairs = zip(answers.items(), positions, strict=True)
        return {label: math.dist(a, b) if b else math.inf for (label, a), b in pairs}

    def hits(positions: list[Point | None]) -> int:
        return sum(error_m <= HIT_M[name] for error_m in errors_m(positions).values())

    def report(method: str, positions: list[Point | None], cpu_s: float, rate: float) -> None:
        errors = errors_m(positions)
        missed = [f"{label} ({m:.1f} m)" for label, m in errors.items() if m > HIT_M[name]]
        print(
            f"{name}, {method}: {hits(positions)} of {len(answers)} within {HIT_M[name]:g} m, "
            f"median {median(errors.values()):.1f} m, {cpu_s:.2f} s of CPU, {rate:,.0f} B/s a node"
            f"\n  missed: {', '.join(missed) or 'none'}",
            flush=True,
        )

    run_sonomesh(cases[:1], 960)  # so that imports and compiling are not counted
    for budget in (960, 120):
        report(f"sonomesh on {budget} B/s", *run_sonomesh(cases, budget))
    takes = [take for case in cases for take in case.open()[0].takes]
    rate = fmean(t.file.path.stat().st_size / (t.end_s - t.start_s) for t in takes)
    trials = run_opensoundscape(python, cases, (GRIDS if tune else BEST)[name])
    for references in ("first", "each"):
        own = [trial for trial in trials if trial["settings"]["references"] == references]
        best = max(own, key=lambda trial: (hits(trial["positions"]), -trial["cpu_s"]))
        report(f"OpenSoundscape {best['settings']}", best["positions"], best["cpu_s"], rate)


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of gunshots/ and birds_locar/")
    parser.add_argument("python", help="the Python of OpenSoundscape's environment")
    parser.add_argument("--tune", action="store_true", help="search its settings again")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for read in (birds, gunshots):
            compare(read.__name__, [*read(arguments.data)], arguments.python, tune=arguments.tune)
