"""How sure a position is: its covariance, the odds that it is the right peak, and any doubt."""

import math
from dataclasses import dataclass

import numpy as np

from fusion_center.correlation import PLACE_ERROR_M, coherence
from fusion_center.hearing import Hearing
from fusion_center.paths import gains, steering
from fusion_center.search import Peak
from fusion_center.stages import Source
from protocol.arrays import Floats

HIT_M = 0.2
SURE = 0.9  # under this, a source says why
LOOSEST_M = 2.0  # the deviation along a direction that the microphones cannot tell at all
PATH_ERROR_M = 1.5 * PLACE_ERROR_M
FLAT_M = 0.1  # microphones this near to one plane cannot tell its two sides apart
FEW_LOOKS = 25.0
ODDS = np.array([-12.0, 5.0, 10.0, -2.0, 0, 0, 0, 0, 0, 0])


@dataclass(frozen=True, eq=False)
class Verdict:
    """A peak, the look that gave it, and the best other place that would explain the same."""

    hearing: Hearing
    peak: Peak
    rival_score: float
    strongest_score: float  # of any source in the window
    mended: bool
    whole_score: float  # its own, with the other sources left in

    @property
    def features(self) -> Floats:
        correlations, score = self.hearing.correlations, max(self.peak.score, 1)
        evidence = max(correlations.evidence(score), 1)
        spare = len(self.hearing.places) - self.hearing.layout.nodes_needed
        return np.array(
            [
                1,
                math.log(evidence),
                math.log(score / max(self.rival_score, score / 2)),
                math.log(max(self.strongest_score / score, 1)),
                self.mended,
                self.peak.paths.count > 1,
                1 / (1 + spare),
                math.log(correlations.looks),
                math.log(score / max(self.whole_score, score / 2)),
                self.hearing.fit_of(self.peak),
            ]
        )

    def source(self) -> Source:
        covariance = self._covariance()
        loosest_m = math.sqrt(np.linalg.eigvalsh(covariance)[-1])
        near = math.erf(HIT_M / (math.sqrt(2) * loosest_m))
        confidence = near / (1 + math.exp(-float(ODDS @ self.features)))
        x, y, z = self.peak.point.tolist()
        doubt = self._doubt(near) if confidence < SURE else None
        return Source(
            (x, y, z),
            confidence,
            covariance,
            doubt=doubt,
            score=self.peak.score,
            activity=self._activity(),
        )

    def _activity(self) -> Floats:
        atom = steering(self.peak.lengths_m[..., 0], self.hearing.wavenumbers).T[:, None]
        weights = atom.conj() * coherence(self.hearing.wavenumbers)
        aligned = np.ascontiguousarray(self.hearing.values * weights)
        parts, whole = aligned.view(np.float32), aligned.sum(axis=0).view(np.float32)
        power = np.einsum("tf,tf->t", whole, whole) - np.einsum("mtf,mtf->t", parts, parts)
        return np.asarray(power * self.peak.score / max(power.sum(), np.abs(power).max(), 1e-20))

    def _covariance(self) -> Floats:
        """From each path's direction and timing error; the time of emission is unknown."""
        correlations, peak = self.hearing.correlations, self.peak
        lengths_m = peak.lengths_m[..., 0]
        directions = (peak.point - peak.paths.ends) / np.maximum(lengths_m, 1e-3)[..., None]
        directions, weights = directions.reshape(-1, 3), gains(lengths_m).ravel() ** 2
        weights *= len(lengths_m) / weights.sum()
        directions = directions - weights @ directions / weights.sum()
        noise_m = math.sqrt(len(lengths_m)) / (correlations.wavenumber * max(peak.score, 1))
        information = (directions.T * weights) @ directions / (PATH_ERROR_M**2 + noise_m**2)
        free = 3 if self.hearing.layout.height is None else 2
        covariance = np.zeros((3, 3))
        prior = np.eye(free) / LOOSEST_M**2
        covariance[:free, :free] = np.linalg.inv(information[:free, :free] + prior)
        return covariance

    def _doubt(self, near: float) -> str:
        layout, places = self.hearing.layout, self.hearing.places
        axes = 3 if layout.height is None else 2
        centred = (places - places.mean(axis=0))[:, :axes]
        spreads_m = np.linalg.svd(centred, compute_uv=False) / math.sqrt(len(places))
        if spreads_m[0] < 3 * FLAT_M:
            return "the microphones are too close together to tell distance: spread them out"
        if spreads_m[1] < FLAT_M:
            return "the microphones lie on one line: move some off it"
        if spreads_m[-1] < FLAT_M:
            return "the microphones lie in one plane: raise some, or give the source's height"
        if near < SURE:
            return "the microphones all lie in much the same direction from here: surround it"
        if self.hearing.correlations.looks < FEW_LOOKS:
            return "the sound has few frequencies, like a held note, so other places fit it too"
        if len(places) == layout.nodes_needed:
            return f"{len(places)} microphones leave no spare equation to check it: add one"
        return (
            "the sound is faint beside the noise and echoes, and another place fits nearly as well"
        )
