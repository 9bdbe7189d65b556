"""The default spatial stage: sources enter an SBL model one by one, while evidence remains.

Each new atom is the likeliest source in what the model so far leaves unexplained.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from fusion_center.localization.confidence import LIKELY, SURE, Candidate, credible
from fusion_center.localization.faults import diagnose, reordered
from fusion_center.localization.gcc import TINY, Correlations
from fusion_center.localization.search import Search
from fusion_center.localization.spatial_sbl import SentTiles, Separation
from fusion_center.stages import Finding, PowerMap, Source, Spectra
from protocol.arrays import Complexes, Floats
from protocol.codec.encoding import DEFAULT_ENCODING, SAMPLE_RATE
from protocol.codec.tiling import CLEAR_RISE
from protocol.layout import Layout

LEAST_BELIEF = 0.1  # for a later source to enter; it is reported only if it then proves likely
LEAST_EVIDENCE = 2.0  # see `Search.evidence`: above the best that noise finds in a whole room
LEAST_UNEXPLAINED_S = 0.05  # the unclaimed share times the window's length: less holds no source
MAINS_FREQUENCIES = 62  # bins: its harmonics fill fewer, and at any phases fit some position
HUM_EVIDENCE = 14.0  # more than the mains leave behind when they are taken out
STEADY_SHARE = 0.02  # of the tiles, that rise clearly by chance in a steady sound
TONE_EVIDENCE = 5.0  # more than the mains give a narrowband fit by chance
MOST_OVERLAP = 2.0  # an echo has 1 or more, and another voice about a third
ELECTRICAL_SHARE = 0.22  # of the best position's z-score; no acoustic sound has so much at lag 0


@dataclass(frozen=True)
class SpatialSbl:
    """The default spatial solver.

    Attributes:
        rounds: Of the SBL update. With none, each source is taken out of all tiles alike.
        echoes: Whether to model the first echo from each plane of the room.
        most_sources: In one window.
    """

    rounds: Annotated[int, Field(ge=0, le=100)] = 3
    echoes: bool = True
    most_sources: Annotated[int, Field(ge=1, le=16)] = 8

    def __call__(self, spectra: Spectra, layout: Layout) -> Finding:
        """The sources in one window, a map of the SRP, and the faults that the strongest shows."""
        if len(spectra.channels) < layout.nodes_needed or not spectra.values.any():
            return Finding((), PowerMap.empty(layout))
        # Channels are inferred in turn, so their order must not be that of the user's list.
        rows = layout.ranks[spectra.channels].argsort()
        spectra = replace(spectra, channels=spectra.channels[rows], values=spectra.values[rows])
        whole, faults = self.first_search(spectra, layout)
        candidates, _ = self.candidates(spectra, whole)
        sources = credible([candidate.source() for candidate in candidates])
        if not sources or sources[0].confidence < LIKELY:
            return Finding(tuple(sources), _marked(whole.map, sources))
        strongest = candidates[0].search
        faults = faults or diagnose(strongest.fit, strongest.best, spectra.channels)
        return Finding(tuple(sources), _marked(whole.map, sources), faults)

    def first_search(self, spectra: Spectra, layout: Layout) -> tuple[Search, dict[int, str]]:
        """Of all the sound; with the channels reordered, if it shows that the rows are wrong."""
        channels, microphones = spectra.channels, layout.microphones[spectra.channels]
        gcc = Correlations.of(spectra.values, spectra.encoding, microphones, layout.speed_of_sound)
        return reordered(Search(gcc, layout, microphones, self.echoes), channels)

    def candidates(
        self, spectra: Spectra, whole: Search
    ) -> tuple[list[Candidate], list[Candidate]]:
        """Each source, sought again with the others taken out; the strongest first.

        Also the candidate that was rejected and so ended the search, if one was.
        """
        tiles = SentTiles.of(spectra.values, spectra.encoding.tile_bins)
        window_s = tiles.shape[1] * spectra.encoding.hop_samples / SAMPLE_RATE
        found: list[Candidate] = []
        rejected: list[Candidate] = []
        hum = [np.ones_like(whole.atom)] if _is_electrical(whole, tiles) else []

        def search_beside(others: list[Candidate], model: Separation) -> tuple[Search, Complexes]:
            data = model.without([*range(len(hum)), *(len(hum) + found.index(c) for c in others)])
            return whole.of(tiles.dense(data), (c.search.best.positions[0] for c in others)), data

        # Hum enters the model too, so that it hides no source.
        model = Separation.of(tiles, hum or [whole.atom], self.rounds)
        search, data = search_beside([], model) if hum else (whole, tiles.data)
        while search.evidence > LEAST_EVIDENCE and not (hum and _is_electrical(search, tiles)):
            candidate = _candidate(search, tiles, data, found)
            if not _enters(candidate, bool(hum)):
                rejected.append(candidate)
                break
            found.append(candidate)
            if len(atoms := hum + [each.search.atom for each in found]) > 1:
                model = Separation.of(tiles, atoms, self.rounds)
            # Each atom claims some tiles by chance, so only a lone source's share tells anything.
            elif self.rounds and model.unexplained * window_s < LEAST_UNEXPLAINED_S:
                break
            if len(found) == self.most_sources:
                break
            search, data = search_beside(found, model)
        if len(found) < 2:
            return found, rejected
        alone = [search_beside([c for c in found if c is not own], model) for own in found]
        ranked: list[Candidate] = []
        for search, data in sorted(alone, key=lambda each: -each[0].z):
            if not any(search.is_near(stronger.search) for stronger in ranked):
                ranked.append(_candidate(search, tiles, data, ranked))
        return ranked, rejected


def _enters(candidate: Candidate, beside_hum: bool) -> bool:
    """The first source does so however unsure, unless it may be what the mains leave."""
    if candidate.stronger:
        return candidate.believed > LEAST_BELIEF
    search, confidence = candidate.search, candidate.believed * candidate.posterior
    if beside_hum:
        return confidence > SURE and search.evidence > HUM_EVIDENCE
    is_faint_tone = search.correlations.is_narrowband and search.evidence < TONE_EVIDENCE
    suspect = is_faint_tone or search.correlations.frequencies < MAINS_FREQUENCIES
    return not suspect or confidence > LIKELY


def _is_electrical(search: Search, tiles: SentTiles) -> bool:
    """Whether the channels agree with no delay at all, as when they pick up the mains.

    So does a real source at one distance from them all. It counts if it has onsets.
    """
    gcc = search.correlations
    undelayed = (
        np.abs(gcc.values[:, gcc.values.shape[1] // 2]) - math.sqrt(2 / math.pi) * gcc.weights
    )
    z = undelayed @ gcc.weights / math.sqrt(gcc.variances @ gcc.variances)
    steady = np.mean(tiles.levels[tiles.levels > 0] > 0.9 * CLEAR_RISE) < STEADY_SHARE
    return bool(z > search.z * (ELECTRICAL_SHARE if steady else 1))


def _candidate(
    search: Search, tiles: SentTiles, data: Complexes, stronger: list[Candidate]
) -> Candidate:
    """From a search in this `data`, which is the tiles' less the other sources."""
    powers = tiles.powers(search.atom, data)
    by_frame = np.bincount(tiles.numbers // tiles.bands, powers, tiles.shape[1])
    activity = by_frame * search.z / max(by_frame.sum(), np.abs(by_frame).max(), TINY)
    presence = 1.0
    if data is not tiles.data:
        # Each tile's sound before any source was subtracted, at the weight that it has now.
        kept = np.sum(np.abs(data) ** 2, axis=(1, 2)) / np.sum(np.abs(tiles.data) ** 2, axis=(1, 2))
        alone, powers = powers.sum(), tiles.powers(search.atom, tiles.data)
        presence = float(np.clip(kept @ powers / max(alone, TINY), 0, 1.5))
    powers = _unit(powers / np.sqrt(tiles.pair_weights + TINY))
    likeness = max((float(powers @ other.tile_powers) for other in stronger), default=0)
    weakness = math.log((stronger[0].search.z + 1) / (search.z + 1)) if stronger else 0
    overlap = max(
        (_overlap(powers, tiles.pooled(other.tile_powers)) for other in stronger), default=0
    )
    return Candidate(search, activity, likeness, overlap, presence, weakness, len(stronger), powers)


def _overlap(powers: Floats, stronger: Floats) -> float:
    """Its mean power where the stronger source sounds, over its mean power in all the tiles."""
    weights = np.maximum(stronger, 0) ** 2 + TINY
    ratio = np.average(powers, weights=weights) / max(powers.mean(), TINY)
    return float(np.clip(ratio, 0, MOST_OVERLAP))


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / (np.linalg.norm(vector) + TINY))


def _marked(scan: PowerMap, sources: list[Source]) -> PowerMap:
    """The coarse scan, in which each source's cell stands out by its strength."""
    power = scan.power.copy()
    for source in sources:
        offsets = zip((scan.x, scan.y, scan.z), source.position, strict=True)
        cell = tuple(np.abs(axis - value).argmin() for axis, value in offsets)
        power[cell] += scan.power.max() * (source.score / sources[0].score) ** 2
    return replace(scan, power=power)


def warm_up() -> None:
    """Load the compiled kernels, or on the first run compile them, so that no window waits."""
    layout, encoding = Layout(tuple("abcd"), np.eye(4, 3), (1, 1, 1)), DEFAULT_ENCODING
    values = np.ones((4, 1, len(encoding.frequencies_hz)), np.complex64)
    gcc = Correlations.of(values, encoding, layout.microphones, layout.speed_of_sound)
    _ = Search(gcc, layout, layout.microphones, echoes=True).best
