"""The open doors of a scene with several rooms, and the floor that they join up."""

from typing import NamedTuple

import numpy as np
import shapely
from pydantic import Field, FiniteFloat

from protocol.building import Building
from simulator.scene.source import SceneTable

THICKEST_WALL_M = 0.6
THINNEST_WALL_M = 1e-4  # stands for one that has no thickness


class Door(SceneTable):
    """An opening whose middle is `at` x and y, in the wall between two rooms."""

    at: tuple[FiniteFloat, FiniteFloat]
    width_m: float = Field(0.9, ge=0.1, le=20)

    def rooms(self, building: Building) -> tuple[str, str]:
        """The names of the two that it joins."""
        beyond_m = building.distances_m(np.array([[*self.at, 0]]))[:, 0]
        nearest = beyond_m.argsort(kind="stable")[:2]
        if len(nearest) < 2 or beyond_m[nearest].sum() > THICKEST_WALL_M:
            raise ValueError(f"the door at {list(self.at)} is in no wall between two rooms")
        one, other = ([*building][number] for number in nearest)
        return one, other


class Wall(NamedTuple):
    """The length of wall that a room shares with another, and its middle `(x, y)`."""

    length_m: float
    middle: tuple[float, float]


def shared_wall(building: Building, one: str, other: str) -> Wall | None:
    beside = building[other].region.floor.buffer(THICKEST_WALL_M, join_style="mitre")
    if (wall := building[one].region.floor.boundary & beside).is_empty:
        return None
    return Wall(wall.length, (wall.centroid.x, wall.centroid.y))


def joined_floor(building: Building, doors: tuple[Door, ...]) -> shapely.Geometry:
    """Where one can walk: in the rooms, and through the doors."""
    parts: list[shapely.Geometry] = [building.inside(n, THINNEST_WALL_M).floor for n in building]
    for door in doors:
        both = shapely.union_all([building[name].region.floor for name in door.rooms(building)])
        grown = both.buffer(THICKEST_WALL_M / 2, join_style="mitre")
        with_wall = grown.buffer(-THICKEST_WALL_M / 2, join_style="mitre")
        parts.append(with_wall & shapely.Point(door.at).buffer(door.width_m / 2, quad_segs=4))
    return shapely.union_all(parts)
