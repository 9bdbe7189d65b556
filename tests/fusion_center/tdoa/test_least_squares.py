"""The Gauss–Newton solver, against the dense equations and on one source."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.free_field import LAYOUT, MICROPHONES

from fusion_center.tdoa.least_squares import Guesses, NormalEquations, Problem
from fusion_center.tdoa.multilateration import multilaterate


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_the_schur_complement_gives_the_dense_normal_equations(seed):
    random = np.random.default_rng(seed)
    ranges_m, heard = random.uniform(1, 5, (6, 7)), random.random((6, 7)) < 0.95
    prior, stds, far = (
        random.normal(size=(7, 5)),
        random.uniform(0.1, 1, (7, 5)),
        np.full(3, 99),
    )
    problem = Problem(ranges_m, heard, random.normal(size=6), prior, stds, 0.0, -far, far)
    start = np.concatenate([random.normal(size=35), random.normal(size=24)])

    def guesses(values):
        return Guesses(values[:35].reshape(1, 7, 5), values[35:].reshape(1, 6, 4))

    def residuals(values):
        return problem.residuals_m(guesses(values)).ravel()

    slopes = np.array(
        [(residuals(start - h) - residuals(start + h)) / 2e-6 for h in 1e-6 * np.eye(59)]
    )
    weights = 4 * heard.ravel() / (1 + residuals(start) ** 2)
    dense = slopes * weights @ slopes.T + np.diag([*(stds.ravel() ** -2 + 4e-4), *[4e-3] * 24])
    pulls = slopes @ (weights * residuals(start))
    pulls[:35] -= (start[:35] - prior.ravel()) / stds.ravel() ** 2
    normal = NormalEquations(problem, guesses(start), 1.0)
    steps = normal.node_steps()
    ours = np.concatenate([steps.ravel(), normal.source_steps(steps).ravel()])
    np.testing.assert_allclose(ours, np.linalg.solve(dense, pulls), atol=1e-4)


def test_a_position_is_found_despite_one_wrong_arrival():
    random = np.random.default_rng(0)
    found = 0
    for point in random.uniform((1, 1, 1), (5, 4, 2), (50, 3)):
        ranges_m = np.linalg.norm(MICROPHONES - point, axis=1) + 1000
        ranges_m[random.integers(8)] += random.uniform(0.5, 3)
        found += np.linalg.norm(multilaterate(MICROPHONES, ranges_m, LAYOUT, None) - point) < 0.03
    assert found >= 46
