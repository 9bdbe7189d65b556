"""How sure a position is: its covariance, the odds that it is the right peak, and any doubt."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fusion_center.localization.array_geometry import FLAT_M, shape_fault, spreads_m
from fusion_center.localization.gcc import PLACE_ERROR_M, TINY
from fusion_center.localization.grid_search import Peak
from fusion_center.localization.propagation import gains
from fusion_center.localization.srp import SteeredResponse
from fusion_center.stages import Source
from protocol.arrays import Floats

HIT_M = 0.2  # a confidence is the probability of being this near
SURE = 0.9  # under this, a source says why
LIKELY = 0.5  # a source that is less sure may be the ghost of a stronger one
LOOSEST_M = 2.0  # the deviation along a direction that the microphones cannot tell at all
PATH_ERROR_M = 1.2 * PLACE_ERROR_M  # and a little for echoes that lean on a peak
SIDE_GAIN = 1.05  # over its mirror image: echoes that are not there give a peak less by chance
FEW_LOOKS = 25.0  # independent frequencies: a held note has fewer, and speech several times more
AMPLE_LOOKS = 40.0  # with fewer, a room's colouring fits a wrong place more often than chance would
TIED_LEAD = 0.05  # nepers over a rival for each unit of log odds: a real room bends scores so much
CHANCE_LIKENESS = 0.12  # two voices reach this by sharing tiles; a sound and its echo reach 0.3
# The log odds that a peak is a source, by logistic regression on some 10,000 peaks from simulated
# rooms of every kind, with too few microphones, too few bytes and wrong sites among them; then
# rounded towards doubt. `sonomesh study accuracy` checks them on other rooms.
ODDS = {
    "base": -12.0,
    "evidence": 4.1,
    "narrowness": -2.7,
    "lead": 6.2,
    "weakness": -4.9,
    "independence": 10.0,
    "fit": 4.9,
    "echoes": 4.7,
    "mended": -2.0,
    "later": -2.0,
    "crowd": -5.0,
    "likeness": -25.0,  # set by measured rooms, whose echoes are no mirror images
}


def nearness(covariance: Floats) -> float:
    """The probability that an error of this covariance is a hit, along its loosest direction."""
    return math.erf(HIT_M / math.sqrt(2 * np.linalg.eigvalsh(covariance)[-1] + 1e-12))


def _probability(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2


def credible(ranked: list[Source]) -> list[Source]:
    """The strongest source, however unsure, and the likely ones after it, numbered from 1."""
    kept = ranked[:1] + [source for source in ranked[1:] if source.confidence >= LIKELY]
    return [replace(source, id=number) for number, source in enumerate(kept, start=1)]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A peak, the looks without and with the other sources, and its best rival's score."""

    peak: Peak
    hearing: SteeredResponse
    whole: SteeredResponse
    rival_score: float
    mended: bool
    sources: int  # in the model, with this one
    stronger: tuple[Peak, ...]

    @property
    def features(self) -> dict[str, float]:
        score = max(self.peak.score, 1)
        crowded = self.whole.score_of(self.peak)
        return {
            "base": 1,
            "evidence": math.log(max(self.hearing.correlations.evidence(score), 1)),
            "narrowness": max(AMPLE_LOOKS / self.hearing.correlations.looks - 1, 0),
            "lead": math.log(score / max(self.rival_score, score / 2)),
            "weakness": math.log(max(self.whole.score / score, 1)),
            # Taking the others out uncovers a source, but weakens their ghost.
            "independence": math.log(score / max(crowded, score / 2)),
            "fit": self.hearing.fit_of(self.peak),
            "echoes": self.peak.paths.count > 1,
            "mended": self.mended,
            "later": not self.peak.is_near(self.whole.peaks[0]),
            "crowd": math.log(self.sources),  # each source leaves echoes that may add up to a ghost
            "likeness": max(self._likeness() - CHANCE_LIKENESS, 0),
        }

    def source(self) -> Source:
        covariance = self._covariance()
        near = nearness(covariance)
        features = self.features
        right = _probability(sum(ODDS[name] * value for name, value in features.items()))
        # However strong a peak is, a rival that ties with it is as likely.
        unrivalled = 0.5 if self._has_twin() else _probability(features["lead"] / TIED_LEAD)
        confidence = near * right * unrivalled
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

    @cached_property
    def _tile_powers(self) -> Floats:
        return self.hearing.tile_powers(self.peak)

    def _likeness(self) -> float:
        """How far its power lies in the very tiles of a stronger source's, as an echo's does."""
        if not self.stronger:
            return 0.0
        powers = np.array([self._tile_powers, *map(self.whole.tile_powers, self.stronger)])
        sent = self.whole.tile_deviations > 0
        shapes = powers[:, sent] / self.whole.tile_deviations[sent]
        own, *others = shapes / (np.linalg.norm(shapes, axis=1, keepdims=True) + TINY)
        return max(float(own @ other) for other in others)

    def _has_twin(self) -> bool:
        """Whether the microphones are flat, and the point's image in them fits about as well."""
        layout, point = self.hearing.layout, self.peak.point
        axes = 3 if layout.height is None else 2
        places = self.hearing.places[:, :axes]
        if spreads_m(places)[-1] > FLAT_M / 2:
            return False
        normal = np.linalg.svd(places - places.mean(axis=0))[2][-1]
        step = 2 * (point[:axes] - places.mean(axis=0)) @ normal * normal
        twin, (low, high) = point - np.pad(step, (0, 3 - axes)), layout.bounds
        if np.linalg.norm(step) <= HIT_M or np.any((twin < low) | (high < twin)):
            return False
        ways = (self.peak.paths, self.hearing.search.direct)
        twin_score = max(self.hearing.score_of(Peak(twin, paths, 0)) for paths in ways)
        return self.peak.paths.count == 1 or self.peak.score < SIDE_GAIN * twin_score

    def _activity(self) -> Floats:
        power = self._tile_powers.sum(axis=1)
        return np.asarray(power * self.peak.score / max(power.sum(), np.abs(power).max(), 1e-20))

    def _covariance(self) -> Floats:
        """From each path's direction and timing error; the time of emission is unknown."""
        correlations, peak = self.hearing.correlations, self.peak
        lengths_m = peak.lengths_m[..., 0]
        directions = (peak.point - peak.paths.ends) / np.maximum(lengths_m, 1e-3)[..., None]
        directions, weights = directions.reshape(-1, 3), gains(lengths_m).ravel() ** 2
        weights *= len(lengths_m) / weights.sum()
        directions = directions - weights @ directions / weights.sum()
        noise_m = math.sqrt(len(lengths_m)) / (correlations.bandwidth * max(peak.score, 1))
        information = (directions.T * weights) @ directions / (PATH_ERROR_M**2 + noise_m**2)
        free = 3 if self.hearing.layout.height is None else 2
        covariance = np.zeros((3, 3))
        prior = np.eye(free) / LOOSEST_M**2
        covariance[:free, :free] = np.linalg.inv(information[:free, :free] + prior)
        return covariance

    def _doubt(self, near: float) -> str:
        layout, places = self.hearing.layout, self.hearing.places
        if fault := shape_fault(places, layout.height):
            return fault
        if near < SURE:
            return "the microphones all lie in much the same direction from here: surround it"
        if self.hearing.correlations.looks < FEW_LOOKS:
            return "the sound has few frequencies, like a held note, so other places fit it too"
        if len(places) == layout.nodes_needed:
            return f"{len(places)} microphones leave no spare equation to check it: add one"
        return "among the noise and echoes, another place fits nearly as well"
