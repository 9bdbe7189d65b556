"""Sound tells a shape, but not where it stands or which way round: rough places tell that."""

import numpy as np

from protocol.arrays import Floats


def motion(points: Floats, targets: Floats, hand: int | None = None) -> tuple[Floats, Floats]:
    """The turn and shift that bring `points @ turn + shift` nearest to the targets.

    `hand` is the turn's determinant: −1 mirrors, and None takes the better.
    """
    shared = (points - points.mean(axis=0)).T @ (targets - targets.mean(axis=0))
    left, _, right = np.linalg.svd(shared)
    if hand is not None:
        left[:, -1] *= hand * np.sign(np.linalg.det(left @ right))
    turn = left @ right
    return turn, targets.mean(axis=0) - points.mean(axis=0) @ turn


def fitted(points: Floats, targets: Floats) -> Floats:
    turn, shift = motion(points, targets)
    return np.asarray(points @ turn + shift)


def largest_move_m(points: Floats, targets: Floats) -> float:
    """How far two shapes differ at their worst point, however each stands."""
    return float(np.linalg.norm(fitted(points, targets) - targets, axis=1).max())


def without_rigid_motion(covariance: Floats, points: Floats) -> Floats:
    """Of the shape alone, from that of the points, `(points, 3, points, 3)`."""
    turns = [np.cross(axis, points - points.mean(axis=0)) for axis in np.eye(3)]
    shifts = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
    rigid = np.reshape(turns + shifts, (6, -1)).T
    rest = np.eye(points.size) - rigid @ np.linalg.pinv(rigid)
    return np.asarray(rest @ covariance.reshape(rest.shape) @ rest).reshape(covariance.shape)
