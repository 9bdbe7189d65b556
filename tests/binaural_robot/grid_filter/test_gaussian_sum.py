"""The filter and its state, against plain equations."""

import numpy as np
import pytest
from scipy import stats

from binaural_robot.bearing import itd_curve
from binaural_robot.belief import Belief, moments
from binaural_robot.geometry import Pose
from binaural_robot.grid_filter import state
from binaural_robot.grid_filter.gaussian_sum import GaussianSum
from protocol.head import load_head


def prior():
    return state.prior(itd_curve(load_head()))


def test_the_gradients_are_those_of_the_predicted_itd():
    at, pose = prior()[0], np.array([2.0, 3.0, 0.4])
    at[state.POSITION], at[state.HEIGHT] = (5, 7), 0
    _, gradients, _ = state.predict(at[:, None], pose)
    steps = 0.005 * np.eye(state.SIZE)
    above, below = (state.predict(at[:, None] + each, pose)[0] for each in (steps, -steps))
    np.testing.assert_allclose(gradients[:, 0], (above - below) / 0.01, rtol=0.01, atol=0.02)


def test_a_turn_makes_far_positions_unsure_across_their_bearing():
    _, added = state.transition(Pose(2, 3, 0), Pose(2, 3, 1), 0.02)
    lever = np.array([[1, 0, -3], [0, 1, 7]])  # at (7, 3)
    assert lever @ added[state.DRIFT, state.DRIFT] @ lever.T == pytest.approx(np.diag([0, 0.1**2]))


def test_a_likelihood_of_two_peaks_and_a_doubtful_fix_follow_bayes_rule():
    def likelihood(sums, sigma):
        return 0.01 + stats.norm.pdf(sums, 7, sigma) + stats.norm.pdf(sums, 12, sigma) / 2

    filtered, fix = GaussianSum((10, 10), *prior()), Belief(np.array([4.0, 3.2]), np.eye(2) / 50)
    points = filtered.samples(100_000, np.random.default_rng(0))[state.POSITION].T
    gradients, axis = np.zeros_like(filtered.means), np.linspace(0, 20, 2001)
    gradients[state.POSITION] = 1
    sums = filtered.means[state.POSITION].sum(axis=0)
    filtered.update(sums, gradients, np.array(0.4**2), axis, likelihood(axis, 0.3))
    filtered.fuse(fix, 0.3, area_m2=100)

    near = stats.multivariate_normal.pdf(points, fix.position, fix.covariance)
    weights = likelihood(points.sum(axis=1), 0.5) * (0.3 * near + 0.7 / 100)
    (mean, covariance), (true_mean, true_covariance) = filtered.moments(), moments(points, weights)
    np.testing.assert_allclose(mean[state.POSITION], true_mean, atol=0.05)
    np.testing.assert_allclose(covariance[:2, :2], true_covariance, atol=0.15)
