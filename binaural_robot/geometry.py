"""Poses on the floor, the eight moves, and where a point lies from the head."""

import math
from typing import NamedTuple

import numpy as np

from protocol.arrays import Floats

STEP_S = 0.25
GRID_M = 0.1
MOVES = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]

Floor = tuple[float, float]  # a room's sides, or a point in it


class Pose(NamedTuple):
    """Metres from a corner, and where the nose points: radians from x towards y."""

    x: float
    y: float
    heading: float

    def neighbours(self) -> list["Pose"]:
        """Where each move ends, heading along it."""
        return [
            Pose(self.x + GRID_M * dx, self.y + GRID_M * dy, math.atan2(dy, dx)) for dx, dy in MOVES
        ]


def azimuth_distance(poses: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Azimuths, positive to the left, and distances; poses `(..., 3)` broadcast with `(..., 2)`."""
    east, north = points[..., 0] - poses[..., 0], points[..., 1] - poses[..., 1]
    return np.arctan2(north, east) - poses[..., 2], np.sqrt(east**2 + north**2)
