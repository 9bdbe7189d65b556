"""A room's shape, and the two things that follow from it: a search region and reflecting walls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from protocol.arrays import Flags, Floats
from protocol.errors import InputError

MAX_SIDE_M = 100.0


@dataclass(frozen=True, eq=False)
class Region:
    """Where a source may be: over the polygon `floor`, from `bottom_m` to `top_m`."""

    floor: shapely.Polygon
    bottom_m: float
    top_m: float

    @classmethod
    def around(cls, positions: Floats, margin_m: float) -> Self:
        """The box of these `(points, 3)`, with a margin on all sides."""
        low, high = positions.min(axis=0) - margin_m, positions.max(axis=0) + margin_m
        return cls(shapely.box(*low[:2], *high[:2]), float(low[2]), float(high[2]))

    def at_height(self, height_m: float) -> Self:
        return replace(self, bottom_m=height_m, top_m=height_m)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The low and the high corner of the box that holds it."""
        west, south, east, north = self.floor.bounds
        return np.array([west, south, self.bottom_m]), np.array([east, north, self.top_m])

    def contains(self, positions: Floats, margin_m: float = 0.0) -> Flags:
        """Which of `(points, 3)` lie inside, or no further outside than the margin."""
        return np.asarray(self.distances_m(positions) <= margin_m)

    def distances_m(self, positions: Floats) -> Floats:
        """How far outside each of `(points, 3)` lies; 0 inside."""
        across_m = shapely.distance(self.floor, shapely.points(positions[:, :2]))
        heights_m = positions[:, 2]
        return np.asarray(np.hypot(across_m, heights_m - heights_m.clip(self.bottom_m, self.top_m)))


@dataclass(frozen=True, eq=False)
class Propagation:
    """How sound gets to a microphone: straight, and by one reflection in each plane.

    A plane is a row `(nx, ny, nz, d)`: n·p − d is the distance of p from it, positive in the room.
    """

    speed_m_s: float
    planes: Floats

    def images(self, positions: Floats) -> Floats:
        """Each of `(points, 3)` and then its image in each plane, `(points, 1 + planes, 3)`."""
        normals, offsets_m = self.planes[:, :3], self.planes[:, 3]
        steps = -2 * (positions @ normals.T - offsets_m)[..., None] * normals
        return np.asarray(positions[:, None] + np.pad(steps, ((0, 0), (1, 0), (0, 0))))


@dataclass(frozen=True)
class Room:
    """A floor plan of `(x, y)` corners at z = 0, under a level ceiling. All is in metres."""

    outline: tuple[tuple[float, float], ...]
    ceiling_m: float

    @classmethod
    def of(cls, sides: Sequence[float]) -> Self:
        """The box with these three sides, from the origin."""
        if len(sides) != 3 or not all(0 < side <= MAX_SIDE_M for side in sides):
            raise InputError(
                f"The room is {' x '.join(f'{side:g}' for side in sides)}: give three sides in "
                f"metres (not centimetres or millimetres), each above 0 and at most {MAX_SIDE_M:g}."
            )
        x, y, z = map(float, sides)
        return cls(((0.0, 0.0), (x, 0.0), (x, y), (0.0, y)), z)

    def __str__(self) -> str:
        low, high = self.region.bounds
        return " x ".join(f"{side:g}" for side in high - low) + " m"

    @cached_property
    def region(self) -> Region:
        """All of its inside."""
        return Region(shapely.Polygon(self.outline), 0.0, self.ceiling_m)

    @cached_property
    def planes(self) -> Floats:
        """The floor, the ceiling and then the walls, as `Propagation` takes them."""
        corners = np.array(shapely.orient_polygons(self.region.floor).exterior.coords)
        normals = np.diff(corners, axis=0) @ [[0, 1, 0], [-1, 0, 0]]  # to the left of each edge
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        walls = np.column_stack([normals, np.sum(normals[:, :2] * corners[:-1], axis=1)])
        return np.vstack([[0, 0, 1, 0], [0, 0, -1, -self.ceiling_m], walls])
