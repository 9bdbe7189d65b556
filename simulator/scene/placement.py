"""Places a scene's microphones at random in its rooms."""

from functools import lru_cache

import numpy as np
import shapely

from protocol.arrays import Floats
from protocol.building import Rooms, rooms_of
from protocol.room import Region, Room

CLEARANCE_M = 0.5  # between a drawn microphone and the surfaces
CANDIDATES = 30  # tried for each drawn microphone: enough to spread them, too few for a lattice


def generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, *purpose.encode()])


def sides_m(room: Room) -> Floats:
    """Of the box that holds it, `(3,)`."""
    return np.asarray(np.ptp(room.region.bounds, axis=0))


@lru_cache(maxsize=4)
def drawn_microphones(rooms: Rooms, count: int, seed: int) -> Floats:
    """`(count, 3)`, well apart. Several rooms get as many each."""
    random, plans, drawn = generator(seed, "microphones"), rooms_of(rooms).values(), []
    for room, own in zip(plans, np.array_split(np.arange(count), len(plans)), strict=True):
        margin = np.minimum(CLEARANCE_M, sides_m(room) / 4)
        low, sides = room.region.bounds[0] + margin, sides_m(room) - 2 * margin
        if isinstance(rooms, tuple):
            first, rest = random.random(3), random.random((count - 1, CANDIDATES, 3))
            drawn.append(low + _best_candidates(first, rest) * sides)
        elif len(own):
            drawn.append(_spread_over(room.region, low[2], sides[2], len(own), random))
    return np.vstack(drawn).round(3)


def _spread_over(
    region: Region, bottom_m: float, rise_m: float, count: int, random: np.random.Generator
) -> Floats:
    """`(count, 3)` over any floor plan: drawn in its box, and moved clear of its walls."""
    clearance_m = min(CLEARANCE_M, shapely.maximum_inscribed_circle(region.floor).length / 2)
    clear = Region(region.floor.buffer(-clearance_m), bottom_m, bottom_m + rise_m)
    drawn = clear.nearest(random.uniform(*clear.bounds, (count * CANDIDATES, 3)))
    return _best_candidates(drawn[0], drawn.reshape(count, CANDIDATES, 3)[1:])


def _best_candidates(first: Floats, rest: Floats) -> Floats:
    """Mitchell's method: of each `(candidates, 3)`, the one farthest from the earlier points."""
    points = first[None]
    for candidates in rest:
        gaps = np.linalg.norm(candidates[:, None] - points, axis=2).min(axis=1)
        points = np.vstack([points, candidates[gaps.argmax()]])
    return points
