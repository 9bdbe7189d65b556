"""The positions at which someone can mount a microphone."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from protocol.arrays import Floats
from protocol.room import Room
from sonomesh.planning.talkers import inset

SURFACE_GAP_M = 0.02  # flat on a wall or the ceiling, whose echo then does not blur the sound
WALL_HEIGHTS_M = (0.7, 1.1, 1.5, 2.0, 2.5)  # lower than a table, furniture would hide it
HEADROOM_M = 0.3  # above the highest microphone on a wall
CEILING_TO_WALL_M = 0.6
OVERHEAD_M = (2.0, 3.5)  # over people's heads, and within reach of a ladder
CLOSEST_M = 0.4  # between two positions on offer
MOST_ALONG_WALLS, MOST_ON_CEILING = 40, 100  # in a large room they lie further apart


def mounts(room: Room, *, ceiling: bool) -> Floats:
    """`(positions, 3)` in metres, to the centimetre: on the walls, and on the `ceiling`."""
    top_m = room.ceiling_m - HEADROOM_M
    rings = inset(room, SURFACE_GAP_M).boundary
    count = int(np.clip(rings.length / CLOSEST_M, 1, MOST_ALONG_WALLS))
    shares = (np.arange(count) + 0.5) / count
    points = shapely.get_coordinates(rings.interpolate(shares, normalized=True))
    heights_m = np.unique(np.clip(WALL_HEIGHTS_M, None, max(top_m, room.ceiling_m / 2)))
    found = [(x, y, z) for x, y in points for z in heights_m]
    lowest_m, highest_m = OVERHEAD_M
    if ceiling and lowest_m < room.ceiling_m:
        floor = inset(room, CEILING_TO_WALL_M)
        x, y = np.meshgrid(*grid(floor, max(CLOSEST_M, (floor.area / MOST_ON_CEILING) ** 0.5)))
        inside = shapely.contains_xy(floor, x, y)
        z = min(room.ceiling_m - SURFACE_GAP_M, highest_m)  # from a higher ceiling, it hangs
        found += [(*point, z) for point in zip(x[inside], y[inside], strict=True)]
    return np.round(found, 2)


def grid(floor: BaseGeometry, step_m: float) -> tuple[Floats, Floats]:
    """The x and the y of the middles of cells, about so wide, that fill the floor's box."""
    west, south, east, north = floor.bounds
    x, y = (
        np.linspace(low, high, 2 * max(round((high - low) / step_m), 1) + 1)[1::2]
        for low, high in ((west, east), (south, north))
    )
    return x, y
