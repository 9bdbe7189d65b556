"""The belief (the posterior of the source's position), and the interface of its filters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from binaural_robot.geometry import Pose
from protocol.arrays import Floats

ELLIPSE_95 = -2 * math.log(0.05)  # the squared Mahalanobis distance that holds 95%, in 2-D


@dataclass(frozen=True, eq=False)
class Belief:
    """The source's mean `position`, `(2,)` in metres, and its `covariance`, `(2, 2)` in m²."""

    position: Floats
    covariance: Floats

    def contains(self, point: Floats) -> bool:
        """Whether the 95% ellipse contains this point, (x, y) in metres."""
        residual = point - self.position
        return bool(residual @ np.linalg.solve(self.covariance, residual) <= ELLIPSE_95)


class Localizer(Protocol):
    @property
    def belief(self) -> Belief: ...

    def observe(self, audio: Floats, pose: Pose) -> None:
        """Take one step's sound, `(2, samples)` at 16 kHz, left ear first."""

    def fuse(self, fix: Belief, confidence: float) -> None:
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
