"""Finds the peaks of steered power: a coarse scan, then ever finer looks at its best cells."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from fusion_center.correlation import Correlations
from fusion_center.paths import Paths
from fusion_center.stages import PowerMap
from protocol.arrays import Floats

COARSE_CELL_M = 0.2
SCAN_LOOKUPS = 8_000_000
CHUNK_LOOKUPS = 100_000  # at a time, so that the work stays in the processor's cache
KEEP = (600, 200, 40)
ECHO_KEEP = (400, 40)
PEAKS = 6
APART_M = 0.25
CLIMB_STEPS_M = (0.02, 0.01, 0.005)
WIDEN = 1.0


@dataclass(frozen=True, eq=False)
class Peaks:
    """Distinct points `(peaks, 3)` and their scores, the highest first."""

    points: Floats
    scores: Floats


def scores_at(correlations: Correlations, paths: Paths, points: Floats) -> Floats:
    lookups = len(points) * len(correlations.first) * paths.ends.shape[1] ** 2
    chunks = np.array_split(points, min(len(points), lookups // CHUNK_LOOKUPS + 1))
    return np.concatenate([correlations.steered(paths.lengths_m(chunk)) for chunk in chunks])


class Search:
    def __init__(self, bounds: tuple[Floats, Floats], direct: Paths, echoes: Paths | None) -> None:
        self._low, self._high = bounds
        self._direct, self._echoes = direct, echoes
        sides = self._high - self._low
        free = sides > 0
        pairs = len(direct.ends) * (len(direct.ends) - 1) // 2
        self._cell_m = COARSE_CELL_M
        while np.prod(sides[free] / self._cell_m) * pairs > SCAN_LOOKUPS:
            self._cell_m *= 2
        counts = np.maximum(np.ceil(sides / self._cell_m - 1e-6), 1).astype(int)
        self._axes = [
            low + (np.arange(count) + 0.5) * side / count
            for low, side, count in zip(self._low, sides, counts, strict=True)
        ]
        self._grid = np.stack(np.meshgrid(*self._axes, indexing="ij"), axis=-1).reshape(-1, 3)
        self._children = np.array(list(product(*[(-0.25, 0.25) if f else (0,) for f in free])))
        self._around = np.array(list(product(*[(0, -1, 1) if f else (0,) for f in free])))

    def __call__(self, correlations: Correlations) -> tuple[list[Peaks], PowerMap]:
        points, cell_m = self._grid, self._cell_m
        scores = scores_at(correlations.widened(WIDEN * cell_m), self._direct, points)
        power = np.maximum(scores - np.median(scores), 0) ** 2
        power_map = PowerMap(*self._axes, power.reshape([len(axis) for axis in self._axes]))
        while cell_m > 0.06:
            keep = KEEP[0] if cell_m > 0.15 else KEEP[1]
            points, cell_m = self._split(_best(points, scores, keep), cell_m), cell_m / 2
            widened = correlations.widened(WIDEN * cell_m)
            scores = scores_at(widened, self._direct, points)
        found = [self._climb(correlations, self._direct, points, scores)]
        if self._echoes is not None:
            points = _best(points, scores, ECHO_KEEP[0])
            scores = scores_at(widened, self._echoes, points)
            points = self._split(_best(points, scores, ECHO_KEEP[1]), cell_m)
            scores = scores_at(correlations, self._echoes, points)
            found.append(self._climb(correlations, self._echoes, points, scores))
        return found, power_map

    def _split(self, cells: Floats, cell_m: float) -> Floats:
        points = (cells[:, None] + cell_m * self._children).reshape(-1, 3)
        return np.clip(points, self._low, self._high)

    def _climb(
        self, correlations: Correlations, paths: Paths, points: Floats, scores: Floats
    ) -> Peaks:
        peaks = _distinct(points, scores).points
        for step_m in CLIMB_STEPS_M:
            trials = np.clip(peaks[:, None] + step_m * self._around, self._low, self._high)
            scores = scores_at(correlations, paths, trials.reshape(-1, 3)).reshape(len(peaks), -1)
            peaks = trials[np.arange(len(peaks)), scores.argmax(axis=1)]
        return _distinct(peaks, scores.max(axis=1))


def _best(points: Floats, scores: Floats, count: int) -> Floats:
    return points if len(points) <= count else points[np.argpartition(-scores, count)[:count]]


def _distinct(points: Floats, scores: Floats) -> Peaks:
    chosen, left = [], scores.copy()
    while len(chosen) < PEAKS and np.isfinite(left.max()):
        chosen.append(left.argmax())
        left[((points - points[chosen[-1]]) ** 2).sum(axis=1) < APART_M**2] = -np.inf
    return Peaks(points[chosen], scores[chosen])
