"""A Kalman filter's belief, over variables that have names and may come and go."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from protocol.arrays import Floats, Integers, centring

Key = tuple[str, str | int]  # what a variable is, and whose


@dataclass(eq=False)
class Gaussian:
    keys: dict[Key, int] = field(default_factory=dict)
    mean: Floats = field(default_factory=lambda: np.zeros(0))
    covariance: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    def __getitem__(self, key: Key) -> float:
        return float(self.mean[self.keys[key]])

    def at(self, keys: Iterable[Key]) -> Integers:
        return np.array([self.keys[key] for key in keys], int)

    def means(self, keys: Iterable[Key]) -> Floats:
        return self.mean[self.at(keys)]

    def copy(self) -> Self:
        return self.only(list(self.keys))

    def only(self, keys: Sequence[Key]) -> Self:
        """The marginal of these variables, as a copy."""
        kept = self.at(keys)
        order = {key: index for index, key in enumerate(keys)}
        return type(self)(order, self.mean[kept], self.covariance[np.ix_(kept, kept)])

    def about_mean(self, keys: Sequence[Key]) -> Floats:
        """The covariance of these variables, with their mean taken from each."""
        less_mean = centring(len(keys))
        return np.asarray(less_mean @ self.only(keys).covariance @ less_mean)

    def reset(self, key: Key, mean: float, deviation: float) -> None:
        """Add a variable, or forget all that was known of it."""
        if key not in self.keys:
            self.keys[key] = len(self.keys)
            self.mean, self.covariance = np.pad(self.mean, (0, 1)), np.pad(self.covariance, (0, 1))
        index = self.keys[key]
        self.covariance[index] = self.covariance[:, index] = 0
        self.mean[index], self.covariance[index, index] = mean, deviation**2

    def loosen(self, direction: dict[Key, float]) -> None:
        """Allow for a step of unknown size, with one deviation along this direction."""
        moved, step = self.at(direction), np.array(list(direction.values()))
        self.covariance[np.ix_(moved, moved)] += np.outer(step, step)

    def fade(self, deviations: dict[Key, float], kept: float) -> None:
        """Move these variables back towards a prior of zero and these deviations."""
        faded = self.at(deviations)
        self.mean[faded] *= kept
        self.covariance[faded] *= kept
        self.covariance[:, faded] *= kept
        self.covariance[faded, faded] += (1 - kept**2) * np.square(list(deviations.values()))

    def rows(self, sums: Sequence[dict[Key, float]]) -> Floats:
        """The matrix H of these weighted sums of the variables."""
        matrix = np.zeros((len(sums), len(self.keys)))
        for row, weights in zip(matrix, sums, strict=True):
            row[self.at(weights)] = list(weights.values())
        return matrix

    def update(self, rows: Floats, values: Floats, noise: Floats) -> None:
        """Learn that `rows @ x` was `values`, up to noise of this covariance."""
        # By Cholesky's factor, as variances of (0.1 s)² meet those of (10 µs)².
        shared = rows @ self.covariance
        factor = np.linalg.cholesky(shared @ rows.T + noise)
        white = np.linalg.solve(factor, np.column_stack([values - rows @ self.mean, shared]))
        self.mean = self.mean + white[:, 0] @ white[:, 1:]
        self.covariance = self.covariance - white[:, 1:].T @ white[:, 1:]
