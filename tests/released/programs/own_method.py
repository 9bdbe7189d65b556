"""Put your own matrix and solver into the pipeline, and compare them with ours in a study.

python examples/own_method.py --runs 10 --out results/own
"""

import argparse
from dataclasses import replace

import numpy as np
from rich.console import Console

from fusion_center.paper_grid import Grid
from fusion_center.stages import Finding, Source, Spectra
from protocol.layout import Layout
from sonomesh.presets import resolve_preset
from sonomesh.studies.runner import run_study


def steered_power(spectra: Spectra, layout: Layout) -> Finding:
    """A spatial solver: the grid point whose delays best line up the recovered phases."""
    grid = Grid.over(layout, 0.2, spectra.values.size)
    phases = np.exp(1j * np.angle(spectra.values[:, 0]))
    beams = np.einsum("fmp,mf->fp", grid.steering(layout, spectra).conj(), phases)
    power = np.mean(np.abs(beams / len(phases)) ** 2, axis=0)
    x, y, z = grid.points[power.argmax()]
    source = Source((x, y, z), confidence=float(power.max()), covariance=0.1**2 * np.eye(3))
    return Finding((source,), grid.map(power))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--out", default="results/own")
    arguments = parser.parse_args()

    paper = resolve_preset("paper")
    signs = np.random.default_rng(1).choice([-1.0, 1.0], (41, 1024))  # a node need only add
    own = replace(
        paper,
        name="signs and steered power",
        encoding=paper.encoding.changed(matrix=signs),
        spatial_solver=steered_power,
    )
    report = run_study("paper", presets=[paper, own], runs=arguments.runs, out=arguments.out)
    Console().print(report.table())


if __name__ == "__main__":  # the study's worker processes import this file
    main()
