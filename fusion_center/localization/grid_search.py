"""Finds the peaks of steered power: a coarse scan, then ever finer looks at its best cells."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from fusion_center.localization.gcc import Correlations
from fusion_center.localization.propagation import Paths
from fusion_center.stages import PowerMap
from protocol.arrays import Floats, Integers

COARSE_CELL_M = 0.2  # wider, and chance peaks in a cell outweigh a faint source's
FINE_CELL_M = 0.05  # about the width of a source's peak
SCAN_LOOKUPS = 5_000_000  # bounds the scan's time and memory: past it the cells grow
CHUNK_LOOKUPS = 80_000  # at a time, so that the work stays in the processor's cache
# How many cells of each size get a closer look. A source too faint to be among them is lost.
COARSE_KEEP = 400
FINE_KEEP = 120
ECHO_KEEP = 160
ECHO_FINE_KEEP = 10
DEEP_FACTOR = 6  # more cells, when a first look was not enough
DECISIVE_RATIO = 1.5  # a direct peak this far ahead needs echoes only to sharpen it
PEAKS = 4  # the best and its rivals
APART_M = 0.25  # peaks nearer than this are one
CLIMB_STEPS_M = (0.02, 0.01, 0.005)


@dataclass(frozen=True, eq=False)
class Peak:
    """A point, and its steered power when the sound takes these paths."""

    point: Floats
    paths: Paths
    score: float

    @cached_property
    def lengths_m(self) -> Floats:
        return self.paths.lengths_m(self.point[None])

    def is_near(self, other: "Peak") -> bool:
        return math.dist(self.point, other.point) < APART_M


@dataclass(frozen=True, eq=False)
class Cells:
    """What a scan leaves: the coarse map, and the best fine cells with their scores."""

    map: PowerMap
    points: Floats
    positions: Integers  # of the points' paths in the lags, `(pairs, points)`
    scores: Floats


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
        grid = np.meshgrid(*self._axes, indexing="ij", copy=False)
        self._grid = np.array(grid).reshape(3, -1).T  # each coordinate in a run, as Paths reads it
        self._children = np.array(list(product(*[(-0.25, 0.25) if f else (0,) for f in free])))
        self._around = np.array(list(product(*[(0, -1, 1) if f else (0,) for f in free])))

    def coarse(self, correlations: Correlations, path: Paths) -> Floats:
        """The score of each cell of the whole box, for one path to each microphone."""
        return correlations.widened(self._cell_m).summed(path.lengths_m(self._grid)[:, 0])

    def scan(self, correlations: Correlations, path: Paths, factor: int = 1) -> Cells:
        """Narrow the box to fine cells, by one path alone: many drown in wide cells."""
        points, cell_m, scores = self._grid, self._cell_m, self.coarse(correlations, path)
        power = np.maximum(scores - scores.mean(), 0) ** 2 / correlations.variances.sum()
        x, y, z = self._axes
        power_map = PowerMap(x, y, z, power.reshape(len(x), len(y), len(z)))
        while cell_m > 2.5 * FINE_CELL_M:
            points = self.split(best(points, scores, factor * self.share(COARSE_KEEP)), cell_m)
            cell_m /= 2
            scores = correlations.widened(cell_m).summed(path.lengths_m(points)[:, 0])
        points = self.split(best(points, scores, factor * self.share(FINE_KEEP)), cell_m)
        positions = correlations.positions(path.lengths_m(points))[:, 0, 0]
        scores = correlations.widened(FINE_CELL_M).at(positions).sum(axis=0)
        return Cells(power_map, points, positions, scores)

    def peaks(self, correlations: Correlations, cells: Cells) -> list[Peak]:
        """The best places, the highest first, each with or without echoes as suits it."""
        peaks = self.climb(correlations, self.direct, _distinct(cells.points, cells.scores))
        top, *rivals = sorted(peak.score for peak in peaks)[::-1]
        if self.echoes is not None and top > DECISIVE_RATIO * max(rivals, default=top):
            leader = max(peaks, key=lambda peak: peak.score).point[None]
            peaks += self.climb(correlations, self.echoes, leader, (0.03, *CLIMB_STEPS_M))
        else:
            peaks += self._echo_peaks(correlations, [self._likely(cells)], ECHO_FINE_KEEP)
        return sorted(peaks, key=lambda peak: -peak.score)

    def deep_peaks(self, correlations: Correlations) -> list[Peak]:
        """More places, at several times the cost: faint ones, and talkers who face a wall."""
        cells = self.scan(correlations, self.direct, DEEP_FACTOR)
        peaks = self.climb(correlations, self.direct, _distinct(cells.points, cells.scores))
        points = [self._likely(cells, DEEP_FACTOR)]
        if self.echoes is not None:
            for wall in range(1, self.echoes.count):
                mirror = Paths(self.echoes.ends[:, wall : wall + 1])
                points.append(self._likely(self.scan(correlations, mirror)))
        return peaks + self._echo_peaks(correlations, points, DEEP_FACTOR * ECHO_FINE_KEEP)

    def climb(
        self,
        correlations: Correlations,
        paths: Paths,
        points: Floats,
        steps_m: tuple[float, ...] = CLIMB_STEPS_M,
    ) -> list[Peak]:
        for step_m in steps_m:
            trials = self._inside(points[:, None] + step_m * self._around)
            scores = scores_at(correlations, paths, trials.reshape(-1, 3)).reshape(len(points), -1)
            points = trials[np.arange(len(points)), scores.argmax(axis=1)]
        return [Peak(p, paths, float(s)) for p, s in zip(points, scores.max(axis=1), strict=True)]

    def share(self, keep: int) -> int:
        """More microphones cost more for each cell, and leave less doubt about which to keep."""
        return keep * 8 // max(len(self.direct.ends), 8)

    def split(self, cells: Floats, cell_m: float) -> Floats:
        return self._inside((cells[:, None] + cell_m * self._children).reshape(-1, 3))

    def _inside(self, points: Floats) -> Floats:
        return np.asarray(np.minimum(np.maximum(points, self._low), self._high))

    def _likely(self, cells: Cells, factor: int = 1) -> Floats:
        return best(cells.points, cells.scores, factor * self.share(ECHO_KEEP))

    def _echo_peaks(self, correlations: Correlations, cells: list[Floats], keep: int) -> list[Peak]:
        if self.echoes is None:
            return []
        points = np.vstack(cells)
        scores = scores_at(correlations.widened(FINE_CELL_M), self.echoes, points)
        points = self.split(best(points, scores, keep), FINE_CELL_M)
        starts = _distinct(points, scores_at(correlations, self.echoes, points))
        return self.climb(correlations, self.echoes, starts, CLIMB_STEPS_M[1:])


def _distinct(points: Floats, scores: Floats) -> Floats:
    chosen: list[np.intp] = []
    left = scores.copy()
    while len(chosen) < PEAKS and np.isfinite(left.max()):
        chosen.append(left.argmax())
        offsets = points - points[chosen[-1]]
        left[np.einsum("nd,nd->n", offsets, offsets) < APART_M**2] = -np.inf
    return points[chosen]
