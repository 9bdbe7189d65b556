"""A Kalman filter whose states have names, and may come and go."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.linalg.blas import dgemm

from protocol.arrays import Floats, Integers

Key = tuple[str, str | int]  # what a state is, and whose

REWEIGHTINGS = 4  # of a robust update, after which its weights hardly change


@dataclass(eq=False)
class KalmanFilter:
    """The mean and covariance of the states, and in `keys` the index of each."""

    keys: dict[Key, int] = field(default_factory=dict)
    mean: Floats = field(default_factory=lambda: np.zeros(0))
    covariance: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    def __getitem__(self, key: Key) -> float:
        return float(self.mean[self.keys[key]])

    def indices(self, keys: Iterable[Key]) -> Integers:
        return np.array([self.keys[key] for key in keys], int)

    def marginal(self, keys: Iterable[Key]) -> Self:
        """A copy with these states alone."""
        order = {key: index for index, key in enumerate(keys)}
        kept = self.indices(order)
        return type(self)(order, self.mean[kept], self.covariance[np.ix_(kept, kept)])

    def centred_covariance(self, keys: Sequence[Key]) -> Floats:
        """Of these states, with their average taken from each. A key may repeat."""
        rows = self.indices(keys)
        block = self.covariance[np.ix_(rows, rows)]
        block -= block.sum(axis=0) / len(rows)
        return np.asarray(block - block.sum(axis=1, keepdims=True) / len(rows))

    def reset(self, priors: Mapping[Key, tuple[float, float]]) -> None:
        """Add states, or forget all that was known of them. Each gets a mean and a deviation."""
        rows = np.array([self.keys.setdefault(key, len(self.keys)) for key in priors], int)
        if (size := len(self.keys)) > (known := len(self.mean)):
            covariance = np.zeros((size, size))
            covariance[:known, :known] = self.covariance
            self.mean, self.covariance = np.resize(self.mean, size), covariance
        self.covariance[rows] = self.covariance[:, rows] = 0
        self.mean[rows], stds = np.reshape([*priors.values()], (-1, 2)).T
        self.covariance[rows, rows] = stds**2

    def add_noise(self, direction: Mapping[Key, float]) -> None:
        """Process noise of one standard deviation along this direction g: P += g gᵀ."""
        moved, step = self.indices(direction), np.array(list(direction.values()))
        self.covariance[np.ix_(moved, moved)] += np.outer(step, step)

    def add_variances(self, keys: Iterable[Key], variances: Floats | float) -> None:
        """Process noise that is independent for each of these states."""
        rows = self.indices(keys)
        self.covariance[rows, rows] += variances

    def fade(self, stds: Mapping[Key, float], kept: float) -> None:
        """A Gauss–Markov step of these states, towards a prior of 0 ± `stds`."""
        faded = self.indices(stds)
        self.mean[faded] *= kept
        self.covariance[faded] *= kept
        self.covariance[:, faded] *= kept
        self.covariance[faded, faded] += (1 - kept**2) * np.square(list(stds.values()))

    def rows(self, sums: Sequence[Mapping[Key, float]]) -> Floats:
        """The observation matrix H of these weighted sums of the states."""
        matrix = np.zeros((len(sums), len(self.keys)))
        for row, weights in zip(matrix, sums, strict=True):
            row[self.indices(weights)] = list(weights.values())
        return matrix

    def update(self, rows: Floats, innovation: Floats, noise: Floats) -> None:
        """The measurement update (Kalman 1960), from H, z − Hx and the noise's covariance R."""
        # By the Cholesky factor, as variances of (0.1 s)² meet those of (10 µs)².
        used = np.flatnonzero(rows.any(axis=0))
        cross = rows[:, used] @ self.covariance[used]
        factor = np.linalg.cholesky(cross[:, used] @ rows[:, used].T + noise)
        white = np.linalg.solve(factor, np.column_stack([innovation, cross]))
        gains = white[:, 1:]
        self.mean = self.mean + white[:, 0] @ gains
        # P −= GᵀG in place: for a large site, a copy of P would cost more than the product.
        self.covariance = dgemm(-1, gains, gains, 1, self.covariance.T, 1, overwrite_c=True).T

    def robust_update(self, rows: Floats, innovation: Floats, scale: float, degrees: int) -> None:
        """The same for independent errors of Student's t, by variational Bayes on their variances.

        See Agamennoni, Nieto and Nebot (2012).
        """
        used = np.flatnonzero(rows.any(axis=0))
        spread = rows[:, used] @ self.covariance[np.ix_(used, used)] @ rows[:, used].T
        variances = np.full(len(rows), scale**2)
        for _ in range(REWEIGHTINGS):
            precision = np.linalg.inv(spread + np.diag(variances))
            residuals = variances * (precision @ innovation)
            squares = residuals**2 + variances - variances**2 * precision.diagonal()
            variances = (degrees * scale**2 + squares) / (degrees + 1)
        self.update(rows, innovation, np.diag(variances))
