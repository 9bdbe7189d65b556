"""Divides a site into areas whose nodes hear the same sounds: rooms, or parts of a large one."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import cast

import numpy as np
import shapely
from scipy.spatial.distance import cdist

from fusion_center.localization.groups import MOST_CHANNELS
from protocol.arrays import Floats
from protocol.layout import Layout
from protocol.room import Region

AREA_NODES = 16  # in a large room: those nearest to a central one
CORE_NODES = 9  # each node is among so many nearest to some centre, so that the areas overlap
CLAP_NODES = 20  # further ones hear a clap too late to share its frame
MARGIN_M = 1.5  # round an area's nodes, in which its sources may be
MOST_UNPLACED = 4  # nodes with no position that are listened to in every area


@dataclass(frozen=True, eq=False)
class Area(Layout):
    """Some of a room's nodes, with sources sought only in the `box` round them, if there is one."""

    box: shapely.Polygon | None = None

    @cached_property
    def space(self) -> Region:
        whole = super().space
        floor = whole.floor.intersection(self.box) if self.box else whole.floor
        return replace(whole, floor=cast(shapely.Polygon, floor))


@lru_cache(maxsize=4)
def areas(site: Layout) -> dict[str, Layout]:
    """By a name that lasts while the site changes little. A small site is one area, named ""."""
    rooms = [room for room in site.rooms if len(room.layout.known_positions) >= site.nodes_needed]
    if not rooms or (len(site.rooms) == 1 and len(site.names) <= MOST_CHANNELS):
        return {"": site}
    found: dict[str, Layout] = {}
    for name, _, room in rooms:
        names, positions = _placed(room), room.known_positions
        if len(names) <= MOST_CHANNELS:
            found[f"in {name}"] = _area(site, room, names, None)
            continue
        gaps_m, covered = cdist(positions, positions), np.zeros(len(names), bool)
        for row in np.lexsort(positions.T):
            if not covered[row]:
                # Of its neighbours, the centre is the one whose core adds the most nodes.
                cores = gaps_m[gaps_m[row].argsort()[:CORE_NODES]].argsort()[:, :CORE_NODES]
                cores = cores[(cores == row).any(axis=1)]
                core = cores[np.sum(~covered[cores], axis=1).argmax()]
                covered[core] = True
                found[f"at {names[core[0]]}"] = around(site, positions[core[0]], AREA_NODES)
    return found


def around(site: Layout, position: Floats, count: int) -> Layout:
    """The area of so many nodes of one room, the nearest to this position."""
    room = site.room_at(position).layout
    names, positions = _placed(room), room.known_positions
    rows = np.sort(np.linalg.norm(positions - position, axis=1).argsort()[:count])
    low, high = positions[rows].min(axis=0) - MARGIN_M, positions[rows].max(axis=0) + MARGIN_M
    return _area(site, room, [names[row] for row in rows], shapely.box(*low[:2], *high[:2]))


def _placed(room: Layout) -> list[str]:
    return [name for name in room.names if name not in room.unplaced]


def _area(site: Layout, room: Layout, names: list[str], box: shapely.Polygon | None) -> Area:
    unplaced = sorted(site.unplaced)[:MOST_UNPLACED]
    every = (*names, *unplaced)
    values = {field.name: getattr(room, field.name) for field in fields(Layout)}
    values |= {
        "names": every,
        "microphones": site.positions_of(every),
        "unplaced": frozenset(unplaced),
    }
    return Area(**values, box=box)
