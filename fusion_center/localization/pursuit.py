"""Greedy pursuit in one group of channels: sources enter an SBL model while evidence remains.

Each new atom is the likeliest source in what the model so far leaves unexplained.
"""

import math
from collections.abc import Sequence

import numpy as np

from fusion_center.localization.confidence import LIKELY, SURE, TRUSTED, Candidate
from fusion_center.localization.faults import shifted, swapped
from fusion_center.localization.gcc import TINY
from fusion_center.localization.reflectors import reflectors
from fusion_center.localization.search import Search
from fusion_center.localization.sent_tiles import SentTiles
from fusion_center.localization.spatial_sbl import Separation
from fusion_center.stages import Source
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiling import CLEAR_RISE

LEAST_BELIEF = 0.03  # for a later source to enter; it is reported only if it then proves likely
THOROUGH_GAIN = 1.0  # in evidence, that a thorough search seldom adds to a quick one
NEWCOMER_EVIDENCE = 8.0  # beside a track, a fainter sound is mostly its echo, or is clearer soon
GROUP_BELIEF = 0.25  # that a part of a site has a source of its own, as it hears the others too
FAINT_BELIEF = 0.04  # under this after a quick search, a thorough one seldom finds a further source
LEAST_EVIDENCE_LEFT = 0.8  # that a source as clear as the first would have in the unclaimed tiles
TRACK_GATE_M = 0.12  # chance seldom puts the best fit so near to where a source was expected
LEAST_EVIDENCE = 2.0  # see `Search.evidence`: above the best that noise finds in a whole room
LEAST_FURTHER_EVIDENCE = 1.0  # the same beside a source, whose tiles then bear a candidate out
LEAST_UNEXPLAINED_S = 0.05  # the unclaimed share times the window's length: less holds no source
MAINS_FREQUENCIES = 62  # bins: its harmonics fill fewer, and at any phases fit some position
HUM_EVIDENCE = 14.0  # more than the mains leave behind when they are taken out
STEADY_SHARE = 0.02  # of the tiles, that rise clearly by chance in a steady sound
TONE_EVIDENCE = 5.0  # more than the mains give a narrowband fit by chance
MOST_OVERLAP = 2.0  # an echo has 1 or more, and another voice about a third
OWN_TILES_OVERLAP = 0.7  # between those two
ELECTRICAL_SHARE = 0.22  # of the best position's z-score; no acoustic sound has so much at lag 0


class Pursuit:
    """Of the sources in these tiles, from a quick search of them all. Row n is `channels[n]`.

    Attributes:
        whole: The search of all the sound; reordered, if it shows that the rows are wrong.
        faults: By channel, those that explain that order.
        found: Each source, sought again with the others taken out; the strongest first.
        weighed: Every candidate that was considered on the way.
    """

    def __init__(
        self,
        whole: Search,
        tiles: SentTiles,
        channels: Integers,
        expected: Sequence[Source],
        rounds: int,
        most_sources: int,
    ) -> None:
        self.channels, self.tiles, self._rounds, self._expected = channels, tiles, rounds, expected
        self._is_tracking = any(source.confidence > TRUSTED for source in expected)
        self.weighed: list[Candidate] = []
        self.whole, self.faults, first = self._ordered(whole)
        # Hum enters the model too, so that it hides no source.
        self._hum = [np.ones_like(self.whole.atom)] if _is_electrical(self.whole, tiles) else []
        self.found = self._pursued(self._next([])[1] if self._hum else first, most_sources)

    def _ordered(self, stated: Search) -> tuple[Search, dict[int, str], Candidate | None]:
        if not (first := self._decided(stated, self.tiles, [])):
            return stated, {}, None
        if not _enters(first, beside_hum=False) and not stated.neighbourhood.is_whole:
            return stated, {}, None
        may_be_shifted = stated.neighbourhood.is_whole and not (
            first.track_confidence or first.is_settled
        )
        other = shifted(first.search, self.channels) if may_be_shifted else None
        if other := other or swapped(first.search, self.channels):
            return *other, self._decided(other[0], self.tiles, [])
        return first.search, {}, first

    def _pursued(self, candidate: Candidate | None, most_sources: int) -> list[Candidate]:
        found: list[Candidate] = []
        while candidate and _enters(candidate, bool(self._hum)):
            if self._hum and _is_electrical(candidate.search, self.tiles):
                break
            found.append(candidate)
            model, candidate = self._next(found, is_full=len(found) == most_sources)
        return self._sought_again(model, found) if len(found) > 1 else found

    def _next(
        self, found: list[Candidate], is_full: bool = False
    ) -> tuple[Separation, Candidate | None]:
        """The model of these sources, and the candidate in what it leaves."""
        atoms = self._hum + [each.search.atom for each in found]
        model = Separation.of(self.tiles, atoms, self._rounds)
        if is_full:
            return model, None
        # Each atom claims some tiles by chance, so only a lone source's share tells anything.
        is_lone = self._rounds and len(found) == len(atoms) == 1
        hop_s = self.whole.correlations.encoding.hop_samples / SAMPLE_RATE
        if is_lone and model.unexplained * self.tiles.frames * hop_s < LEAST_UNEXPLAINED_S:
            return model, None
        left = model.without(range(len(atoms)))
        if is_lone:
            kept = np.average(left.energies / self.tiles.energies, weights=self.tiles.pair_weights)
            if math.sqrt(kept * model.unexplained) * found[0].search.evidence < LEAST_EVIDENCE_LEFT:
                return model, None
        search = self.whole.of(
            left, [c.search.best.positions[0] for c in found], self.whole.expected
        )
        return model, self._decided(search, left, found)

    def _sought_again(self, model: Separation, found: list[Candidate]) -> list[Candidate]:
        alone = []
        for number, own in enumerate(found, start=len(self._hum)):
            left = model.without([other for other in range(len(model.atoms)) if other != number])
            taken = [other.search.best.positions[0] for other in found if other is not own]
            alone.append((self.whole.of(left, taken, own.search.best.positions), left))
        ranked = self._ranked(alone := sorted(alone, key=lambda each: -each[0].z))
        if false := reflectors(self.whole, [each.search for each in ranked]):
            return self._ranked([each for each in alone if not any(map(each[0].is_near, false))])
        return ranked

    def _ranked(self, alone: list[tuple[Search, SentTiles]]) -> list[Candidate]:
        """Each search's source, judged beside those before it."""
        ranked: list[Candidate] = []
        for search, left in alone:
            candidate = self._decided(search, left, ranked)
            if candidate and not any(candidate.search.is_near(other.search) for other in ranked):
                ranked.append(candidate)
        return ranked

    def _decided(
        self, search: Search, left: SentTiles, stronger: list[Candidate]
    ) -> Candidate | None:
        """What a search of these tiles finds. A thorough one follows if that may change it."""
        if not stronger and search.evidence < LEAST_EVIDENCE - THOROUGH_GAIN:
            return None
        self.weighed.append(
            candidate := _candidate(search, self.tiles, left, stronger, self._expected)
        )
        is_lull = self._is_tracking and search.evidence < NEWCOMER_EVIDENCE
        if search.is_thorough or is_lull or candidate.is_settled or not _is_promising(candidate):
            least = LEAST_FURTHER_EVIDENCE if stronger else LEAST_EVIDENCE
            return candidate if search.evidence > least else None
        return self._decided(search.thorough(), left, stronger)


