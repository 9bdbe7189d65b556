"""How sure a position is: the probability that it is right, its covariance, and any doubt."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from fusion_center.localization.array_geometry import shape_fault
from fusion_center.localization.gauss_newton import XYZ
from fusion_center.localization.grid_search import FINE_CELL_M
from fusion_center.localization.search import Search
from fusion_center.stages import DirectPaths, Source
from protocol.arrays import Flags, Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE

WEIGHTS_FILE = Path(__file__).with_name("confidence.json")  # see `sonomesh.studies.confidence`
HIT_M = 0.2  # a confidence is the probability of being this near
SURE = 0.9  # under this, a source says why
LIKELY = 0.5
REPORTED = 0.35  # beside a stronger source; one that is less sure is mostly its ghost
SETTLED = 0.95  # from here on, a search from more starts mends no more positions than it spoils
MOSTLY_SEEN = 0.8  # of the channels; with more hidden, a quick search may stop near the source
TRUSTED = 0.8  # a source that was heard there so surely needs no such search again
INHERITED = 0.98  # of the confidence of a source just heard there, so it fades unless renewed
IN_VIEW = 0.9  # the probability of a free direct path, from which its arrival is reported
TEMPERATURE = 1.5  # divides the scores: each pair's evidence is counted at both its channels
MOST_LEAD = 30.0  # in score; a rival further behind tells no more
AMPLE_FREQUENCIES = 100.0  # bins: a held note has far fewer, and speech more
CHANCE_LIKENESS = 0.12  # two voices reach this by sharing tiles; a sound and its echo reach 0.3
AT_HEIGHT_M = 0.12  # a source this near to a given height is reported at it
ERROR_SCALE = 1.15  # on the standard deviations of least squares, as echoes bias the arrivals
BEEP_SCALE = 1.5  # in its place for a beep, whose start is timed late at a faint microphone
TAIL_SCALE = 1.2  # more, in the covariance that is reported: errors have long tails
PRIOR_DOF = 4.0  # the stated error of the positions counts as so many residuals
LOST_M = 0.6  # how far off a position usually is, when none of the hypotheses is right
# Crossed cables leave some channels that fit a position by chance, and the rest pass for hidden.
USUALLY_SEEN = 0.75  # of the channels: furniture seldom hides more
USUALLY_EXPLAINED = 0.65  # of the pairs' peaks, by nine in ten of the strongest sources
LEAST_EXPLAINED = 0.35  # of the pairs' peaks; a source with two hidden microphones has more


def nearness(covariance: Floats) -> float:
    """The probability that an error of this covariance is a hit, along its loosest direction."""
    return math.erf(HIT_M / math.sqrt(2 * np.linalg.eigvalsh(covariance)[-1] + 1e-12))


def credible(ranked: list[Source]) -> list[Source]:
    """The strongest source, however unsure, and the plausible ones after it, numbered from 1."""
    kept = ranked[:1] + [source for source in ranked[1:] if source.confidence >= REPORTED]
    return [replace(source, id=number) for number, source in enumerate(kept, start=1)]


@cache
def weights() -> Mapping[str, float]:
    """Of `Candidate.features`, in the log odds that the likelihood is to be believed."""
    return dict(json.loads(WEIGHTS_FILE.read_text(encoding="utf-8")))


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
        foretold: The confidence of a source that was just heard at this very position, or 0.
    """

    search: Search
    activity: Floats
    likeness: float
    overlap: float
    presence: float
    weakness: float
    stronger: int
    tile_powers: Floats
    foretold: float

    @cached_property
    def features(self) -> dict[str, float]:
        """What the likelihood leaves out, but tells whether to trust it."""
        search, gcc, best = self.search, self.search.correlations, self.search.best
        seen, scores = best.arrivals.probabilities[0, :, 0], search.hypotheses.scores
        srp = search.srp.at(search.hypotheses.positions.T, FINE_CELL_M, search.fit.ends)
        spare = float(seen @ (1 / gcc.cluster_sizes)) - search.layout.nodes_needed
        evidence = math.log1p(max(search.evidence, 0))
        return {
            "base": 1,
            "lead": self._lead(scores) / MOST_LEAD,
            "quick": not search.is_thorough,
            "quick_lead": self._lead(scores) / MOST_LEAD * (not search.is_thorough),
            "srp_lead": math.asinh(self._lead(srp)),  # a second opinion, with no arrivals fitted
            "evidence": evidence,
            "unseen": max(USUALLY_SEEN - float(seen.mean()), 0),
            "spare": math.log1p(max(spare + 1, 0)),
            "explained": self._explained,
            "unexplained": max(USUALLY_EXPLAINED - self._explained, 0) * (not self.stronger),
            "reordered": search.is_reordered,
            "early": math.log1p(best.early_costs.sum() / math.sqrt(len(seen))),
            "misfit": math.log(self._misfit),
            "few_frequencies": math.log(max(AMPLE_FREQUENCIES / gcc.frequencies, 1)),
            "narrowband": gcc.is_narrowband,
            "echoes": search.fit.ends.shape[1] > 1,
            "crowd": math.log1p(self.stronger),
            # A strong echo has much evidence, which then speaks for no source of its own.
            "likeness": max(self.likeness - CHANCE_LIKENESS, 0) * evidence,
            "overlap": self.overlap,
            "presence": self.presence - 1,
            "weakness": self.weakness,
        }

    @cached_property
    def posterior(self) -> float:
        """That it is a hit, were the likelihood exact and the search complete."""
        return self._mass * nearness(self._local_covariance)

    @cached_property
    def believed(self) -> float:
        """That the likelihood can be trusted here: no ghost, and no better position missed."""
        log_odds = sum(weights()[name] * value for name, value in self.features.items())
        return max((1 + math.tanh(log_odds / 2)) / 2, INHERITED * self.foretold)

    @property
    def confidence(self) -> float:
        return self.believed * self.posterior

    @property
    def is_settled(self) -> bool:
        """Whether a wider search is unlikely to change it."""
        in_view = self.search.best.arrivals.probabilities[0, :, 0].mean() > MOSTLY_SEEN
        return self.foretold > TRUSTED or bool(in_view and self.believed * self._mass > SETTLED)

    def source(self, channels: Integers) -> Source:
        """Row n of its search was heard at `channels[n]`."""
        believed = self.believed
        confidence, offsets = self.confidence, self._positions - self._positions[0]
        covariance = TAIL_SCALE**2 * self._local_covariance + (offsets.T * self._masses) @ offsets
        covariance += ((1 - believed) * LOST_M) ** 2 * np.eye(3)
        x, y, z = self.position.tolist()
        return Source(
            (x, y, z),
            confidence,
            covariance,
            doubt=self._doubt() if confidence < SURE else None,
            score=self.search.z,
            activity=self.activity,
            paths=None if self.search.is_reordered else self._direct_paths(channels),
        )

    def _direct_paths(self, channels: Integers) -> DirectPaths:
        arrivals = self.search.best.arrivals
        seen = arrivals.probabilities[0, :, 0] > IN_VIEW
        return DirectPaths(channels[seen], arrivals.lags[0, seen, 0] / SAMPLE_RATE)

    @property
    def position(self) -> Floats:
        return np.asarray(self._positions[0])

    @cached_property
    def _positions(self) -> Floats:
        layout, positions = self.search.layout, self.search.hypotheses.positions.copy()
        if layout.height is not None:
            positions[np.abs(positions[:, 2] - layout.height) < AT_HEIGHT_M, 2] = layout.height
        return positions

    @cached_property
    def _is_rival(self) -> Flags:
        return np.asarray(np.linalg.norm(self._positions - self._positions[0], axis=1) > HIT_M)

    @cached_property
    def _masses(self) -> Floats:
        scores = self.search.hypotheses.scores
        masses = np.exp((scores - scores[0]) / TEMPERATURE)
        return np.asarray(masses / masses.sum())

    @property
    def _mass(self) -> float:
        return float(self._masses[~self._is_rival].sum())

    def _lead(self, scores: Floats) -> float:
        """Over the best rival."""
        return float(scores[0] - scores[self._is_rival].max(initial=scores[0] - MOST_LEAD))

    @cached_property
    def _misfit(self) -> float:
        """The variance of the arrivals' residuals, over the one that was assumed."""
        spare = max(self.search.best.degrees[0] - self.search.layout.nodes_needed, 0)
        return float((PRIOR_DOF + self.search.best.misfits[0]) / (PRIOR_DOF + spare))

    @cached_property
    def _local_covariance(self) -> Floats:
        """Of least squares, with the step to a given height."""
        best = self.search.best
        scale = BEEP_SCALE if self.search.correlations.is_narrowband else ERROR_SCALE
        fitted = scale**2 * self._misfit * np.linalg.inv(best.information[0])[XYZ, XYZ]
        return np.asarray(fitted + np.diag((self.position - best.positions[0]) ** 2))

    @cached_property
    def _explained(self) -> float:
        """The share of the pairs' own highest peaks that its direct paths give."""
        gcc, direct = (
            self.search.correlations,
            np.abs(self.search.best.arrivals.amplitudes[0, :, 0]),
        )
        modelled = (direct[gcc.first] * direct[gcc.second]) @ gcc.variances
        return min(float(modelled / gcc.values.max(axis=1).sum()), 1.0)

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
        if nearness(self._local_covariance) < SURE:
            return "the microphones that hear it lie in much the same direction: surround it"
        if len(microphones) == layout.nodes_needed:
            return f"{len(microphones)} microphones leave no spare equation to check it: add one"
        return "among the noise and echoes, another position fits nearly as well"
