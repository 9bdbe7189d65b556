"""What the filter estimates beside the source's position, and the ITD that all of it predicts."""

import math

import numpy as np

from binaural_robot.bearing import SINES, harmonics
from binaural_robot.geometry import Pose
from protocol.arrays import Floats

# The rows of a state.
POSITION = slice(0, 2)  # of the source in the room, in m
DRIFT = slice(2, 5)  # of the odometry's frame: a shift in m, and a small rotation about the origin
HEIGHT = 5  # the square of the source's height above or below the ears, in m²
ECHOES = 6  # the bias that the echoes give the ITD about here, in µs
CURVE = slice(7, 9 + SINES)  # the true head's ITD over azimuth: weights of `harmonics`, in µs
SIZE = CURVE.stop

HEIGHT_M2, HEIGHT_SIGMA_M2 = 0.05, 0.15
NEAR_M2 = 0.3  # keeps the height's effect finite at the head
ECHOES_SIGMA_US = 5.0
ECHOES_REACH_M = 0.7  # of travel, over which that bias changes
# How heads differ: unlike microphones, a nose that points aside, size, ears further back, detail.
CURVE_SIGMAS_US = np.array([6.0, 22.0, 45.0, 24.0, 16.0, 12.0, 8.0, 6.0])
AHEAD_SIGMA_US, ASIDE_SIGMA_US = 3.0, 20.0  # of a step's ITD, however sharp its match


def prior(curve: Floats) -> tuple[Floats, Floats]:
    """The means and standard deviations, `(SIZE,)`, for a head assumed to have this ITD curve."""
    means, sigmas = np.zeros((2, SIZE))
    means[HEIGHT], means[CURVE] = HEIGHT_M2, curve
    sigmas[HEIGHT], sigmas[ECHOES] = HEIGHT_SIGMA_M2, ECHOES_SIGMA_US
    sigmas[CURVE] = CURVE_SIGMAS_US
    return means, sigmas


def transition(last: Pose, pose: Pose, odometry_error: float) -> tuple[Floats, Floats]:
    """The share of each row that a move keeps, and the covariance that it adds.

    A move is a turn and then a straight drive, each off by a share of itself.
    """
    turn = math.remainder(pose.heading - last.heading, math.tau)
    errors = np.array(
        [[turn * last.y, -turn * last.x, turn], [pose.x - last.x, pose.y - last.y, 0]]
    )
    kept, added = np.ones(SIZE), np.zeros((SIZE, SIZE))
    added[DRIFT, DRIFT] = odometry_error**2 * errors.T @ errors
    kept[ECHOES] = math.exp(-math.dist(last[:2], pose[:2]) / ECHOES_REACH_M)
    added[ECHOES, ECHOES] = (1 - kept[ECHOES] ** 2) * ECHOES_SIGMA_US**2
    return kept, added


def predict(states: Floats, poses: Floats) -> tuple[Floats, Floats, Floats]:
    """The ITDs in µs, their gradients by the state, and the variances of their noise.

    `states` is `(SIZE, ...)` and `poses` `(3, ...)`, which broadcast.
    """
    (x, y), (shift_x, shift_y, rotation) = states[POSITION], states[DRIFT]
    east, north = x + shift_x - rotation * y - poses[0], y + shift_y + rotation * x - poses[1]
    squares_m2 = east**2 + north**2 + 1e-4
    values, slopes = harmonics(np.arctan2(north, east) - poses[2])
    level_us = np.sum(states[CURVE] * values, axis=0)
    # An elevation φ shortens the ITD by cos φ, which is about 1 − height² / (2 · distance²).
    by_height = -level_us / (2 * (squares_m2 + NEAR_M2))
    turning = np.sum(states[CURVE] * slopes, axis=0) / squares_m2
    by_x, by_y = -turning * north, turning * east
    rows = [by_x, by_y, by_x, by_y, by_y * x - by_x * y, by_height, np.ones_like(by_x), *values]
    variances = AHEAD_SIGMA_US**2 + (ASIDE_SIGMA_US * values[2] ** 4) ** 2
    return level_us + by_height * states[HEIGHT] + states[ECHOES], np.array(rows), variances
