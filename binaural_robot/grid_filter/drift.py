"""The uncertainty of the odometry's frame, relative to the room's."""

import math

import numpy as np

from binaural_robot.geometry import Pose
from protocol.arrays import Floats


class OdometryDrift:
    """The covariance of the frame's error: a shift (x, y) and a small rotation about the origin."""

    def __init__(self, odometry_error: float) -> None:
        self._error = odometry_error
        self._covariance = np.zeros((3, 3))
        self._last: Pose | None = None

    def move_to(self, pose: Pose) -> None:
        """A turn and then a straight drive, each off by a share of itself."""
        last, self._last = self._last or pose, pose
        turn = math.remainder(pose.heading - last.heading, math.tau)
        by_turn = [turn * last.y, -turn * last.x, turn]
        errors = np.array([by_turn, [pose.x - last.x, pose.y - last.y, 0]])
        self._covariance += self._error**2 * errors.T @ errors

    def at(self, point: Floats) -> Floats:
        """The covariance, in m², that the drift gives a point of the odometry's frame."""
        lever = np.array([[1, 0, -point[1]], [0, 1, point[0]]])
        return np.asarray(lever @ self._covariance @ lever.T)
