"""The positions at which someone can mount a microphone."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from protocol.arrays import Floats
from protocol.room import Room
from sonomesh.planning.talkers import inset

WALL_GAP_M = 0.1  # on a bracket or a shelf
WALL_HEIGHTS_M = (0.7, 1.1, 1.5, 2.0, 2.5)  # lower than a table, furniture would hide it
CEILING_GAP_M = 0.3  # as a lamp hangs; right at the ceiling, its echo blurs the direct sound
CEILING_TO_WALL_M = 0.6
HUNG_HEIGHTS_M = (2.0, 3.5)  # over people's heads, and within reach of a ladder
CLOSEST_M = 0.4  # between two positions on offer
MOST_ALONG_WALLS, MOST_ON_CEILING = 40, 100  # in a large room they lie further apart


def mounts(room: Room, *, ceiling: bool) -> Floats:
    """`(positions, 3)` in metres, to the centimetre: on the walls, and hung from the `ceiling`."""
    top_m = room.ceiling_m - CEILING_GAP_M
    rings = inset(room, WALL_GAP_M).boundary
    count = int(np.clip(rings.length / CLOSEST_M, 1, MOST_ALONG_WALLS))
    shares = (np.arange(count) + 0.5) / count
    points = shapely.get_coordinates(rings.interpolate(shares, normalized=True))
    heights_m = np.unique(np.clip(WALL_HEIGHTS_M, None, max(top_m, room.ceiling_m / 2)))
    found = [(x, y, z) for x, y in points for z in heights_m]
    lowest_m, highest_m = HUNG_HEIGHTS_M
    if ceiling and lowest_m <= top_m + 1e-9:
        floor = inset(room, CEILING_TO_WALL_M)
        x, y = np.meshgrid(*grid(floor, max(CLOSEST_M, (floor.area / MOST_ON_CEILING) ** 0.5)))
        inside = shapely.contains_xy(floor, x, y)
        found += [
            (*point, min(top_m, highest_m)) for point in zip(x[inside], y[inside], strict=True)
        ]
    return np.round(found, 2)


def grid(floor: BaseGeometry, step_m: float) -> tuple[Floats, Floats]:
    """The x and the y of the middles of cells, about so wide, that fill the floor's box."""
    west, south, east, north = floor.bounds
    x, y = (
        np.linspace(low, high, 2 * max(round((high - low) / step_m), 1) + 1)[1::2]
        for low, high in ((west, east), (south, north))
    )
    return x, y
