"""Solves each room of a site by its own nodes, and keeps a sound in the room where it was made.

To the nodes beyond a door, a voice that comes through is a source at that door. Such a ghost lies
at a wall, and its onsets are as clear in some other room as in its own.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fusion_center.localization.confidence import REPORTED, credible
from fusion_center.localization.site_map import site_map
from fusion_center.stages import Finding, Source, SpatialSolver, Spectra
from protocol.arrays import Floats, Integers
from protocol.building import Building
from protocol.layout import Layout, SiteRoom

NEXT_DOOR_M = 1.0  # from another room: a thick wall, and how far from its door a ghost is found
AT_WALL_M = 0.4  # the same, for a ghost that is found with confidence
DOORWAY_M = 0.4  # two sources so near, of two rooms or two moments, are the same
CLEAREST_NODES = 8  # speak for a room, however large it is
# How many times clearer its onsets are in its own room than in any other. A room sends the tiles
# that it hears best, which favours it: in simulated flats, talkers reach 1.6 and ghosts 1.25.
OWN_CLARITY = 1.4
FOREIGN_CLARITY = 0.7


class _Found(NamedTuple):
    source: Source
    room: int
    clarity: Floats  # of its onsets in each room, as a share of that in its own

    @property
    def lead(self) -> float:
        """Of its own room over the next clearest."""
        rival = np.delete(self.clarity, self.room).max(initial=0)
        return float(1 / rival) if rival else math.inf


def solve_rooms(solver: SpatialSolver, spectra: Spectra, layout: Layout) -> Finding:
    """The solver is given one room at a time, as a site of its own."""
    if not isinstance(layout.room, Building):
        return solver(spectra, layout)
    rooms, numbers = layout.rooms, np.full(len(layout.names), -1)
    for number, room in enumerate(rooms):
        numbers[room.channels] = number
    rows = [np.flatnonzero(numbers[spectra.channels] == number) for number in range(len(rooms))]
    findings = {
        number: solver(_part(spectra, rows[number], room), room.layout)
        for number, room in enumerate(rooms)
        if len(rows[number]) >= layout.nodes_needed
    }
    found, onsets, bands = [], spectra.onsets(), spectra.encoding.bands
    # A sound rises where it is made a frame or so before it does next door.
    onsets[:, bands:] = np.maximum(onsets[:, bands:], onsets[:, :-bands])
    for number, finding in findings.items():
        for source in finding.sources:
            clarity = np.zeros(len(rooms))
            if (powers := finding.tile_powers.get(source.position)) is not None:
                by_row = onsets @ np.maximum(powers, 0)
                clarity = np.array([_clearest(by_row[own]) for own in rows])
            found.append(_Found(source, number, clarity / (clarity[number] or 1)))
    kept = dict(_without_ghosts(found, spectra.expected, layout, layout.room))
    faults = {
        int(rooms[number].channels[channel]): fault
        for number, finding in findings.items()
        if not finding.sources or finding.sources[0] in kept  # a ghost misfits healthy nodes
        for channel, fault in finding.faults.items()
    }
    sources = credible(sorted(kept.values(), key=lambda s: -s.confidence * (1 + s.score)))
    heard = {source.room for source in sources}
    maps = (finding.map for number, finding in findings.items() if rooms[number].name in heard)
    return Finding(tuple(sources), site_map(maps, layout), faults)


def short_rooms(layout: Layout, up: Collection[str]) -> dict[str, str]:
    """Each named room in which too few of these nodes lie for a position, with that reason."""
    needed, up = layout.nodes_needed, set(up)
    return {
        room.name: f"too few nodes for a position: {count} of the {needed} needed"
        for room in layout.rooms
        if room.name and (count := len(up.intersection(room.layout.names))) < needed
    }


def _part(spectra: Spectra, rows: Integers, room: SiteRoom) -> Spectra:
    channels = room.channels.searchsorted(spectra.channels[rows])
    return replace(spectra, channels=channels, values=spectra.values[rows])


def _clearest(clarities: Floats) -> float:
    return float(np.sort(clarities)[-CLEAREST_NODES:].mean()) if len(clarities) else 0.0


def _without_ghosts(
    found: list[_Found], expected: Sequence[Source], layout: Layout, building: Building
) -> Iterator[tuple[Source, Source]]:
    """Each source that was made in its room, as it was found and as it is to be reported."""
    found = sorted(found, key=lambda each: -each.lead)
    positions = np.reshape([each.source.position for each in found], (-1, 3))
    numbers = np.array([each.room for each in found], int)
    is_credible = np.array([each.source.confidence >= REPORTED for each in found], bool)
    is_short = [len(room.channels) < layout.nodes_needed for room in layout.rooms]
    for rank, (each, beyond_m) in enumerate(
        zip(found, building.distances_m(positions).T, strict=True)
    ):
        source, beyond_m[each.room] = each.source, np.inf
        others = (numbers != each.room) & is_credible
        twins = others & (np.linalg.norm(positions - positions[rank], axis=1) < DOORWAY_M)
        # Away from the wall, a room that hears it as well must have a better source, or be unable to.
        is_rival = each.clarity > 1 / OWN_CLARITY
        is_claimed = (others & is_rival[numbers])[:rank].any() or each.lead < FOREIGN_CLARITY
        is_claimed |= is_rival[is_short].any()
        is_ghost = each.lead < OWN_CLARITY and beyond_m.min() < (
            NEXT_DOOR_M if is_claimed else AT_WALL_M
        )
        # A talker in a doorway is found from both sides, or was seen to walk there.
        is_borne_out = twins.any() or any(
            math.dist(s.position, source.position) < DOORWAY_M for s in expected
        )
        if twins[:rank].any() or (is_ghost and not is_borne_out):
            continue
        reported = replace(source, room=layout.rooms[each.room].name)
        for room in (layout.rooms[number] for number in np.flatnonzero(beyond_m < AT_WALL_M)):
            if not len(room.channels):
                doubt = f"it may come through a door from {room.name}, which has no nodes"
                reported = replace(reported, confidence=source.confidence / 2, doubt=doubt)
        yield source, reported
