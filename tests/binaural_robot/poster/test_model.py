"""The poster's system, against plain equations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from binaural_robot.belief import entropy, moments
from binaural_robot.geometry import Pose, azimuth_distance
from binaural_robot.mixture import Mixture
from binaural_robot.poster import gmsppf
from binaural_robot.poster.features import features
from binaural_robot.poster.model import PosterLocalizer
from binaural_robot.poster.regression import Regression

ROOM = (10.0, 10.0)


def cues(azimuths, distances_m):
    return np.stack([np.sin(azimuths), np.sin(2 * azimuths) / 2, 1 / (1 + distances_m)], axis=-1)


@pytest.fixture(scope="module")
def regression():
    random = np.random.default_rng(0)
    azimuths, distances_m = random.uniform(-np.pi, np.pi, 2000), random.uniform(0.4, 10, 2000)
    heard = cues(azimuths, distances_m) + random.normal(0, 0.05, (2000, 3))
    return Regression.fit("AD", azimuths, distances_m, heard, 0)


def test_features_read_a_delay_a_level_difference_and_coherence():
    noise = np.random.default_rng(0).normal(size=(2, 4010))
    itd_ms, ild_db, coherence = features(np.array([2 * noise[0, 2:4002], noise[0, :4000]]), 0.01)
    assert (itd_ms, ild_db) == (pytest.approx(0.125, abs=0.03), pytest.approx(6, abs=0.1))
    assert coherence > 0.97 > 0.8 > features(noise, 0.01)[2]
    assert features(0.01 * noise, 0.01) is None


def test_the_regression_finds_the_cues_and_doubles_their_noise(regression):
    azimuths, distances_m = np.linspace(-3, 3, 50), np.linspace(0.5, 9, 50)
    plain = regression.predict(azimuths, distances_m) @ np.linalg.inv(regression.whitener)
    np.testing.assert_allclose(plain, cues(azimuths, distances_m), atol=0.04)
    noise = np.linalg.inv(regression.whitener @ regression.whitener.T)
    np.testing.assert_allclose(noise, 2 * 0.05**2 * np.eye(3), atol=6e-4)


@given(st.integers(0, 10_000))
def test_on_a_linear_model_the_unscented_update_is_kalmans(seed):
    random = np.random.default_rng(seed)
    root, rows, measured = (
        random.normal(size=(2, 2)),
        random.normal(size=(3, 2)),
        random.normal(size=3),
    )
    prior, mean = root @ root.T + 0.1 * np.eye(2), random.normal(size=2)
    mixture = Mixture(np.ones(1), mean[None], prior[None])
    after = gmsppf.unscented(mixture, lambda points: points @ rows.T, measured).belief
    gain = prior @ rows.T @ np.linalg.inv(rows @ prior @ rows.T + np.eye(3))
    np.testing.assert_allclose(after.position, mean + gain @ (measured - rows @ mean), atol=1e-8)
    np.testing.assert_allclose(after.covariance, prior - gain @ rows @ prior, atol=1e-8)


@settings(max_examples=5)
@given(st.integers(0, 10_000))
def test_the_filter_follows_bayes_rule_on_a_dense_grid(regression, seed):
    random = np.random.default_rng(seed)
    grid = (np.indices((200, 200)).reshape(2, -1).T + 0.5) / 20
    source, mixture = random.uniform(4, 8, 2), gmsppf.initial_mixture(ROOM)
    weights = mixture.densities(grid).sum(axis=0)
    for x in np.arange(2, 5, 0.5):

        def model(points, pose=np.array([x, 2, 0])):  # noqa: B008
            return regression.predict(*azimuth_distance(pose, points))

        measured = model(source) + random.normal(size=3)
        mixture = gmsppf.update(mixture, model, measured, ROOM, random)
        weights *= gmsppf.likelihood(np.sum((model(grid) - measured) ** 2, axis=1))
    mean, covariance = moments(grid, weights)
    residual = mixture.belief.position - mean
    assert residual @ np.linalg.solve(covariance, residual) < 0.2
    assert entropy(mixture.belief.covariance) == pytest.approx(entropy(covariance), abs=0.3)


def test_the_fast_look_ahead_ranks_the_moves_as_algorithm_1_does(regression):
    localizer = PosterLocalizer(regression, ROOM, np.random.default_rng(1))
    localizer.mixture = Mixture(np.ones(1), np.array([[6.0, 5.0]]), np.diag([0.5, 0.05])[None])
    poses = [
        Pose(5, 3.5, np.pi / 2),
        Pose(5, 3.5, -np.pi / 4),
        Pose(1, 5, 0),
        Pose(1, 5, np.pi / 2),
    ]
    printed = localizer.printed_entropies(poses, samples=60)
    fast = np.mean([localizer.expected_entropies(poses) for _ in range(10)], axis=0)
    assert np.ptp(printed) > 0.4
    np.testing.assert_allclose(fast, printed, atol=0.13)
    assert fast.argmin() == printed.argmin()
