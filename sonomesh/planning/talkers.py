"""The talkers over which a prediction is averaged: where they are, face and are hidden."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.stats import qmc
from shapely.geometry.base import BaseGeometry

from protocol.arrays import Flags, Floats
from protocol.room import Room

MOUTH_HEIGHTS_M = (1.0, 1.8)  # from seated to standing
TO_WALL_M = 0.5  # a mouth is seldom nearer
HIDDEN_SHARE = 0.15  # of the directions round a talker: one or two microphones of eight


class Talkers(NamedTuple):
    """Mouths `(talkers, 3)` in metres, and two azimuths for each `(talkers,)`, in radians."""

    positions: Floats
    facings: Floats
    obstacles: Floats  # where something stands that hides the microphones behind it

    def hidden(self, microphones: Floats) -> Flags:
        """`(microphones, talkers)`."""
        east, north = (microphones[:, None, axis] - self.positions[:, axis] for axis in (0, 1))
        towards = east * np.cos(self.obstacles) + north * np.sin(self.obstacles)
        return np.asarray(towards > np.cos(np.pi * HIDDEN_SHARE) * np.hypot(east, north))


def spread_over(room: Room, height: float | None, count: int) -> Talkers:
    """Evenly over the floor, and the same at each call."""
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(inset(room, TO_WALL_M)))
    shares = np.cumsum([0, *shapely.area(triangles)]) / shapely.area(triangles).sum()
    draws = _evenly(count, 5)
    numbers, along = np.divmod(np.interp(draws[:, 0], shares, np.arange(len(shares))), 1)
    a, b, c, _ = (
        shapely.get_coordinates(triangles).reshape(-1, 4, 2)[numbers.astype(int)].swapaxes(0, 1)
    )
    points = a + np.sqrt(along)[:, None] * (b - a + draws[:, 1:2] * (c - b))
    return _posed(points, draws[:, 2:], room, height)


def standing_at(points: Floats, room: Room, height: float | None, poses: int) -> Talkers:
    """So many talkers at the first of `(points, 2)`, then at the next."""
    draws = np.tile(_evenly(poses, 3), (len(points), 1))
    return _posed(points.repeat(poses, axis=0), draws, room, height)


def inset(room: Room, margin_m: float) -> BaseGeometry:
    """The floor without a strip along its walls, which is narrower in a narrow room."""
    floor = room.region.floor
    most_m = shapely.maximum_inscribed_circle(floor).length / 2
    return floor.buffer(-min(margin_m, most_m), join_style="mitre")


def _evenly(count: int, dimensions: int) -> Floats:
    """Sobol's points in the unit cube, off its faces. `count` is a power of two."""
    return qmc.Sobol(dimensions, scramble=False).random(count) + 0.5 / count


def _posed(points: Floats, draws: Floats, room: Room, height: float | None) -> Talkers:
    heights_m = MOUTH_HEIGHTS_M if height is None else (height, height)
    z = np.interp(draws[:, 0], (0, 1), heights_m).clip(max=room.ceiling_m)
    return Talkers(np.column_stack([points, z]), *(2 * np.pi * draws[:, 1:].T))
