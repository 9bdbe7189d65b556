"""A room's shape, and the two things that follow from it: a search region and reflecting walls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from protocol.arrays import Flags, Floats
from protocol.errors import InputError

MAX_SIDE_M = 100.0
MAX_CORNERS = 32  # each wall is one more echo to search for
SAME_POSITION_M = 0.001  # less than any capsule's width, and than a tape measure can tell

Sides = tuple[float, float, float]
Outline = tuple[tuple[float, float], ...]


@dataclass(frozen=True, eq=False)
class Region:
    """Where a source may be: over the polygons of `floor`, from `bottom_m` to `top_m`."""

    floor: shapely.Polygon | shapely.MultiPolygon
    bottom_m: float
    top_m: float
    slack_m: float = 0.3  # how far outside one may still be found: a wall may be mismeasured

    @classmethod
    def around(cls, positions: Floats, margin_m: float) -> Self:
        """The box of these `(points, 3)`, with a margin on all sides."""
        low, high = positions.min(axis=0) - margin_m, positions.max(axis=0) + margin_m
        return cls(shapely.box(*low[:2], *high[:2]), float(low[2]), float(high[2]), 2 * margin_m)

    def at_height(self, height_m: float) -> Self:
        return replace(self, bottom_m=height_m, top_m=height_m)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The low and the high corner of the box that holds it."""
        west, south, east, north = self.floor.bounds
        return np.array([west, south, self.bottom_m]), np.array([east, north, self.top_m])

    @cached_property
    def middle(self) -> tuple[float, float]:
        """The x and y that lie furthest from its walls."""
        x, y = shapely.maximum_inscribed_circle(self.floor).coords[0]
        return x, y

    def silhouette(self, up: int) -> Floats:
        """Its corners `(corners, 2)`, seen from above (x and y, `up` 1) or the side (x, z; 2)."""
        west, _, east, _ = self.floor.bounds
        shape = self.floor if up == 1 else shapely.box(west, self.bottom_m, east, self.top_m)
        return shapely.get_coordinates(shape)[:-1]

    def contains(self, positions: Floats, margin_m: float = 0.0) -> Flags:
        """Which of `(points, 3)` lie inside, or no further outside than the margin."""
        return np.asarray(self.distances_m(positions) <= margin_m)

    def nearest(self, positions: Floats) -> Floats:
        """Each of `(points, 3)`, or if it lies outside, the nearest position inside."""
        lines = shapely.shortest_line(self.floor, shapely.points(positions[:, :2]))
        heights_m = positions[:, 2].clip(self.bottom_m, self.top_m)
        return np.column_stack([shapely.get_coordinates(lines)[::2], heights_m])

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
        return np.asarray(positions[:, None] + np.insert(steps, 0, 0, axis=1))


@dataclass(frozen=True, init=False)
class Room:
    """A floor plan at z = 0, with upright walls and a level ceiling.

    Attributes:
        outline: From 3 to 32 corners `(x, y)` in metres, in order round the room in either
            direction. They may be negative. A corner that repeats its neighbour is dropped.
        ceiling_m: The ceiling's z.

    >>> print(Room([(0, 0), (8, 0), (8, 3), (4, 3), (4, 6), (0, 6)], ceiling_m=2.6))
    6 corners within 8 x 6 x 2.6 m
    """

    outline: Outline
    ceiling_m: float

    def __init__(self, outline: Sequence[Sequence[float]] | Floats, ceiling_m: float) -> None:
        try:
            corners, ceiling_m = np.array(outline, dtype=float), float(ceiling_m)
        except (TypeError, ValueError):
            raise InputError(
                "Give the room's outline as pairs of x and y, and its ceiling as one number."
            ) from None
        object.__setattr__(self, "outline", _checked_outline(corners))
        object.__setattr__(self, "ceiling_m", ceiling_m)
        if not 0 < ceiling_m <= MAX_SIDE_M:
            raise InputError(
                f"The ceiling is at {ceiling_m:g}: give metres (not centimetres or millimetres), "
                f"above 0 and at most {MAX_SIDE_M:g}."
            )

    @classmethod
    def of(cls, room: "Room | Sequence[float]") -> "Room":
        """The box with these three sides in metres, from the origin. A `Room` is returned as is."""
        if isinstance(room, Room):
            return room
        x, y, z = _checked_sides(room)
        return cls(((0, 0), (x, 0), (x, y), (0, y)), z)

    def __str__(self) -> str:
        low, high = self.region.bounds
        sides = " x ".join(f"{side:g}" for side in high - low) + " m"
        is_box = self.region.floor.equals(shapely.box(0, 0, *high[:2]))
        return sides if is_box else f"{len(self.outline)} corners within {sides}"

    def contains(self, position: Sequence[float]) -> bool:
        """Whether `(x, y, z)` lies inside or on a wall."""
        return bool(self.region.contains(np.array([position]), SAME_POSITION_M)[0])

    @cached_property
    def region(self) -> Region:
        """All of its inside."""
        return Region(shapely.Polygon(self.outline), 0.0, self.ceiling_m)

    @cached_property
    def planes(self) -> Floats:
        """The floor, the ceiling and then each wall's plane once, as `Propagation` takes them."""
        corners = np.array(shapely.orient_polygons(shapely.Polygon(self.outline)).exterior.coords)
        normals = np.diff(corners, axis=0) @ [[0, 1, 0], [-1, 0, 0]]  # to the left of each edge
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        walls = np.column_stack([normals, np.sum(normals[:, :2] * corners[:-1], axis=1)])
        is_same = np.abs(walls[:, None] - walls).max(axis=2) < SAME_POSITION_M
        is_first = ~np.tril(is_same, k=-1).any(axis=1)
        return np.vstack([[0, 0, 1, 0], [0, 0, -1, -self.ceiling_m], walls[is_first]])


