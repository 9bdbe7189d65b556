"""What every model of hearing offers the robot, and what it believes of the source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from binaural_robot.geometry import Pose
from protocol.arrays import Floats

ELLIPSE_95 = -2 * math.log(0.05)  # the squared distance, in deviations, that holds 95%


@dataclass(frozen=True, eq=False)
class Belief:
    """The source's mean `position` (x, y), and its `covariance` in m²."""

    position: Floats
    covariance: Floats

    def holds(self, point: Floats) -> bool:
        """Whether the 95% ellipse holds this point."""
        miss = point - self.position
        return bool(miss @ np.linalg.solve(self.covariance, miss) <= ELLIPSE_95)


class Localizer(Protocol):
    @property
    def belief(self) -> Belief: ...

    def hear(self, audio: Floats, pose: Pose) -> None:
        """Take one step's sound, `(2, samples)` at 16 kHz, left ear first."""

    def learn(self, fix: Belief, confidence: float) -> None:
        """Take a position from elsewhere, which is right with this probability."""

    def expected_entropies(self, poses: Sequence[Pose]) -> Floats:
        """Of the belief after hearing at each of these poses, in nats."""

    def samples(self, count: int) -> Floats:
        """Points `(count, 2)` drawn from the belief."""


def entropy(covariances: Floats) -> Floats:
    """H = ½ ln((2πe)² |P|), for `(..., 2, 2)`."""
    determinants = covariances[..., 0, 0] * covariances[..., 1, 1] - covariances[..., 0, 1] ** 2
    return np.asarray(np.log(2 * np.pi * np.e) + np.log(np.maximum(determinants, 1e-20)) / 2)


def moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Means `(..., 2)` and covariances of points `(n, 2)`, under each row of weights `(..., n)`."""
    centre = points.mean(axis=0)
    x, y = (points - centre).T
    sums = weights @ np.column_stack([np.ones_like(x), x, y, x * x, x * y, x * y, y * y])
    sums = sums[..., 1:] / np.maximum(sums[..., :1], 1e-30)
    means, squares = sums[..., :2], sums[..., 2:].reshape(*sums.shape[:-1], 2, 2)
    return means + centre, squares - means[..., None] * means[..., None, :]
