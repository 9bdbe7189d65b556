"""How sure a position is: the probability that it is right, its covariance, and any doubt."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from fusion_center.localization.array_geometry import shape_fault
from fusion_center.localization.position_fit import XYZ
from fusion_center.localization.search import Search
from fusion_center.stages import Source
from protocol.arrays import Flags, Floats

WEIGHTS_FILE = Path(__file__).with_name("confidence.json")  # written by `study confidence`
HIT_M = 0.2  # a confidence is the probability of being this near
SURE = 0.9  # under this, a source says why
LIKELY = 0.5  # a source that is less sure may be the ghost of a stronger one
TEMPERATURE = 2.0  # divides the scores: each pair's evidence is counted at both its channels
MOST_LEAD = 30.0  # in score; a rival further behind tells no more
AMPLE_FREQUENCIES = 100.0  # bins: a held note has far fewer, and speech more
CHANCE_LIKENESS = 0.12  # two voices reach this by sharing tiles; a sound and its echo reach 0.3
AT_HEIGHT_M = 0.12  # a source this near to a given height is reported at it
ERROR_SCALE = 1.3  # on the standard deviations of least squares, as echoes bias the arrivals
PRIOR_DOF = 4.0  # the stated error of the positions counts as so many residuals
LOST_M = 0.6  # how far off a position usually is, when none of the hypotheses is right
LEAST_EXPLAINED = 0.35  # of the pairs' peaks; a source with two hidden microphones has more


def nearness(covariance: Floats) -> float:
    """The probability that an error of this covariance is a hit, along its loosest direction."""
    return math.erf(HIT_M / math.sqrt(2 * np.linalg.eigvalsh(covariance)[-1] + 1e-12))


def credible(ranked: list[Source]) -> list[Source]:
    """The strongest source, however unsure, and the likely ones after it, numbered from 1."""
    kept = ranked[:1] + [source for source in ranked[1:] if source.confidence >= LIKELY]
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
        weakness: The log of how many times the strongest source's z-score is its own.
        stronger: How many sources are stronger.
        tile_powers: `(tiles,)`, where its power lies in all the sound, as a unit vector.
    """

    search: Search
    activity: Floats
    likeness: float
    weakness: float
    stronger: int
    tile_powers: Floats

    @cached_property
    def features(self) -> dict[str, float]:
        search, best = self.search, self.search.best
        arrivals, channels = best.arrivals, len(search.microphones)
        seen = float(arrivals.probabilities[0, :, 0].sum())
        return {
            "base": 1,
            "lead": math.log1p(self._lead),
            "evidence": math.log1p(max(arrivals.evidence.sum(), 0)),
            "z": math.log1p(max(search.evidence, 0)),
            "spare": math.log1p(max(seen - search.layout.nodes_needed, 0)),
            "seen": seen / channels,
            "echoes": math.log1p(arrivals.probabilities[0, :, 1:].sum()),
            "explained": self._explained,
            "early": math.log1p(best.early_costs.sum() / math.sqrt(channels)),
            "narrowness": math.log(max(AMPLE_FREQUENCIES / search.correlations.frequencies, 1)),
            "vagueness": math.log1p(np.trace(self._local_covariance) / HIT_M**2 * 16),
            "likeness": max(self.likeness - CHANCE_LIKENESS, 0),
            "weakness": self.weakness,
            "later": self.stronger > 0,
            "crowd": math.log1p(self.stronger),  # each leaves echoes that may add up to a ghost
        }

    @cached_property
    def posterior(self) -> float:
        """That it is a hit, were the likelihood exact and the search complete."""
        return float(self._masses[~self._is_rival].sum()) * nearness(self._local_covariance)

    @cached_property
    def believed(self) -> float:
        """That the likelihood can be trusted here: no ghost, and no better position missed."""
        log_odds = sum(weights()[name] * value for name, value in self.features.items())
        return (1 + math.tanh(log_odds / 2)) / 2

    def source(self) -> Source:
        believed = self.believed
        confidence, offsets = believed * self.posterior, self._positions - self._positions[0]
        covariance = self._local_covariance + (offsets.T * self._masses) @ offsets
        covariance += ((1 - believed) * LOST_M) ** 2 * np.eye(3)
        x, y, z = self.position.tolist()
        return Source(
            (x, y, z),
            confidence,
            covariance,
            doubt=self._doubt() if confidence < SURE else None,
            score=self.search.z,
            activity=self.activity,
        )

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
    def _lead(self) -> float:
        scores = self.search.hypotheses.scores
        return float(scores[0] - scores[self._is_rival].max(initial=scores[0] - MOST_LEAD))

    @cached_property
    def _local_covariance(self) -> Floats:
        """Of least squares, scaled by how well the arrivals fit."""
        best = self.search.best
        spare = max(best.degrees[0] - self.search.layout.nodes_needed, 0)
        scale = ERROR_SCALE**2 * (PRIOR_DOF + best.misfits[0]) / (PRIOR_DOF + spare)
        snapped = self._positions[0] - best.positions[0]
        return np.asarray(
            scale * np.linalg.inv(best.information[0])[XYZ, XYZ] + np.diag(snapped**2)
        )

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
