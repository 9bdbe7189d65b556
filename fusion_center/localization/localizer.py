"""The default spatial stage: the sources of a window, a map, and the faults that they show."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Annotated

import numpy as np
from pydantic import Field

from fusion_center.localization.confidence import LIKELY, SAME_SOUND, SURE, Candidate, credible
from fusion_center.localization.faults import diagnose
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.groups import groups
from fusion_center.localization.pursuit import Pursuit
from fusion_center.localization.search import Search
from fusion_center.localization.sent_tiles import SentTiles
from fusion_center.localization.site_map import site_map
from fusion_center.stages import Finding, PowerMap, Source, Spectra
from protocol.arrays import Floats
from protocol.layout import Layout

MOST_EXPECTED = 6  # sources heard lately, from which a group's search starts too
SAME_M = 0.5  # two groups' sources that are nearer than this are one, and so is the same sound
GHOST_M = 8.0  # from its source, a ghost is never sure; two loudspeakers may play one sound


@dataclass(frozen=True)
class SpatialSbl:
    """The default spatial solver.

    Attributes:
        rounds: Of the SBL update. With none, each source is taken out of all tiles alike.
        echoes: Whether to model the first echo from each plane of the room.
        most_sources: In one window, for each group of nodes.
    """

    rounds: Annotated[int, Field(ge=0, le=100)] = 3
    echoes: bool = True
    most_sources: Annotated[int, Field(ge=1, le=16)] = 8

    def __call__(self, spectra: Spectra, layout: Layout) -> Finding:
        """The sources in one window, a map of the SRP, and the faults that the strongest shows."""
        pursuits = [*self.pursuits(spectra, layout)]
        if not pursuits:
            return Finding((), PowerMap.empty(layout))
        found = _each_once(pursuits)
        channels = {each: pursuit.channels for pursuit in pursuits for each in pursuit.found}
        sources = credible([candidate.source(channels[candidate]) for candidate in found])
        faults: dict[int, str] = {}
        for pursuit in pursuits:
            if (
                pursuit.found
                and (first := pursuit.found[0]) in found
                and first.confidence >= LIKELY
            ):
                faults |= pursuit.faults or diagnose(pursuit.found, pursuit.channels)
        powers = {tuple(candidate.position.tolist()): own for candidate, own in found.items()}
        return Finding(
            tuple(sources), _marked(_site_map(pursuits, layout), sources), faults, powers
        )

    def pursuits(self, spectra: Spectra, layout: Layout) -> Iterator[Pursuit]:
        """One for each group of channels that share some sound."""
        if len(spectra.channels) < layout.nodes_needed:
            return
        encoding, positions = spectra.encoding, np.array([s.position for s in spectra.expected])
        for rows, neighbourhood in groups(spectra, layout):
            tiles, channels = (
                SentTiles.of(spectra.values, encoding.tile_bins, rows),
                spectra.channels[rows],
            )
            if not len(tiles.numbers):
                continue
            inside = neighbourhood.space.contains(
                positions.reshape(-1, 3), neighbourhood.space.slack_m
            )
            expected = [*compress(spectra.expected, inside)][:MOST_EXPECTED]
            microphones = layout.microphones[channels]
            gcc = Correlations.of_tiles(tiles, encoding, microphones, layout.speed_of_sound)
            starts = tuple(np.array(source.position) for source in expected)
            whole = Search(gcc, neighbourhood, microphones, self.echoes, starts)
            yield Pursuit(whole, tiles, channels, expected, self.rounds, self.most_sources)


def _each_once(pursuits: list[Pursuit]) -> dict[Candidate, Floats]:
    """The sources with their powers by tile, strongest first, but none that a surer group has too.

    That may be elsewhere, as a sound from beyond a group's region leaves a ghost in the same tiles.
    """
    owners = {candidate: pursuit for pursuit in pursuits for candidate in pursuit.found}
    kept: dict[Candidate, Floats] = {}
    ranked = [*owners]
    if len(pursuits) > 1:
        ranked.sort(key=lambda c: -c.confidence * c.search.evidence)
    for candidate in ranked:
        tiles = owners[candidate].tiles
        powers = np.zeros(tiles.frames * tiles.bands, np.float32)
        powers[tiles.numbers] = candidate.tile_powers
        if not any(
            (gap_m := math.dist(candidate.position, other.position)) < SAME_M
            or (powers @ others > SAME_SOUND and (gap_m < GHOST_M or candidate.confidence < SURE))
            for other, others in kept.items()
            if owners[other] is not owners[candidate]
        ):
            kept[candidate] = powers
    return kept


def _site_map(pursuits: list[Pursuit], layout: Layout) -> PowerMap:
    """The groups' scans, sampled on one grid over the whole site."""
    if len(pursuits) == 1 and pursuits[0].whole.neighbourhood.is_whole:
        return pursuits[0].whole.map
    return site_map((pursuit.whole.map for pursuit in pursuits), layout)


def _marked(scan: PowerMap, sources: list[Source]) -> PowerMap:
    """The coarse scan, in which each source's cell stands out by its strength."""
    power = scan.power.copy()
    for source in sources:
        offsets = zip((scan.x, scan.y, scan.z), source.position, strict=True)
        cell = tuple(np.abs(axis - value).argmin() for axis, value in offsets)
        power[cell] += scan.power.max() * (source.score / sources[0].score) ** 2
    return replace(scan, power=power)
