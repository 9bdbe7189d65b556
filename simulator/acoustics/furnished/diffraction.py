"""The direct sound where something is in its way: a corner of the floor plan, or furniture."""

import numpy as np
import shapely
from scipy.sparse import csgraph

from protocol.arrays import Flags, Floats
from simulator.acoustics.furnished.paths import OCTAVES_HZ

GRAZING_M = 1e-6  # a line along a wall, or through a corner, is still in the room


class FloorPlan:
    """Lines of sight and shortest ways over a floor, whose walls reach the ceiling."""

    def __init__(self, floor: shapely.Geometry) -> None:
        self._floor = shapely.buffer(floor, GRAZING_M, join_style="mitre")
        shapely.prepare(self._floor)
        self._corners = _jutting_corners(floor)
        steps_m = self._sight_lines_m(self._corners, self._corners)
        self._between_corners_m = csgraph.shortest_path(steps_m) if steps_m.size else steps_m

    def in_view(self, starts: Floats, ends: Floats) -> Flags:
        """`(starts, ends)`: whether no wall stands between the two."""
        pairs = np.stack(np.broadcast_arrays(starts[:, None, :2], ends[None, :, :2]), axis=2)
        return np.asarray(shapely.covers(self._floor, shapely.linestrings(pairs)))

    def shortest_ways_m(self, starts: Floats, ends: Floats) -> Floats:
        """`(starts, ends)`: the length of a taut string between the two, round any corners."""
        if not len(self._corners):
            return np.hypot(self._sight_lines_m(starts, ends), starts[:, None, 2] - ends[:, 2])
        to_corners_m = self._sight_lines_m(starts, self._corners)
        to_corners_m = (to_corners_m[:, :, None] + self._between_corners_m).min(axis=1)
        round_m = (to_corners_m[:, None] + self._sight_lines_m(ends, self._corners)).min(axis=2)
        across_m = np.minimum(round_m, self._sight_lines_m(starts, ends))
        return np.asarray(np.hypot(across_m, starts[:, None, 2] - ends[:, 2]))

    def _sight_lines_m(self, starts: Floats, ends: Floats) -> Floats:
        lengths_m = np.linalg.norm(starts[:, None, :2] - ends[:, :2], axis=2)
        return np.where(self.in_view(starts, ends), lengths_m, np.inf)


def _jutting_corners(floor: shapely.Geometry) -> Floats:
    """`(corners, 2)`: the reflex ones, round which alone a shortest way bends."""
    found = []
    for ring in shapely.get_rings(shapely.get_parts(shapely.orient_polygons(floor))):
        corners = shapely.get_coordinates(ring)
        x, y = np.diff(corners, axis=0).T
        found.append(corners[:-1][np.roll(x, 1) * y < np.roll(y, 1) * x])
    return np.vstack(found)


def shadow_gains(detours_m: Floats, speed_m_s: float) -> Floats:
    """`(paths, octaves)` behind an edge that makes each path this much longer; 1 with no detour.

    The loss is 10·log₁₀(3 + 20N) dB at the Fresnel number N = 2·detour/λ: Maekawa's chart ("Noise
    reduction by screens", Applied Acoustics, 1968) in its usual closed form.
    """
    fresnel = 2 * detours_m[:, None] * OCTAVES_HZ / speed_m_s
    return np.where(detours_m[:, None] > GRAZING_M, (3 + 20 * abs(fresnel)) ** -0.5, 1.0)
