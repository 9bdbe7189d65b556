"""Orthogonal Procrustes analysis: compares shapes, which sound tells only up to a rigid motion."""

import numpy as np

from protocol.arrays import Floats


def motion(points: Floats, targets: Floats, hand: int | None = None) -> tuple[Floats, Floats]:
    """The rotation and shift that bring `points @ rotation + shift` nearest to the targets.

    By the SVD (Schönemann 1966). `hand` is the determinant: −1 mirrors, and None takes the better.
    """
    left, _, right = np.linalg.svd((points - points.mean(axis=0)).T @ targets)
    if hand is not None:
        left[:, -1] *= hand * np.sign(np.linalg.det(left @ right))
    return left @ right, targets.mean(axis=0) - points.mean(axis=0) @ left @ right


def fitted(points: Floats, targets: Floats) -> Floats:
    """The points `(points, 3)`, moved rigidly onto the targets and mirrored if that fits better."""
    rotation, shift = motion(points, targets)
    return np.asarray(points @ rotation + shift)


def largest_move_m(points: Floats, targets: Floats) -> float:
    """How far two shapes differ at their worst point, after that fit."""
    return float(np.linalg.norm(fitted(points, targets) - targets, axis=1).max())


def without_rigid_motion(covariance: Floats, points: Floats) -> Floats:
    """The covariance of the shape alone, from that of the points, `(points, 3, points, 3)`."""
    rotations = [np.cross(axis, points - points.mean(axis=0)) for axis in np.eye(3)]
    shifts = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
    rigid = np.reshape(rotations + shifts, (6, -1)).T
    rest = np.eye(points.size) - rigid @ np.linalg.pinv(rigid)
    return np.asarray(rest @ covariance.reshape(rest.shape) @ rest).reshape(covariance.shape)