def _is_promising(quick: Candidate) -> bool:
    """Whether a thorough search may find a source, even one that the quick one missed."""
    if quick.stronger:
        return quick.believed > FAINT_BELIEF or quick.overlap < OWN_TILES_OVERLAP
    return quick.search.neighbourhood.is_whole or quick.believed > GROUP_BELIEF


def _enters(candidate: Candidate, beside_hum: bool) -> bool:
    """The first source does so however unsure, unless it may be what the mains leave."""
    if candidate.stronger:
        return candidate.believed > LEAST_BELIEF
    if not candidate.search.neighbourhood.is_whole and candidate.believed < GROUP_BELIEF:
        return False
    search, confidence = candidate.search, candidate.confidence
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
    search: Search,
    tiles: SentTiles,
    left: SentTiles,
    stronger: list[Candidate],
    expected: Sequence[Source],
) -> Candidate:
    """From a search in what the other sources have `left` of the tiles."""
    powers = left.powers(search.atom)
    by_frame = np.bincount(tiles.numbers // tiles.bands, powers, tiles.frames)
    activity = by_frame * search.z / max(by_frame.sum(), np.abs(by_frame).max(), TINY)
    presence = 1.0
    if left is not tiles:
        # Each tile's sound before any source was subtracted, at the weight that it has now.
        kept = left.energies / tiles.energies
        alone, powers = powers.sum(), tiles.powers(search.atom)
        presence = float(np.clip(kept @ powers / max(alone, TINY), 0, 1.5))
    powers = _unit(powers / np.sqrt(tiles.pair_weights + TINY))
    likeness = max((float(powers @ other.tile_powers) for other in stronger), default=0)
    weakness = math.log((stronger[0].search.z + 1) / (search.z + 1)) if stronger else 0
    overlap = max(
        (_overlap(powers, tiles.pooled(other.tile_powers)) for other in stronger), default=0
    )
    near = (s for s in expected if math.dist(s.position, search.best.positions[0]) < TRACK_GATE_M)
    track_confidence = max((source.confidence for source in near), default=0.0)
    return Candidate(
        search,
        activity,
        likeness,
        overlap,
        presence,
        weakness,
        len(stronger),
        powers,
        track_confidence,
    )


def _overlap(powers: Floats, stronger: Floats) -> float:
    """Its mean power where the stronger source sounds, over its mean power in all the tiles."""
    weights = np.maximum(stronger, 0) ** 2 + TINY
    ratio = np.average(powers, weights=weights) / max(powers.mean(), TINY)
    return float(np.clip(ratio, 0, MOST_OVERLAP))


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / (np.linalg.norm(vector) + TINY))
