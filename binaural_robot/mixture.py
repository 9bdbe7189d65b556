"""A mixture of Gaussians on the floor."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from binaural_robot.belief import Belief, moments
from protocol.arrays import Floats

EM_ROUNDS = 3  # suffice, as each fit starts from the last
DEAD_WEIGHT = 1e-3  # a lighter component has too few particles to be fitted
LEAST_VARIANCE = 1e-5  # m², so that a component on one particle still has a density
MOST_SQUARE = 600  # of a Mahalanobis distance: past it, a density would near underflow
LEAST_DENSITY = 1e-200  # so that every point has a share


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: Floats  # (components,), adding up to 1
    means: Floats  # (components, 2)
    covariances: Floats  # (components, 2, 2)

    @classmethod
    def of(cls, only: Belief) -> Self:
        return cls(np.ones(1), only.position[None], only.covariance[None])

    @property
    def belief(self) -> Belief:
        mean, spread = moments(self.means, self.weights)
        return Belief(mean, spread + np.tensordot(self.weights, self.covariances, 1))

    def samples(self, count: int, random: np.random.Generator) -> Floats:
        """Each component gives its share of them, to within one."""
        steps = (np.arange(count) + random.random()) / count
        chosen = self.weights.cumsum()[:-1].searchsorted(steps)
        roots = np.linalg.cholesky(self.covariances)[chosen]
        offsets = np.einsum("nij,nj->ni", roots, random.standard_normal((count, 2)))
        return np.asarray(self.means[chosen] + offsets)

    def with_peak(self, peak: Belief) -> Self:
        """A start for `refitted`, whose lightest component is moved there and made the heaviest."""
        weights, means, covariances = self._copies()
        lightest = weights.argmin()
        weights[lightest], means[lightest] = 1, peak.position
        covariances[lightest] = peak.covariance
        return type(self)(weights, means, covariances)

    def densities(self, points: Floats) -> Floats:
        """Each component's weighted density, `(components, points)`."""
        x, y = points.T[:, None] - self.means.T[..., None]
        xx, xy, _, yy = self.covariances.reshape(-1, 4).T[..., None]
        determinants = xx * yy - xy**2
        squares = (x * (yy * x - 2 * xy * y) + xx * y * y) / determinants
        peaks = self.weights[:, None] / (2 * np.pi * np.sqrt(determinants))
        return np.asarray(peaks * np.exp(-np.minimum(squares, MOST_SQUARE) / 2))

    def refitted(self, points: Floats, weights: Floats) -> Self:
        """By weighted EM, from this mixture."""
        mixture = self
        for _ in range(EM_ROUNDS):
            shares = mixture.densities(points) + LEAST_DENSITY
            shares *= weights / shares.sum(axis=0)
            means, covariances = moments(points, shares)
            totals = shares.sum(axis=1) / weights.sum()
            mixture = type(self)(totals, means, covariances + LEAST_VARIANCE * np.eye(2))._revived()
        return mixture

    def _revived(self) -> Self:
        """Each dead component replaced by a half of the heaviest, split along its long axis."""
        weights, means, covariances = self._copies()
        for dead in np.flatnonzero(weights < DEAD_WEIGHT):
            heavy = weights.argmax()
            variances, axes = np.linalg.eigh(covariances[heavy])
            step = axes[:, -1] * np.sqrt(variances[-1]) / 2
            means[[heavy, dead]] = means[heavy] + [step, -step]
            covariances[[heavy, dead]] = covariances[heavy] - np.outer(step, step)
            weights[[heavy, dead]] = weights[heavy] / 2
        return type(self)(weights / weights.sum(), means, covariances)

    def _copies(self) -> tuple[Floats, Floats, Floats]:
        return self.weights.copy(), self.means.copy(), self.covariances.copy()
