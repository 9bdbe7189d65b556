"""Solves each room of a site by its own nodes, and keeps a sound in the room where it was made.

To the nodes beyond a door, a voice that comes through is a source at that door. Such a ghost lies
at a wall, and its onsets are clearer, or come sooner, in some other room.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from fusion_center.localization.confidence import REPORTED, SAME_SOUND, SURE, credible
from fusion_center.localization.gcc import TINY
from fusion_center.localization.site_map import site_map
from fusion_center.stages import Finding, Source, SpatialSolver, Spectra
from protocol.arrays import Floats, Integers
from protocol.building import Building
from protocol.layout import Layout, SiteRoom

NEXT_DOOR_M = 1.0  # from another room: a thick wall, and how far from its door a ghost is found
AT_WALL_M = 0.4  # the same, for a ghost that is found with confidence
DOORWAY_M = 0.4  # two rooms that find a source so near to one point have found the same
CLEAREST_NODES = 8  # speak for a room, however large it is
LEAST_LEAD = 1.1  # in simulated flats, ghosts stay under 0.9 and talkers over 1.3
FAINT_LEAD = 0.75  # a faint talker among loud neighbours may fall to this


class _Found(NamedTuple):
    source: Source
    room: int
    lead: float  # how many times clearer its onsets are in that room than in any other
    powers: Floats | None  # by tile

    def sounds_like(self, other: "_Found") -> bool:
        if self.powers is None or other.powers is None:
            return True
        return bool(self.powers @ other.powers > SAME_SOUND)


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
            lead = math.inf
            if (powers := finding.tile_powers.get(source.position)) is not None:
                by_row = onsets @ np.maximum(powers, 0)
                clarity = [_clearest(by_row[own]) for own in rows]
                lead = clarity.pop(number) / max([*clarity, TINY])
            found.append(_Found(source, number, lead, powers))
    kept = dict(_without_ghosts(found, layout, layout.room))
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
    found: list[_Found], layout: Layout, building: Building
) -> Iterator[tuple[Source, Source]]:
    """Each source that was made in its room, as it was found and as it is to be reported."""
    found = sorted(found, key=lambda each: -each.lead)
    positions = np.reshape([each.source.position for each in found], (-1, 3))
    numbers = np.array([each.room for each in found], int)
    is_credible = np.array([each.source.confidence >= REPORTED for each in found], bool)
    gaps_m = building.distances_m(positions).T
    for rank, ((source, number, lead, _), beyond_m) in enumerate(zip(found, gaps_m, strict=True)):
        beyond_m[number] = np.inf
        # A talker in a doorway is found from both sides. So are two ghosts, but in other tiles.
        is_near = np.linalg.norm(positions - positions[rank], axis=1) < DOORWAY_M
        twins = is_near & is_credible & (numbers != number)
        twins[twins] = [found[rank].sounds_like(other) for other in compress(found, twins)]
        # A sure source well inside is real at any lead: two radios may play one programme.
        least = (
            LEAST_LEAD if beyond_m.min() < NEXT_DOOR_M else FAINT_LEAD * (source.confidence < SURE)
        )
        if twins[:rank].any() or (lead < least and not twins.any()):
            continue
        own, paths = layout.rooms[number], source.paths
        paths = paths and paths._replace(channels=own.channels[paths.channels])
        reported = replace(source, room=own.name, paths=paths)
        for room in (layout.rooms[near] for near in np.flatnonzero(beyond_m < AT_WALL_M)):
            if len(room.channels) < layout.nodes_needed:
                doubt = f"it may come through a door from {room.name}, which has too few nodes"
                reported = replace(reported, confidence=source.confidence / 2, doubt=doubt)
        yield source, reported
