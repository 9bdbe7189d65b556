"""The model `best`: bearings from onsets, gathered on a grid, with no training in the room."""

import math
from collections.abc import Sequence

import numpy as np

from binaural_robot.bearing import match
from binaural_robot.belief import Belief, entropy
from binaural_robot.geometry import GRID_M, Floor, Pose, azimuth_distance
from binaural_robot.grid_filter.drift import OdometryDrift
from binaural_robot.grid_filter.grid import Grid
from binaural_robot.mixture import Mixture
from protocol.arrays import Floats
from protocol.head import Head

# The likelihood is a mixture of a sharp, a broad and a flat one: (weight, nats per unit of match).
TEMPERINGS = ((0.88, 0.15), (0.1, 0.05), (0.02, 0.0))
SIZE_WEIGHT = 0.3  # echoes favour one size step after step, so its evidence is discounted
VARIANCE_INFLATION = 1.3  # neighbouring steps hear the same echoes, so their errors correlate
BIAS_M = 0.03  # that the floor's and walls' echoes leave, however many steps are heard
HORIZON = 14  # steps along a move, as a single one gives next to no parallax
LOOKAHEAD_SOURCES = 48
BEARING_SIGMA_RAD = math.radians(2.0)  # a usual bearing's error
NEAR_M = 1.0  # coming closer than this is not counted as a gain
TARGET_SIGMA_M = 0.07  # nor is a standard deviation smaller than this
EXPLORATION_STEPS = 80  # a few more will not reduce what is still uncertain by then
SAME_POSE = 0.02  # metres or radians, within which the echoes, and so the errors, repeat
FORGETTING = 0.9  # at each step, of the share of steps that had onsets


class BestLocalizer:
    def __init__(
        self, head: Head, room: Floor, odometry_error: float, random: np.random.Generator
    ) -> None:
        self._head, self._room, self._random = head, room, random
        self._grid, self._drift = Grid(room), OdometryDrift(odometry_error)
        self._pending_m2 = 0.0
        self._steps, self._heard_share = 0, 1.0
        self._heard_at, self._repeats = Pose(math.inf, math.inf, 0), 0

    @property
    def belief(self) -> Belief:
        own = self._grid.belief
        shared = self._drift.at(own.position) + BIAS_M**2 * np.eye(2)
        return Belief(own.position, VARIANCE_INFLATION * own.covariance + shared)

    def samples(self, count: int) -> Floats:
        return self._grid.samples(count, self._random)

    def observe(self, audio: Floats, pose: Pose) -> None:
        self._move_to(pose)
        self._steps += 1
        scores = match(audio, self._head)
        self._heard_share += (1 - FORGETTING) * ((scores is not None) - self._heard_share)
        if scores is None:
            return
        if math.dist(pose, self._heard_at) > SAME_POSE:
            self._heard_at, self._repeats = pose, 0
        self._repeats += 1
        self._grid.update_by_azimuth(_likelihood(scores) ** (1 / self._repeats), pose)

    def fuse(self, fix: Belief, confidence: float) -> None:
        spread = fix.covariance + self._drift.at(fix.position)
        spread = spread + self._grid.cell_m**2 / 4 * np.eye(2)
        near = Mixture.of(Belief(fix.position, spread)).densities(self._grid.points)
        self._grid.update(confidence * near + (1 - confidence) / math.prod(self._room))

    def expected_entropies(self, poses: Sequence[Pose]) -> Floats:
        """After `HORIZON` bearings straight on from each pose, by their Fisher information."""
        paths = np.repeat(np.array(poses)[:, None], HORIZON, axis=1)
        along = np.stack([np.cos(paths[..., 2]), np.sin(paths[..., 2])], axis=2)
        paths[..., :2] += GRID_M * np.arange(HORIZON)[:, None] * along
        paths[..., 2] = 0
        sources = self.samples(LOOKAHEAD_SOURCES)
        azimuths, distances_m = azimuth_distance(paths[:, None], sources[:, None])
        across = np.stack([-np.sin(azimuths), np.cos(azimuths)], axis=3)
        across /= BEARING_SIGMA_RAD * np.maximum(distances_m, NEAR_M)[..., None]
        across *= self._heard_share**1.5  # rare onsets are also poor ones, not worth waiting for
        across /= 1 + (self._steps / EXPLORATION_STEPS) ** 4
        known = np.linalg.inv(self._grid.belief.covariance) + across.mT @ across
        floor = TARGET_SIGMA_M**2 * np.eye(2) + self._drift.at(self._grid.belief.position)
        return np.asarray(entropy(np.linalg.inv(known) + floor).mean(axis=1))

    def _move_to(self, pose: Pose) -> None:
        """The odometry's drift diffuses the evidence of earlier steps."""
        source = self._grid.belief.position
        before = self._drift.at(source)
        self._drift.move_to(pose)
        self._pending_m2 += np.trace(self._drift.at(source) - before) / 2
        if self._pending_m2 > self._grid.cell_m**2 / 2:  # the grid cannot show less
            self._grid.spread(math.sqrt(self._pending_m2))
            self._pending_m2 = 0.0


def _likelihood(scores: Floats) -> Floats:
    """Of each size and direction, with a mean of 1."""
    peaks = scores.max(axis=1, keepdims=True)
    scores = scores - peaks + SIZE_WEIGHT * (peaks - peaks.max())
    shares, gains = np.array(TEMPERINGS).T
    each = np.exp(gains[:, None, None] * scores)
    return np.asarray(np.tensordot(shares / each.mean(axis=(1, 2)), each, 1))
