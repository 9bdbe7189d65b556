"""A Gaussian sum filter (Alspach and Sorenson, 1972), whose components start on a grid."""

import math

import numpy as np
from scipy import special

from binaural_robot.belief import Belief
from binaural_robot.geometry import Floor
from binaural_robot.grid_filter.state import POSITION
from protocol.arrays import Floats

CELLS = 44**2  # 23 cm each in a room of 10 m by 10 m
OVERLAP = 0.55  # a component's standard deviation in cells, so that their sum is flat
WALL_SHARE = 0.08  # of the room's shorter side, within which a source is less likely
AT_WALL = 0.03  # how much less
LEAST_WEIGHT = 1e-20  # no cell is ruled out for good


class GaussianSum:
    """`weights` is `(cells,)`, `means` `(rows, cells)` and `covariances` `(rows, rows, cells)`."""

    def __init__(self, room: Floor, means: Floats, sigmas: Floats) -> None:
        """The prior's `means` and `sigmas` are for every row but the position's."""
        shape = [round(side * math.sqrt(CELLS / (room[0] * room[1]))) for side in room]
        cell = np.divide(room, shape)
        points = (np.indices(shape).reshape(2, -1).T + 0.5) * cell
        inside = np.minimum(points, room - points).min(axis=1) / (WALL_SHARE * min(room))
        self.weights: Floats = np.ones(len(points))
        self._reweigh(AT_WALL + special.expit(8 * (inside - 1)))
        self.means = np.repeat(means[:, None], len(points), axis=1)
        self.covariances = np.repeat(np.diag(sigmas**2)[..., None], len(points), axis=2)
        self.means[POSITION] = points.T
        self.covariances[POSITION, POSITION] = np.diag((OVERLAP * cell) ** 2)[..., None]

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the covariance of the whole sum."""
        mean = self.means @ self.weights
        offsets = self.means - mean[:, None]
        return mean, self.covariances @ self.weights + offsets * self.weights @ offsets.T

    def samples(self, count: int, random: np.random.Generator) -> Floats:
        """`(rows, count)`. Each component gives its share of them, to within one."""
        steps = (np.arange(count) + random.random()) / count
        cells = random.permutation(self.weights.cumsum()[:-1].searchsorted(steps))
        covariances = self.covariances[..., cells].T + 1e-9 * np.eye(len(self.means))
        draws = random.standard_normal((count, len(self.means), 1))
        return np.asarray(
            self.means[:, cells] + (np.linalg.cholesky(covariances) @ draws)[..., 0].T
        )

    def advance(self, kept: Floats, added: Floats) -> None:
        """Multiply each row by its share in `kept`, and add noise of covariance `added`."""
        for row in np.flatnonzero(kept != 1):
            for values in (self.means[row], self.covariances[row], self.covariances[:, row]):
                values *= kept[row]
        self.covariances[added != 0] += added[added != 0, None]

    def update(
        self, predicted: Floats, gradients: Floats, noise: Floats, axis: Floats, likelihood: Floats
    ) -> None:
        """By any `likelihood`, over an even `axis`, of a quantity that the state predicts.

        Each component takes the mean and the variance that the quantity then has (assumed density
        filtering). So it follows a peak of the likelihood near it, and ignores one far away.
        """
        along = np.einsum("ijn,jn->in", self.covariances, gradients)
        variances = np.sum(along * gradients, axis=0) + noise
        evidence, shifts, ratios = _posteriors(predicted, np.sqrt(variances), axis, likelihood)
        along /= np.sqrt(variances)
        self.means += along * shifts
        self.covariances -= (along * (1 - ratios))[:, None] * along
        self._reweigh(evidence)

    def fuse(self, fix: Belief, confidence: float, area_m2: float) -> None:
        """By a position that is right with this probability, or else anywhere in this area."""
        spreads = self.covariances[POSITION, POSITION].T + fix.covariance
        inverses, residuals = np.linalg.inv(spreads), fix.position - self.means[POSITION].T
        pulls = np.einsum("nij,nj->ni", inverses, residuals)
        right = confidence * np.exp(-np.sum(pulls * residuals, axis=1) / 2)
        right /= math.tau * np.sqrt(np.linalg.det(spreads))
        evidence = right + (1 - confidence) / area_m2
        shares = (right / evidence)[:, None, None]
        shrinking = shares * (inverses - (1 - shares) * pulls[:, None] * pulls[..., None])
        along = self.covariances[:, POSITION].transpose(2, 0, 1)
        self.means += (shares * along @ pulls[..., None])[..., 0].T
        self.covariances -= (along @ shrinking @ along.mT).T
        self._reweigh(evidence)

    def _reweigh(self, evidence: Floats) -> None:
        weights = self.weights * evidence
        self.weights = np.maximum(weights / weights.sum(), LEAST_WEIGHT)


def _posteriors(
    means: Floats, sigmas: Floats, axis: Floats, likelihood: Floats
) -> tuple[Floats, Floats, Floats]:
    """For Gaussian priors: the evidence, and the posterior's mean and variance in their σ."""
    scores = np.linspace(-3.5, 3.5, 57)
    points = (means[:, None] + sigmas[:, None] * scores - axis[0]) / (axis[1] - axis[0])
    values = likelihood.take((points + 0.5).astype(np.intp), mode="clip")
    prior = special.softmax(-(scores**2) / 2)
    evidence, first, second = (prior * scores ** np.arange(3)[:, None]) @ values.T
    return evidence, first / evidence, second / evidence - (first / evidence) ** 2