def checked_room(room: object) -> Sides | Room:
    """Three sides, a `Room` or a table of its fields, checked. Sides stay sides."""
    if isinstance(room, Mapping):
        if room.keys() != {"outline", "ceiling_m"}:
            raise InputError(
                f"The room has {', '.join(map(str, room)) or 'no keys'}: "
                "give it exactly `outline` and `ceiling_m`."
            )
        return Room(**room)
    return room if isinstance(room, Room) else _checked_sides(room)


def _checked_sides(room: object) -> Sides:
    try:
        x, y, z = map(float, np.array(room, dtype=float).tolist())
    except (TypeError, ValueError):
        raise InputError(
            "Give the room as three sides, or as an outline and a ceiling, in numbers of metres."
        ) from None
    if not all(0 < side <= MAX_SIDE_M for side in (x, y, z)):
        raise InputError(
            f"The room is {x:g} x {y:g} x {z:g}: give three sides in metres "
            f"(not centimetres or millimetres), each above 0 and at most {MAX_SIDE_M:g}."
        )
    return x, y, z


def _checked_outline(corners: Floats) -> Outline:
    if corners.ndim != 2 or corners.shape[1] != 2 or not len(corners):
        raise InputError(
            f"The room's outline has shape {corners.shape}: give x and y for each corner, and no z."
        )
    if not (is_finite := np.isfinite(corners).all(axis=1)).all():
        raise InputError(
            f"Corner {is_finite.argmin() + 1} of the room has NaN or infinity: give two numbers."
        )
    if (reach := np.abs(corners).max()) <= MAX_SIDE_M:
        reach = np.ptp(corners, axis=0).max()
    if reach > MAX_SIDE_M:
        raise InputError(
            f"The room's outline reaches {reach:g}: give metres (not centimetres or millimetres), "
            f"at most {MAX_SIDE_M:g} across and from the origin."
        )
    # Drawing programs close a polygon by repeating its first corner.
    walls_m = np.linalg.norm(np.roll(corners, -1, axis=0) - corners, axis=1)
    corners = corners[walls_m >= SAME_POSITION_M]
    if not 3 <= len(corners) <= MAX_CORNERS:
        raise InputError(
            f"The room has too {'few' if len(corners) < 3 else 'many'} corners ({len(corners)}): "
            f"give from 3 to {MAX_CORNERS} different ones."
        )
    floor = shapely.Polygon(corners)
    if floor.convex_hull.area < SAME_POSITION_M * floor.length:
        raise InputError("The room's corners lie on one line: give corners that enclose its floor.")
    if not floor.is_valid:
        raise InputError(
            "The room's walls cross or touch each other: "
            "list each corner once, in order as you walk along the walls."
        )
    return tuple((x, y) for x, y in corners.tolist())
