"""Solves each room of a site by its own nodes, and keeps a sound in the room where it was made.

A sound that comes through a door is a source at that door to the nodes beyond it. Such a ghost
lies at the wall, and sounds in the same tiles as the source itself.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fusion_center.localization.confidence import credible
from fusion_center.localization.site_map import site_map
from fusion_center.stages import Finding, PowerMap, Source, SpatialSolver, Spectra
from protocol.arrays import Floats
from protocol.layout import Layout, SiteRoom


def solve_rooms(solver: SpatialSolver, spectra: Spectra, layout: Layout) -> Finding:
    """A solver is given one room at a time, as a site of its own."""
    if layout.rooms[0].name is None:
        return solver(spectra, layout)
    findings = [(room, solver(own, room.layout)) for room, own in _by_room(spectra, layout)]
    return findings


def _by_room(spectra: Spectra, layout: Layout) -> Iterable[tuple[SiteRoom, Spectra]]:
    for room in layout.rooms:
        rows = np.flatnonzero(np.isin(spectra.channels, room.channels))
        if len(rows) >= layout.nodes_needed:
            channels = room.channels.searchsorted(spectra.channels[rows])
            yield room, replace(spectra, channels=channels, values=spectra.values[rows])
