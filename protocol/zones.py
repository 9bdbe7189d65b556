"""Named parts of a site's floor, such as a sofa or a workbench."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated

import numpy as np
import shapely
from pydantic import PlainSerializer, PlainValidator

from protocol.building import LONGEST_NAME, FloorPlan, described, is_name
from protocol.errors import InputError
from protocol.room import MAX_CORNERS, Outline

MAX_ZONES = 128
MOST_REACH_M = 1e8  # beyond any map's coordinates

Zones = Mapping[str, Outline]


def checked_zones(zones: object) -> dict[str, Outline]:
    """Each zone's outline, from its corners or from two opposite corners of a rectangle.

    >>> checked_zones({"sofa": [[1, 0], [3, 1]]})
    {'sofa': ((1.0, 0.0), (3.0, 0.0), (3.0, 1.0), (1.0, 1.0))}
    """
    if not isinstance(zones, Mapping):
        raise InputError("Give the zones as a table, with lines like sofa = [[1, 0], [3, 1]].")
    if len(zones) > MAX_ZONES:
        raise InputError(f"There are {len(zones)} zones: give at most {MAX_ZONES}.")
    for name in zones:
        if not is_name(name):
            raise InputError(
                f"A zone is called {name!r:.80}: give it a name of 1 to {LONGEST_NAME} "
                "characters, on one line."
            )
    for name, uses in Counter(name.lower() for name in zones).items():
        if uses > 1:
            raise InputError(f"{uses} zones are called {name}: give each its own name.")
    return {name: _outline(name, corners) for name, corners in zones.items()}


def check_on_floor(zones: Zones, plan: FloorPlan) -> None:
    for name, outline in zones.items():
        if not plan.region.floor.intersection(shapely.Polygon(outline)).area:
            raise InputError(
                f"The zone {name} lies outside {described(plan)}: "
                "measure both in metres from the same origin."
            )


def zones_at(zones: Zones, x: float, y: float) -> list[str]:
    """The names of those that hold this point, at any height. Zones may overlap.

    >>> zones_at(checked_zones({"sofa": [[1, 0], [3, 1]], "desk": [[4, 4], [5, 5]]}), 2, 1)
    ['sofa']
    """
    return [name for name in zones if shapely.intersects_xy(shapely.Polygon(zones[name]), x, y)]


# For a pydantic model: a table of `NAME = [[x, y], ...]`.
ZonesSetting = Annotated[dict[str, Outline], PlainValidator(checked_zones), PlainSerializer(dict)]


def _outline(name: str, given: object) -> Outline:
    try:
        corners = np.array(given, dtype=float)
    except (TypeError, ValueError, OverflowError):
        corners = np.empty(0)
    is_listed = corners.shape[1:] == (2,) and 2 <= len(corners) <= MAX_CORNERS
    if not (is_listed and (np.abs(corners) <= MOST_REACH_M).all()):
        raise InputError(
            f"The zone {name} has no outline: give two opposite corners in metres, like "
            f"[[1, 0], [3, 1]], or up to {MAX_CORNERS} corners in order."
        )
    if len(corners) == 2:
        (west, south), (east, north) = corners
        corners = np.array([[west, south], [east, south], [east, north], [west, north]])
    if not shapely.Polygon(corners).is_valid:
        raise InputError(
            f"The zone {name} encloses no floor, or its sides cross: list its corners in order."
        )
    return tuple((x, y) for x, y in corners.tolist())
