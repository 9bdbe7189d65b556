"""The poster's localizer: front end, regression model and GMSPPF, with two look-aheads."""

from collections.abc import Sequence

import numpy as np

from binaural_robot.belief import Belief, entropy, moments
from binaural_robot.geometry import Floor, Pose, azimuth_distance
from binaural_robot.mixture import Mixture
from binaural_robot.poster import gmsppf
from binaural_robot.poster.features import features
from binaural_robot.poster.regression import Regression
from protocol.arrays import Floats

LOOKAHEAD_SOURCES = 32  # the N of Algorithm 1
LOOKAHEAD_PARTICLES = 400


class PosterLocalizer:
    def __init__(self, regression: Regression, room: Floor, random: np.random.Generator) -> None:
        self.mixture = gmsppf.initial_mixture(room)
        self._regression, self._room, self._random = regression, room, random

    @property
    def belief(self) -> Belief:
        return self.mixture.belief

    def samples(self, count: int) -> Floats:
        return self.mixture.samples(count, self._random)

    def observe(self, audio: Floats, pose: Pose) -> None:
        if (heard := features(audio, self._regression.noise_rms)) is not None:
            self.mixture = self._updated(pose, heard @ self._regression.whitener)

    def fuse(self, fix: Belief, confidence: float) -> None:
        external = Mixture.of(fix)
        own = self.samples(gmsppf.PARTICLES)
        points = np.vstack([own, external.samples(gmsppf.PARTICLES, self._random)])
        before, near = (each.densities(points).sum(axis=0) for each in (self.mixture, external))
        likelihood = confidence * near + (1 - confidence) / np.prod(self._room)
        weights = likelihood * before / (before + near)  # the points came from both
        # EM cannot find a peak this narrow by itself, so the lightest component starts on it.
        self.mixture = self.mixture.with_peak(fix).refitted(points, weights)

    def expected_entropies(self, poses: Sequence[Pose]) -> Floats:
        """Algorithm 1's mean entropies, by reweighting one set of particles for each sample.

        All moves meet the same random numbers, so that their differences are not lost in noise.
        """
        points = self.samples(LOOKAHEAD_PARTICLES + LOOKAHEAD_SOURCES)
        points = points[self._random.permutation(len(points))]
        predicted = self._regression.predict(*azimuth_distance(np.array(poses)[:, None], points))
        measured, own = np.split(predicted.astype(np.float32), [LOOKAHEAD_SOURCES], axis=1)
        measured += self._random.standard_normal(measured.shape[1:], np.float32)
        squares = np.sum(measured**2, axis=2)[..., None] - 2 * measured @ own.mT
        squares += np.sum(own**2, axis=2)[:, None]
        covariances = moments(points[LOOKAHEAD_SOURCES:], gmsppf.likelihood(squares))[1]
        return np.asarray(entropy(covariances + gmsppf.PROCESS_M**2 * np.eye(2)).mean(axis=1))

    def printed_entropies(self, poses: Sequence[Pose], samples: int = LOOKAHEAD_SOURCES) -> Floats:
        """The same by Algorithm 1 as printed: a whole filter update for each sample and move."""
        totals = np.zeros(len(poses))
        for source in self.samples(samples):
            for move, pose in enumerate(poses):
                moved = source + self._random.normal(0, gmsppf.PROCESS_M, 2)
                predicted = self._model(pose)(moved)
                measured = predicted + self._random.standard_normal(len(predicted))
                totals[move] += entropy(self._updated(pose, measured).belief.covariance)
        return totals / samples

    def _model(self, pose: Pose) -> gmsppf.Model:
        return lambda points: self._regression.predict(*azimuth_distance(np.array(pose), points))

    def _updated(self, pose: Pose, measured: Floats) -> Mixture:
        return gmsppf.update(self.mixture, self._model(pose), measured, self._room, self._random)
