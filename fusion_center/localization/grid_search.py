"""Finds where to start the fits: a coarse scan of the SRP, whose best cells are halved in turn."""

from functools import lru_cache
from itertools import product

import numpy as np
import shapely

from fusion_center.localization.compiled import kernel
from fusion_center.localization.srp import SteeredResponse
from fusion_center.stages import PowerMap
from protocol.arrays import Floats, Integers
from protocol.room import Region

COARSE_CELL_M = 0.2  # wider, and chance peaks in a cell outweigh a faint source's
FINE_CELL_M = 0.05  # about the width of a source's peak
SCAN_LOOKUPS = 5_000_000  # bounds the scan's time and memory: past it the cells grow
# For each start. A source that is too faint to be among these cells is lost.
ECHO_CELLS_PER_START = 36.0  # are scored with their echoes
CELLS_PER_START = 6.0  # of those are halved, and ever fewer after that
DIRECT_SHARE = 0.25  # of the starts
START_GAP_M = 0.1  # a fit finds its way from half as far


class Grid:
    """Cells that cover a region. `points` are their centres, `(3, cells)`."""

    def __init__(self, region: Region, pairs: int) -> None:
        low, high = region.bounds
        sides = high - low
        self.cell_m = COARSE_CELL_M
        while np.prod(sides[sides > 0] / self.cell_m) * pairs > SCAN_LOOKUPS:
            self.cell_m *= 2
        counts = np.maximum(np.ceil(sides / self.cell_m - 1e-6), 1).astype(int)
        self._axes = [
            start + (np.arange(count) + 0.5) * side / count
            for start, side, count in zip(low, sides, counts, strict=True)
        ]
        x, y, z = np.meshgrid(*self._axes, indexing="ij", copy=False)
        floor = region.floor.buffer(self.cell_m / 2, join_style="mitre")
        self._inside = shapely.contains_xy(floor, x[..., 0], y[..., 0])
        self.points = np.array([each[self._inside].ravel() for each in (x, y, z)], np.float32)
        self._children = np.array([*product(*[(-0.25, 0.25) if s else (0,) for s in sides])]).T

    def map(self, power: Floats) -> PowerMap:
        """From the SRP of each of the points."""
        x, y, z = self._axes
        dense = np.zeros((len(x), len(y), len(z)))
        dense[self._inside] = np.maximum(power - power.mean(), 0).reshape(-1, len(z)) ** 2
        return PowerMap(x, y, z, dense)

    def starts(self, srp: SteeredResponse, ends: Floats, power: Floats, count: int) -> Floats:
        """The best fine cells `(starts, 3)`, from the direct paths' SRP at each of the points.

        Some are chosen by the direct paths alone, as the walls may not be where they were stated.
        """
        if ends.shape[1] == 1:
            return self._refined(srp, ends, self.points, power, count)
        direct = round(DIRECT_SHARE * count)
        points = _best(self.points, power, ECHO_CELLS_PER_START * count)
        echoing = self._refined(
            srp, ends, points, srp.at(points, self.cell_m, ends), count - direct
        )
        return np.vstack([echoing, self._refined(srp, ends[:, :1], self.points, power, direct)])

    def _refined(
        self, srp: SteeredResponse, ends: Floats, points: Floats, power: Floats, count: int
    ) -> Floats:
        cell_m, kept = self.cell_m, CELLS_PER_START * count
        while cell_m > 1.5 * FINE_CELL_M:
            points = _best(points, power, kept)
            points = (points[..., None] + cell_m * self._children[:, None]).reshape(3, -1)
            cell_m, kept = cell_m / 2, max(kept / 2, count)
            power = srp.at(points, cell_m, ends)
        return np.asarray(points.T[distinct(points.T, power, START_GAP_M, count)])


def _best(points: Floats, power: Floats, count: float) -> Floats:
    return points[:, np.argpartition(-power, min(int(count), len(power) - 1))[: int(count)]]


grid_over = lru_cache(maxsize=256)(Grid)  # of a neighbourhood, one takes about 0.3 MB


def distinct(points: Floats, scores: Floats, gap_m: float, count: int) -> Integers:
    """The rows of the best of `(points, 3)`, the best first, with none near a better one."""
    return _spaced(np.ascontiguousarray(points, float), np.argsort(-scores), gap_m, count)


@kernel
def _spaced(points: Floats, order: Integers, gap_m: float, count: int) -> Integers:
    kept, size = np.empty(count, np.intp), 0
    for row in order:
        x, y, z = points[row]
        for n in range(size):
            a, b, c = points[kept[n]]
            if (x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < gap_m**2:
                break
        else:
            kept[size], size = row, size + 1
            if size == count:
                break
    return kept[:size]
