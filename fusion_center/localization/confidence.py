"""How sure a position is: the probability that it is right, its covariance, and any doubt."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fusion_center.localization.array_geometry import distance_outside, shape_fault
from fusion_center.localization.channel_features import channel_features
from fusion_center.localization.fitted import hit_model
from fusion_center.localization.gauss_newton import MOVED_PLANE_M, PLANES, XYZ
from fusion_center.localization.gcc import TINY
from fusion_center.localization.influence import Influence
from fusion_center.localization.rivals import Rivals
from fusion_center.localization.search import Search
from fusion_center.stages import DirectPaths, Echo, Source
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE

HIT_M = 0.2  # a confidence is the probability of being this near
SURE = 0.9  # under this, a source says why
LIKELY = 0.5
REPORTED = 0.35  # beside a stronger source; one that is less sure is mostly its ghost
SETTLED = 0.95  # from here on, a search from more starts mends no more positions than it spoils
MOSTLY_SEEN = 0.8  # of the channels; with more hidden, a quick search may stop near the source
TRUSTED = 0.7  # a source that was heard there so surely needs no such search again
INHERITED = 0.98  # of the confidence of a source just heard there, so it fades unless renewed
IN_VIEW = 0.9  # the probability of a path, from which its arrival is reported
TRACE = 1e-4  # a probability nearer than this to 0 or 1 tells no more
AMPLE_FREQUENCIES = 100.0  # bins: a held note has far fewer, and speech more
CHANCE_LIKENESS = 0.12  # the correlation of two voices' powers by tile, as they share some
SAME_SOUND = 0.3  # the same, of a sound and its echo
AT_HEIGHT_M = 0.12  # a source this near to a given height is reported at it
ERROR_SCALE = 1.15  # on the standard deviations of least squares, as echoes bias the arrivals
BEEP_SCALE = 1.4  # in its place for many beeps, whose start is timed late at a faint microphone
EDGE_FRAMES = 1.6  # that share one beep's start, in effect: a lone beep has twice the variance
BEEP_SLIP = 0.04  # the probability that a late start moves a beep, with no echo to show that
TAIL_SCALE = 1.38  # more, in the covariance that is reported: errors have long tails
PRIOR_DOF = 4.0  # the stated error of the positions counts as so many residuals
LOST_POWER = 3  # of the disbelief, weighs the whole region in: a slight one leaves the ellipsoid
USUALLY_EXPLAINED = 0.65  # of the pairs' peaks, by nine in ten of the strongest sources
LEAST_EXPLAINED = 0.35  # of the pairs' peaks; a source with two hidden microphones has more


def nearness(covariance: Floats) -> float:
    """The probability that an error of this covariance is a hit, along its loosest direction.

    Echoes give errors long tails, so this is by Student's t with three degrees of freedom.
    """
    angle = math.atan2(HIT_M, math.sqrt(3 * np.linalg.eigvalsh(covariance)[-1]))
    return (2 * angle + math.sin(2 * angle)) / math.pi


def doubted(source: Source, trust: float, why: str) -> Source:
    """The source with this share of its confidence, and with the reason if that makes it unsure."""
    confidence = source.confidence * trust
    doubt = source.doubt or (why if trust < 1 and confidence < SURE else None)
    return replace(source, confidence=confidence, doubt=doubt)


def credible(ranked: list[Source]) -> list[Source]:
    """The strongest source, however unsure, and the plausible ones after it, numbered from 1."""
    kept = ranked[:1] + [source for source in ranked[1:] if source.confidence >= REPORTED]
    return [replace(source, id=number) for number, source in enumerate(kept, start=1)]


@dataclass(frozen=True, eq=False)
class Candidate:
    """The best hypothesis of a search in which the other sources were taken out.

    Attributes:
        activity: Each frame's part of its steered response power.
        likeness: How far that power lies in the very tiles of a stronger source's, as an echo's.
        overlap: Its power where such a source sounds, over its mean.
        presence: The share of its power that was there before the others were subtracted.
        weakness: The log of how many times the strongest source's z-score is its own.
        stronger: How many sources are stronger.
        tile_powers: `(tiles,)`, where its power lies in all the sound, as a unit vector.
        track_confidence: That of a source that was just heard at this very position, or 0.
    """

    search: Search
    activity: Floats
    likeness: float
    overlap: float
    presence: float
    weakness: float
    stronger: int
    tile_powers: Floats
    track_confidence: float

    @cached_property
    def by_channel(self) -> dict[str, Floats]:
        own = channel_features(self.search.fit, self.search.best)
        return own | self._influence.by_channel | self._rivals.by_channel

    @cached_property
    def features(self) -> dict[str, float]:
        """What the likelihood leaves out, but tells whether to trust it."""
        search, gcc, best = self.search, self.search.correlations, self.search.best
        seen, ranking = best.arrivals.probabilities[0, :, 0], search.ranking
        height, posterior = search.layout.height, np.clip(self.posterior, TRACE, 1 - TRACE)
        spare = float(seen @ (1 / gcc.cluster_sizes)) - search.layout.nodes_needed
        evidence = math.log1p(max(search.evidence, 0))
        by_plane = best.arrivals.probabilities[0, :, 1:].mean(axis=0)
        return {
            "posterior": math.log(posterior / (1 - posterior)),
            "quick": not search.is_thorough,
            **self._rivals.whole,
            **self._influence.whole,
            "evidence": evidence,
            "likelihood": math.asinh(best.scores[0] / len(seen)),
            "spare": math.log1p(max(spare + 1, 0)),
            "nearest_clearest": ranking.features["nearest_clearest"][0] / math.sqrt(len(seen)),
            "unusual_height": ranking.features["unusual_height"][0],
            "other_height": height is not None and self.position[2] != height,
            "unexplained": max(USUALLY_EXPLAINED - self._explained, 0) * (not self.stronger),
            "free_gain": math.log1p(search.free_gain),
            "reordered": search.is_reordered,
            "misfit": math.log(self._misfit),
            "few_frequencies": math.log(max(AMPLE_FREQUENCIES / gcc.frequencies, 1)),
            "narrowband": gcc.is_narrowband,
            "echoes": search.fit.ends.shape[1] > 1,
            "clearest_plane": by_plane.max(initial=0),
            "moved_planes": np.abs(best.values[0, PLANES:]).sum(),
            "crowd": math.log1p(self.stronger),
            # A strong echo has much evidence, which then speaks for no source of its own.
            "likeness": max(self.likeness - CHANCE_LIKENESS, 0) * evidence,
            "overlap": self.overlap,
            "presence": self.presence,
            "weakness": self.weakness,
            # Microphones often stand by the walls, so what lies beyond them may be a mirror image.
            "outside": distance_outside(self.position, search.microphones) * (not self._has_walls),
        }

    @cached_property
    def posterior(self) -> float:
        """That it is a hit, were the likelihood exact and the search complete."""
        unchecked = BEEP_SLIP * self.search.correlations.is_narrowband
        return self._rivals.near_mass * nearness(self._local_covariance) * (1 - unchecked)

    @cached_property
    def confidence(self) -> float:
        """At most the posterior: no clear sound makes up for a mirror image or a vague range.

        Without walls no echo shows a detour round furniture, so neither doubt covers the other.
        """
        fitted = hit_model().probability(self.by_channel, self.features)
        own = min(fitted, self.posterior) if self._has_walls else fitted * self.posterior
        return max(own, INHERITED * self.track_confidence * self.posterior)

    @property
    def believed(self) -> float:
        """That the likelihood can be trusted here: no ghost, and no better position missed."""
        return self.confidence / (self.posterior + TINY)

    @property
    def is_precise(self) -> bool:
        """Whether the microphones that hear it fix it closely, if it is right at all."""
        return nearness(self._local_covariance) >= SURE

    @property
    def is_settled(self) -> bool:
        """Whether a wider search is unlikely to change it."""
        in_view = self.search.best.arrivals.probabilities[0, :, 0].mean() > MOSTLY_SEEN
        is_clear = (
            in_view
            and not self.features["unexplained"]
            and self.believed * self._rivals.near_mass > SETTLED
        )
        return self.track_confidence > TRUSTED or bool(is_clear)

    def source(self, channels: Integers) -> Source:
        """Row n of its search was heard at `channels[n]`."""
        believed, confidence = self.believed, self.confidence
        covariance = TAIL_SCALE**2 * self._local_covariance + self._rivals.covariance
        covariance += (1 - believed) ** LOST_POWER * self._region_covariance
        x, y, z = self.position.tolist()
        return Source(
            (x, y, z),
            confidence,
            covariance,
            doubt=self._doubt() if confidence < SURE else None,
            score=self.search.z,
            activity=self.activity,
            paths=self._direct_paths(channels),
        )

    def _direct_paths(self, channels: Integers) -> DirectPaths:
        """No path, if the channels had to be reordered: none then comes as the layout says."""
        arrivals = self.search.best.arrivals
        seen = (arrivals.probabilities[0, :, 0] > IN_VIEW) & (not self.search.is_reordered)
        arrivals_s = arrivals.lags[0, seen] / SAMPLE_RATE
        planes = [*map(tuple, self.search.neighbourhood.propagation.planes.tolist())]
        is_as_stated = np.abs(self.search.best.values[0, PLANES:]) < MOVED_PLANE_M
        clear = (arrivals.probabilities[0, seen, 1:] > IN_VIEW) & is_as_stated
        echoes = [
            [Echo(planes[n], own_s[1 + n] - own_s[0]) for n in np.flatnonzero(own)]
            for own_s, own in zip(arrivals_s.tolist(), clear, strict=True)
        ]
        return DirectPaths(channels[seen], arrivals_s[:, 0], echoes)

    @cached_property
    def position(self) -> Floats:
        """The posterior mean near the best hypothesis. One further off may be its mirror image."""
        found = self.search.hypotheses.positions
        masses = self.search.ranking.masses * (np.linalg.norm(found - found[0], axis=1) < HIT_M)
        return self._at_height(masses @ found / masses.sum())

    @property
    def _has_walls(self) -> bool:
        return len(self.search.neighbourhood.propagation.planes) > 0

    @cached_property
    def _rivals(self) -> Rivals:
        offsets = self._at_height(self.search.hypotheses.positions) - self.position
        return Rivals(self.search.ranking, offsets, HIT_M)

    @cached_property
    def _influence(self) -> Influence:
        is_at_height = self.position[2] == self.search.layout.height
        return Influence(self.search.fit, self.search.best, is_at_height=is_at_height)

    def _at_height(self, positions: Floats) -> Floats:
        if (height := self.search.layout.height) is None:
            return positions
        is_near = np.abs(positions[..., 2:] - height) < AT_HEIGHT_M
        return np.where(is_near & [False, False, True], height, positions)

    @cached_property
    def _misfit(self) -> float:
        """The variance of the arrivals' residuals, over the one that was assumed."""
        spare = max(self.search.best.degrees[0] - self.search.layout.nodes_needed, 0)
        return float((PRIOR_DOF + self.search.best.misfits[0]) / (PRIOR_DOF + spare))

    @cached_property
    def _local_covariance(self) -> Floats:
        """Of least squares, with the step to a given height."""
        best = self.search.best
        scale = ERROR_SCALE
        if self.search.correlations.is_narrowband:
            power = np.maximum(self.activity, TINY)
            scale = BEEP_SCALE * math.sqrt(1 + EDGE_FRAMES * (power @ power) / power.sum() ** 2)
        fitted = scale**2 * self._misfit * np.linalg.inv(best.information[0])[XYZ, XYZ]
        step = self._at_height(best.positions[0]) - best.positions[0]
        return np.asarray(fitted + np.diag(step**2))

    @property
    def _region_covariance(self) -> Floats:
        """Of the error, were the source anywhere in the search region's bounds."""
        low, high = self.search.neighbourhood.space.bounds
        offset = (low + high) / 2 - self.position
        return np.asarray(np.diag((high - low) ** 2 / 12) + np.outer(offset, offset))

    @cached_property
    def _explained(self) -> float:
        """The share of the pairs' own highest peaks that its direct paths give."""
        gcc, direct = (
            self.search.correlations,
            np.abs(self.search.best.arrivals.amplitudes[0, :, 0]),
        )
        modelled = (direct[gcc.first] * direct[gcc.second]) @ gcc.variances
        return min(float(modelled / gcc.peak_heights.sum()), 1.0)

    def _doubt(self) -> str:
        layout, microphones = self.search.layout, self.search.microphones
        if fault := shape_fault(microphones, layout.height):
            return fault
        if self.search.correlations.frequencies < AMPLE_FREQUENCIES / 2:
            return "the sound has few frequencies, like a held note, so other positions fit it too"
        if self._explained < LEAST_EXPLAINED:
            return (
                "no position explains most of the sound: it may be faint or out of view, or the "
                "channels may not match the microphones' rows"
            )
        if not self.is_precise:
            return "the microphones that hear it lie in much the same direction: surround it"
        if len(microphones) == layout.nodes_needed:
            return f"{len(microphones)} microphones leave no spare equation to check it: add one"
        return "among the noise and echoes, another position fits nearly as well"
