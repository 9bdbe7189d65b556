"""Which channels to solve together, and where to search: all of a small site, or round its sounds.

A sound is clear at the dozen nodes nearest to it, and the rest add only reverberation. So the work
for a large site grows with its sounds, and not with its pairs of nodes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import shapely

from fusion_center.stages import Spectra
from protocol.arrays import Floats, Integers
from protocol.building import MAX_ROOMS
from protocol.layout import Layout
from protocol.room import Propagation, Region

MOST_CHANNELS = 32  # that are solved together
GROUP_CHANNELS = 12  # in a larger site: four to spare, even if furniture hides a third
CANDIDATES = 18  # the nearest nodes, of which a group takes those that heard the same onsets
COVERED_NODES = 8  # the nearest to a group's seed, which seed no group of their own
SEED_SHARE = 0.7  # of the clearest onsets nearby: a fainter talker's nearest node has more
LEAST_REACH_M = 6.0  # of a neighbourhood, so that a small room is one however many nodes it has
INNER_SHARE = 0.55  # of the reach: a source is searched for where its nearest node lies so near
RASTER_M = 1.0  # of the floor, for that


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Where some of a layout's microphones are searched from, and the planes that echo there."""

    layout: Layout
    space: Region
    propagation: Propagation

    @cached_property
    def region(self) -> Region:
        """The part of `space` at the layout's height, if one is given."""
        height = self.layout.height
        return self.space if height is None else self.space.at_height(height)

    @property
    def is_whole(self) -> bool:
        return self.space is self.layout.space


def groups(spectra: Spectra, layout: Layout) -> Iterator[tuple[Integers, Neighbourhood]]:
    """The rows of the spectra that make each group, the clearest group first."""
    # Channels are inferred in turn, so their order must not be that of the user's list.
    rows, site = layout.ranks[spectra.channels].argsort(), _site(layout)
    if len(rows) <= MOST_CHANNELS and len(layout.names) <= MOST_CHANNELS:
        yield rows, site.whole
        return
    channels, onsets = spectra.channels[rows], spectra.onsets()[rows]
    clarity, gaps_m = onsets.sum(axis=1), site.gaps_m[np.ix_(channels, channels)]
    nearest = gaps_m.argsort(axis=1, kind="stable")
    is_free = clarity >= SEED_SHARE * clarity[nearest[:, :CANDIDATES]].max(axis=1)
    for seed in np.argsort(-clarity, kind="stable"):
        if not is_free[seed]:
            continue
        is_free[nearest[seed, : COVERED_NODES + 1]] = False
        near = nearest[seed, : max(np.count_nonzero(gaps_m[seed] < LEAST_REACH_M), CANDIDATES)]
        if len(near) > MOST_CHANNELS:
            near = _spread_out(near, gaps_m, CANDIDATES)
        members = near[np.argsort(-(onsets[near] @ onsets[seed]))[:GROUP_CHANNELS]]
        yield rows[np.sort(members)], (neighbourhood := site.round(int(channels[seed])))
        if neighbourhood.is_whole:
            return


def earshot_m(gaps_m: Floats) -> float:
    """How far a sound is clear, if a room's microphones lie so far from it."""
    if len(gaps_m) <= GROUP_CHANNELS:
        return math.inf
    return float(max(np.sort(gaps_m)[GROUP_CHANNELS], LEAST_REACH_M))


def _spread_out(rows: Integers, gaps_m: Floats, count: int) -> Integers:
    """So many, from the first on, by farthest-point sampling."""
    chosen = [rows[0]]
    while len(chosen) < count:
        chosen.append(rows[gaps_m[np.ix_(rows, chosen)].min(axis=1).argmax()])
    return np.array(chosen)


class _Site:
    """The neighbourhoods of a layout, each made when it is first needed."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._made = layout, dict[int, Neighbourhood]()
        self.whole = Neighbourhood(layout, layout.space, layout.propagation)

    @cached_property
    def gaps_m(self) -> Floats:
        microphones = self._layout.microphones
        return np.asarray(np.linalg.norm(microphones[:, None] - microphones, axis=2))

    @cached_property
    def _raster(self) -> tuple[Floats, Integers]:
        """Points `(points, 2)` over the floor, and the channel nearest to each."""
        low, high = self._layout.space.bounds
        x, y = (
            np.arange(a, b + RASTER_M, RASTER_M) for a, b in zip(low[:2], high[:2], strict=True)
        )
        points, microphones = np.dstack(np.meshgrid(x, y)).reshape(-1, 2), self._layout.microphones
        squares = (
            np.vecdot(microphones[:, :2], microphones[:, :2]) - 2 * points @ microphones[:, :2].T
        )
        return points, squares.argmin(axis=1)

    def round(self, channel: int) -> Neighbourhood:
        if channel not in self._made:
            self._made[channel] = self._round(channel)
        return self._made[channel]

    def _round(self, channel: int) -> Neighbourhood:
        layout, gaps_m, (points, owners) = self._layout, self.gaps_m[channel], self._raster
        reach_m, centre = earshot_m(gaps_m), layout.microphones[channel]
        own = np.vstack([points[gaps_m[owners] <= INNER_SHARE * reach_m], centre[:2]])
        box = shapely.box(*own.min(axis=0) - RASTER_M, *own.max(axis=0) + RASTER_M)
        floor = layout.space.floor.intersection(box)
        if floor.area > layout.space.floor.area / 2 and gaps_m.max() < 2 * reach_m:
            return self.whole
        planes = layout.propagation.planes
        echoing = np.abs(planes[:, :3] @ centre - planes[:, 3]) < reach_m
        propagation = replace(layout.propagation, planes=planes[echoing])
        return Neighbourhood(layout, replace(layout.space, floor=floor), propagation)


_site = lru_cache(maxsize=2 * MAX_ROOMS)(_Site)
