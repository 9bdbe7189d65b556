"""Finds the peaks of steered power: a coarse scan, then ever finer looks at its best cells."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from fusion_center.correlation import Correlations
from fusion_center.paths import Paths
from fusion_center.stages import PowerMap
from protocol.arrays import Floats, Integers

COARSE_CELL_M = 0.2  # wider, and chance peaks in a cell outweigh a faint source's
FINE_CELL_M = 0.05  # about the width of a source's peak
SCAN_LOOKUPS = 5_000_000  # bounds the scan's time and memory: past it the cells grow
CHUNK_LOOKUPS = 100_000  # at a time, so that the work stays in the processor's cache
COARSE_KEEP = 600  # cells that get a closer look; a source too faint to be among them is lost
FINE_KEEP = 200
ECHO_KEEP = 300
ECHO_FINE_KEEP = 16
PEAKS = 4  # the best and its rivals
APART_M = 0.25  # peaks nearer than this are one
CLIMB_STEPS_M = (0.02, 0.01, 0.005)


@dataclass(frozen=True, eq=False)
class Peak:
    """A point, and its steered power when the sound takes these paths."""

    point: Floats
    paths: Paths
    score: float

    @property
    def lengths_m(self) -> Floats:
        return self.paths.lengths_m(self.point[None])

    @property
    def direct_m(self) -> Floats:
        return self.lengths_m[:, :1]


@dataclass(frozen=True, eq=False)
class Cells:
    """What a scan leaves: the coarse map, and the best fine cells with their widened lags."""

    map: PowerMap
    points: Floats
    widened: Correlations


def scores_at(correlations: Correlations, paths: Paths, points: Floats) -> Floats:
    step = max(1, CHUNK_LOOKUPS // (len(correlations.first) * paths.count**2))
    chunks = (points[start : start + step] for start in range(0, len(points), step))
    return np.concatenate([correlations.steered(paths.lengths_m(chunk)) for chunk in chunks])


def best(points: Floats, scores: Floats, count: int) -> Floats:
    return points if len(points) <= count else points[np.argpartition(-scores, count)[:count]]


class Search:
    """Searches a box for one set of microphones; `echoes` adds their images in the walls."""

    def __init__(self, bounds: tuple[Floats, Floats], direct: Paths, echoes: Paths | None) -> None:
        self.direct, self.echoes = direct, echoes
        self._low, self._high = bounds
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
        self._grid_positions: Integers | None = None
        self._children = np.array(list(product(*[(-0.25, 0.25) if f else (0,) for f in free])))
        self._around = np.array(list(product(*[(0, -1, 1) if f else (0,) for f in free])))

    def scan(self, correlations: Correlations) -> Cells:
        """Narrow the box to fine cells, by the direct sound alone: echoes drown in wide cells."""
        if self._grid_positions is None:
            self._grid_positions = correlations.positions(self.direct.lengths_m(self._grid))
        points, cell_m = self._grid, self._cell_m
        scores = correlations.widened(cell_m).at(self._grid_positions).sum(axis=0).ravel()
        power = np.maximum(scores - scores.mean(), 0) ** 2 / correlations.variances.sum()
        x, y, z = self._axes
        power_map = PowerMap(x, y, z, power.reshape(len(x), len(y), len(z)))
        while cell_m > 2.5 * FINE_CELL_M:
            points, cell_m = (
                self.split(best(points, scores, self._share(COARSE_KEEP)), cell_m),
                cell_m / 2,
            )
            positions = correlations.positions(self.direct.lengths_m(points))
            scores = correlations.widened(cell_m).at(positions).sum(axis=0).ravel()
        points = self.split(best(points, scores, self._share(FINE_KEEP)), cell_m)
        return Cells(power_map, points, correlations.widened(FINE_CELL_M))

    def peaks(self, correlations: Correlations, cells: Cells) -> list[Peak]:
        """The best places, the highest first, each with or without echoes as suits it."""
        scores = scores_at(cells.widened, self.direct, cells.points)
        peaks = self.climb(correlations, self.direct, _distinct(cells.points, scores))
        if self.echoes is not None:
            points = best(cells.points, scores, self._share(ECHO_KEEP))
            scores = scores_at(cells.widened, self.echoes, points)
            points = self.split(best(points, scores, ECHO_FINE_KEEP), FINE_CELL_M)
            starts = _distinct(points, scores_at(correlations, self.echoes, points))
            peaks += self.climb(correlations, self.echoes, starts, CLIMB_STEPS_M[1:])
        return sorted(peaks, key=lambda peak: -peak.score)

    def climb(
        self,
        correlations: Correlations,
        paths: Paths,
        points: Floats,
        steps_m: tuple[float, ...] = CLIMB_STEPS_M,
    ) -> list[Peak]:
        for step_m in steps_m:
            trials = np.clip(points[:, None] + step_m * self._around, self._low, self._high)
            scores = scores_at(correlations, paths, trials.reshape(-1, 3)).reshape(len(points), -1)
            points = trials[np.arange(len(points)), scores.argmax(axis=1)]
        return [Peak(p, paths, float(s)) for p, s in zip(points, scores.max(axis=1), strict=True)]

    def _share(self, keep: int) -> int:
        """More microphones cost more for each cell, and leave less doubt about which to keep."""
        return keep * 8 // max(len(self.direct.ends), 8)

    def split(self, cells: Floats, cell_m: float) -> Floats:
        points = (cells[:, None] + cell_m * self._children).reshape(-1, 3)
        return np.asarray(np.clip(points, self._low, self._high))


def _distinct(points: Floats, scores: Floats) -> Floats:
    chosen: list[np.intp] = []
    left = scores.copy()
    while len(chosen) < PEAKS and np.isfinite(left.max()):
        chosen.append(left.argmax())
        offsets = points - points[chosen[-1]]
        left[np.einsum("nd,nd->n", offsets, offsets) < APART_M**2] = -np.inf
    return points[chosen]
