"""The Kalman filter against the textbook equations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fusion_center.sync.kalman import KalmanFilter


@given(st.integers(0, 10_000))
def test_the_filter_agrees_with_the_dense_equations(seed):
    random = np.random.default_rng(seed)
    root, rows, values = (
        random.normal(size=(5, 5)),
        random.normal(size=(3, 5)),
        random.normal(size=3),
    )
    prior, mean, noise = root @ root.T + np.eye(5), random.normal(size=5), np.diag([0.1, 1, 2])
    state = KalmanFilter({("x", n): n for n in range(5)}, mean, prior.copy())
    state.update(rows, values - rows @ mean, noise)
    posterior = np.linalg.inv(np.linalg.inv(prior) + rows.T @ np.linalg.inv(noise) @ rows)
    evidence = np.linalg.solve(prior, mean) + rows.T @ np.linalg.solve(noise, values)
    np.testing.assert_allclose(state.covariance, posterior, atol=1e-9)
    np.testing.assert_allclose(state.mean, posterior @ evidence, atol=1e-9)


def test_fading_is_a_step_of_a_process_that_returns_to_its_prior():
    root, mean = np.random.default_rng(0).normal(size=(3, 3)), np.array([1.0, 2, 3])
    state = KalmanFilter({("x", n): n for n in range(3)}, mean.copy(), root @ root.T)
    state.fade({("x", 1): 2.0}, kept=0.6)
    step = np.diag([1, 0.6, 1])
    np.testing.assert_allclose(state.mean, step @ mean)
    noise = np.diag([0, 4 * (1 - 0.6**2), 0])
    np.testing.assert_allclose(state.covariance, step @ root @ root.T @ step + noise)


@given(st.integers(0, 10_000))
def test_a_robust_update_is_the_plain_one_but_for_a_gross_error(seed):
    random = np.random.default_rng(seed)
    rows, values = random.normal(size=(30, 2)), random.normal(0, 0.5, 30)
    plain, robust = (KalmanFilter({("x", 0): 0, ("x", 1): 1}, np.zeros(2), np.eye(2)) for _ in "ab")
    plain.update(rows[1:], values[1:], np.eye(29))
    values[0] = 300
    robust.robust_update(rows, values, 1, 3)
    np.testing.assert_allclose(robust.mean, plain.mean, atol=0.12)
    np.testing.assert_allclose(robust.covariance.diagonal(), plain.covariance.diagonal(), rtol=0.3)
