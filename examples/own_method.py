"""Put your own matrix and solver into the pipeline, and compare them with ours in a study.

python examples/own_method.py --runs 10 --out results/own
"""

import argparse
from dataclasses import replace
from itertools import combinations

import numpy as np
from rich.console import Console

from sonomesh import Finding, Grid, Layout, Source, Spectra, resolve_preset, run_study

GRID_M = 0.1
FREQUENCIES = 100  # the lowest: the peaks of higher ones would fall between the grid's points
LAG_S = 2e-5  # the step of the cross-correlations


def steered_power(spectra: Spectra, layout: Layout) -> Finding:
    """A spatial solver for either preset: SRP-PHAT on the recovered coefficients."""
    grid = Grid.over(layout, GRID_M, values_per_point=len(spectra.channels))
    offsets_m = layout.microphones[spectra.channels, None] - grid.points
    delays = np.rint(np.linalg.norm(offsets_m, axis=2) / layout.speed_of_sound / LAG_S).astype(int)
    longest = delays.max(initial=0)
    lags_s = LAG_S * np.arange(-longest, longest + 1)
    to_lags = np.exp(2j * np.pi * np.outer(lags_s, spectra.frequencies_hz[:FREQUENCIES]))
    phases = np.sign(spectra.values[..., :FREQUENCIES])  # z/|z|, and 0 for what was not sent

    power, most = np.zeros(len(grid.points)), 0.0
    for a, b in combinations(range(len(phases)), 2):
        cross_spectrum = np.sum(phases[a] * phases[b].conj(), axis=0)
        power += (to_lags @ cross_spectrum).real[longest + delays[a] - delays[b]]
        most += np.abs(cross_spectrum).sum()
    if not most:
        return Finding((), grid.map(power))
    x, y, z = grid.points[power.argmax()].tolist()
    fit = float(power.max() / most)  # from 0 to 1, but no calibrated probability
    source = Source((x, y, z), confidence=fit, covariance=GRID_M**2 * np.eye(3))
    return Finding((source,), grid.map(power.clip(min=0)))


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
