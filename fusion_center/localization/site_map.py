"""One map of a whole site, from those of its rooms or its groups."""

from collections.abc import Iterable

import numpy as np

from fusion_center.localization.grid_search import grid_over
from fusion_center.stages import PowerMap
from protocol.layout import Layout

MAP_PAIRS = 64  # the map has the cells of a scan with so many pairs


def site_map(parts: Iterable[PowerMap], layout: Layout) -> PowerMap:
    """The parts, sampled on one grid. Where they overlap, the greater power counts."""
    grid = grid_over(layout.region, MAP_PAIRS)
    site = grid.map(np.zeros(grid.points.shape[1]))
    for part in parts:
        axes = [*zip((site.x, site.y, site.z), (part.x, part.y, part.z), strict=True)]
        cells = np.ix_(*(np.flatnonzero(abs(a - b.mean()) <= np.ptp(b) / 2) for a, b in axes))
        own = tuple(
            b.searchsorted(a[n]).clip(0, len(b) - 1) for (a, b), n in zip(axes, cells, strict=True)
        )
        site.power[cells] = np.maximum(site.power[cells], part.power[own])
    return site
