"""The Gaussian mixture sigma-point particle filter of van der Merwe and Wan, for a still source."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from binaural_robot.geometry import Floor
from binaural_robot.mixture import Mixture
from protocol.arrays import Floats

INITIAL_VARIANCE = 1.5  # m², of each of nine components
PROCESS_M = 0.01  # in a step
PARTICLES = 2500
UPDATED_SHARE = 0.8  # of the particles; the rest cover what a linear update overlooks
MOST_SQUARES = 25.0  # one wild measurement must not rule out the true position
# Julier's sigma points in two dimensions, with κ = 1.
SIGMA_STEPS = np.sqrt(3) * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
SIGMA_WEIGHTS = np.array([2, 1, 1, 1, 1]) / 6

Model = Callable[[Floats], Floats]
"""The measurement that a source at each point `(..., 2)` would give, with noise of variance 1."""


def initial_mixture(room: Floor) -> Mixture:
    shares = (np.indices((3, 3)).reshape(2, -1).T + 0.5) / 3
    covariances = np.tile(INITIAL_VARIANCE * np.eye(2), (9, 1, 1))
    return Mixture(np.full(9, 1 / 9), shares * room, covariances)


def likelihood(squares: Floats) -> Floats:
    return np.asarray(np.exp(-np.minimum(squares, MOST_SQUARES) / 2))


def update(
    mixture: Mixture, model: Model, measured: Floats, room: Floor, random: np.random.Generator
) -> Mixture:
    prior = replace(mixture, covariances=mixture.covariances + PROCESS_M**2 * np.eye(2))
    updated = unscented(prior, model, measured)
    count = round(UPDATED_SHARE * PARTICLES)
    points = np.vstack([updated.samples(count, random), prior.samples(PARTICLES - count, random)])
    before, after = (each.densities(points).sum(axis=0) for each in (prior, updated))
    weights = likelihood(np.sum((model(points) - measured) ** 2, axis=1))
    weights *= before / (UPDATED_SHARE * after + (1 - UPDATED_SHARE) * before)
    weights *= np.all((points > 0) & (points < room), axis=1)
    return updated.refitted(points, weights) if weights.any() else prior


def unscented(mixture: Mixture, model: Model, measured: Floats) -> Mixture:
    """Each component after an unscented Kalman update, weighted by how well it predicted."""
    steps = SIGMA_STEPS @ np.linalg.cholesky(mixture.covariances).mT
    predicted = model(mixture.means[:, None] + steps)
    expected = SIGMA_WEIGHTS @ predicted
    spread = predicted - expected[:, None]
    innovation = spread.mT * SIGMA_WEIGHTS @ spread + np.eye(len(measured))
    cross = steps.mT * SIGMA_WEIGHTS @ spread
    inverse, residual = np.linalg.inv(innovation), (measured - expected)[..., None]
    squares = (residual.mT @ inverse @ residual).ravel()
    fits = likelihood(squares) / np.sqrt(np.linalg.det(innovation))
    return Mixture(
        mixture.weights * fits / (mixture.weights @ fits),
        mixture.means + (cross @ inverse @ residual)[..., 0],
        mixture.covariances - cross @ inverse @ cross.mT,
    )
