"""The model `best`: it locates the source from ITDs, and learns the head's own ITDs meanwhile."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from binaural_robot.bearing import ITD_STEP_US, ITDS_US, itd_curve, match
from binaural_robot.belief import Belief, entropy
from binaural_robot.geometry import GRID_M, Floor, Pose
from binaural_robot.grid_filter import state
from binaural_robot.grid_filter.gaussian_sum import GaussianSum
from binaural_robot.grid_filter.state import POSITION
from protocol.arrays import Floats
from protocol.head import Head

# The likelihood is a mixture of a sharp, a broad and a flat one: (weight, nats per unit of match).
TEMPERINGS = ((0.7, 0.33), (0.24, 0.11), (0.06, 0.0))
BLUR_US = 3.0  # the least width of its peaks
HORIZON = 14  # steps along a move, as a single one gives next to no parallax
LOOKAHEAD_POSES = 4  # stand for those steps
LOOKAHEAD_STATES = 48
USUAL_SIGMA_US = 30.0  # of a step's ITD near the source
FAR_SIGMA_US_M = 10.0  # and for each metre away, as the direct sound fades into the echoes
TARGET_SIGMA_M = 0.07  # a standard deviation smaller than this is not counted as a gain
EXPLORATION_STEPS = 80  # a few more will not reduce what is still uncertain by then
SAME_POSE = 0.02  # metres or radians, within which the echoes, and so the errors, repeat
FORGETTING = 0.9  # at each step, of the share of steps that had onsets


class BestLocalizer:
    def __init__(
        self, head: Head, room: Floor, odometry_error: float, random: np.random.Generator
    ) -> None:
        self._head, self._room, self._random = head, room, random
        self._odometry_error = odometry_error
        self._filter = GaussianSum(room, *state.prior(itd_curve(head)))
        self._pose: Pose | None = None
        self._steps, self._heard_share = 0, 1.0
        self._heard_at, self._repeats = Pose(math.inf, math.inf, 0), 0

    @property
    def belief(self) -> Belief:
        mean, covariance = self._filter.moments()
        return Belief(mean[POSITION], covariance[POSITION, POSITION])

    def samples(self, count: int) -> Floats:
        return self._filter.samples(count, self._random)[POSITION].T

    def observe(self, audio: Floats, pose: Pose) -> None:
        self._filter.advance(*state.transition(self._pose or pose, pose, self._odometry_error))
        self._pose, self._steps = pose, self._steps + 1
        scores = match(audio, self._head)
        self._heard_share += (1 - FORGETTING) * ((scores is not None) - self._heard_share)
        if scores is None:
            return
        if math.dist(pose, self._heard_at) > SAME_POSE:
            self._heard_at, self._repeats = pose, 0
        self._repeats += 1
        likelihood = _likelihood(scores.max(axis=0)) ** (1 / self._repeats)
        self._filter.update(*state.predict(self._filter.means, np.array(pose)), ITDS_US, likelihood)

    def fuse(self, fix: Belief, confidence: float) -> None:
        self._filter.fuse(fix, confidence, math.prod(self._room))

    def expected_entropies(self, poses: Sequence[Pose]) -> Floats:
        """After `HORIZON` steps straight on from each pose, by a Kalman update at sampled states.

        The state holds the head, so a move also counts for what it teaches about that.
        """
        x, y, headings = np.array(poses).T[..., None, None]
        ahead_m = GRID_M * HORIZON * (np.arange(LOOKAHEAD_POSES) + 0.5) / LOOKAHEAD_POSES
        x, y = x + ahead_m * np.cos(headings), y + ahead_m * np.sin(headings)
        paths = np.array(np.broadcast_arrays(x, y, headings))  # (3, moves, 1, poses)
        states = self._filter.samples(LOOKAHEAD_STATES, self._random)[:, None, :, None]
        _, gradients, noise = state.predict(states, paths)
        distances_m = np.linalg.norm(states[POSITION] - paths[:2], axis=0)
        noise = noise + USUAL_SIGMA_US**2 + (FAR_SIGMA_US_M * distances_m) ** 2
        worth = self._heard_share**3  # rare onsets are also poor ones, not worth waiting for
        worth /= (1 + (self._steps / EXPLORATION_STEPS) ** 4) ** 2
        rows = np.moveaxis(gradients * np.sqrt(worth * HORIZON / LOOKAHEAD_POSES / noise), 0, -1)
        _, covariance = self._filter.moments()
        cross = rows @ covariance
        innovations = cross @ rows.mT + np.eye(LOOKAHEAD_POSES)
        gained = cross[..., POSITION].mT @ np.linalg.solve(innovations, cross[..., POSITION])
        left = covariance[POSITION, POSITION] - gained + TARGET_SIGMA_M**2 * np.eye(2)
        return np.asarray(entropy(left).mean(axis=1))


def _likelihood(scores: Floats) -> Floats:
    """Of each ITD, with a mean of 1."""
    shares, gains = np.array(TEMPERINGS).T
    each = np.exp(gains[:, None] * (scores - scores.max()))
    return ndimage.gaussian_filter1d(shares / each.mean(axis=1) @ each, BLUR_US / ITD_STEP_US)
