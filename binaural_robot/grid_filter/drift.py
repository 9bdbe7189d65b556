"""How far the odometry's frame may have slipped from the room's."""

import math

import numpy as np

from binaural_robot.geometry import Pose
from protocol.arrays import Floats


class Drift:
    """The covariance of a small turn about the origin and a shift, which is that slip."""

    def __init__(self, odometry_error: float) -> None:
        self._error = odometry_error
        self._slip = np.zeros((3, 3))
        self._last: Pose | None = None

    def move_to(self, pose: Pose) -> None:
        """A turn and then a straight drive, each off by a share of itself."""
        last, self._last = self._last or pose, pose
        turn = math.remainder(pose.heading - last.heading, math.tau)
        slips = np.array(
            [[turn * last.y, -turn * last.x, turn], [pose.x - last.x, pose.y - last.y, 0]]
        )
        self._slip += self._error**2 * slips.T @ slips

    def at(self, point: Floats) -> Floats:
        """The covariance, in m², that the slip gives a point of the odometry's frame."""
        lever = np.array([[1, 0, -point[1]], [0, 1, point[0]]])
        return np.asarray(lever @ self._slip @ lever.T)
