"""The poster's measurement models, y = WᵀΦ + n, fitted in the room where they are used."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from protocol.arrays import Floats

Kind = Literal["AD", "A"]

HARMONICS = 5
RIDGE = 1e-4  # for each example; Φ's powers of g are nearly dependent
NOISE_FACTOR = 2.0  # over the residual: neighbouring poses err alike, and the filter assumes not


@dataclass(frozen=True, eq=False)
class Regression:
    """AD predicts ITD, ILD and coherence from azimuth and distance; A the first two from azimuth.

    `whitener` takes features to units in which n is standard normal, and `weights` gives those.
    `noise_rms` is the ears' own noise, which the front end needs.
    """

    kind: Kind
    weights: Floats
    whitener: Floats
    noise_rms: float

    @classmethod
    def fit(
        cls, kind: Kind, azimuths: Floats, distances_m: Floats, features: Floats, noise_rms: float
    ) -> Self:
        """From the `(examples, 3)` features heard with the source at these positions."""
        basis = _basis(kind, azimuths, distances_m)
        used = np.eye(3)[:, : 3 if kind == "AD" else 2]
        gram = basis.T @ basis + RIDGE * len(basis) * np.eye(basis.shape[1])
        weights = np.linalg.solve(gram, basis.T @ features @ used)
        noise = NOISE_FACTOR * np.cov((features @ used - basis @ weights).T)
        whitener = np.linalg.inv(np.linalg.cholesky(noise)).T
        return cls(kind, weights @ whitener, used @ whitener, noise_rms)

    def predict(self, azimuths: Floats, distances_m: Floats) -> Floats:
        """The whitened features, `(..., 3)` for AD and `(..., 2)` for A."""
        return np.asarray(_basis(self.kind, azimuths, distances_m) @ self.weights)


def _basis(kind: Kind, azimuths: Floats, distances_m: Floats) -> Floats:
    """A: {1, sin nθ}. AD: {1, sin nθ, cos nθ} ⊗ {1, g, g²}, with g = 1 / (1 + distance)."""
    angles = np.multiply.outer(np.arange(1, HARMONICS + 1), azimuths).astype(np.float32)
    terms = np.concatenate([np.ones_like(angles[:1]), np.sin(angles)])
    if kind == "AD":
        terms, near = np.concatenate([terms, np.cos(angles)]), 1 / (1 + distances_m)
        terms = np.concatenate([terms, terms * near, terms * near**2])
    return np.moveaxis(terms, 0, -1)
