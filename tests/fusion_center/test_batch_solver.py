"""The batch solver on made-up arrivals, and against the plain dense equations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.free_field import LAYOUT, MICROPHONES

from fusion_center.survey.microphones import find_microphones
from fusion_center.sync.clock_offsets import find_clocks
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.least_squares import Guesses, Normal, Problem
from fusion_center.tdoa.observations import Arrivals
from fusion_center.tdoa.procrustes import fitted

SPEED = LAYOUT.speed_of_sound
OFFSETS_S = np.linspace(-0.01, 0.01, 8)


def places_of(count, seed, low=(1, 1, 0.8), high=(5, 4, 2)):
    return np.random.default_rng(seed).uniform(low, high, (count, 3))


def arrivals_of(places, seed=0, microphones=MICROPHONES, drift=0.0, echoes=0.02):
    random, times_s = np.random.default_rng(seed), np.arange(len(places), dtype=float)
    ranges_m = np.linalg.norm(places[:, None] - microphones, axis=2)
    ranges_m += random.normal(0, 0.003, ranges_m.shape) + random.uniform(0, 9, (len(places), 1))
    ranges_m += (random.random(ranges_m.shape) < echoes) * random.uniform(0.3, 3, ranges_m.shape)
    delays_s = (
        ranges_m / SPEED - OFFSETS_S - np.outer(times_s - times_s[-1], random.normal(0, drift, 8))
    )
    return Arrivals(
        names=list(LAYOUT.names),
        time_s=times_s[-1],
        times_s=times_s,
        delays_s=delays_s.tolist(),
        leads_s=np.zeros_like(delays_s).tolist(),
        drifts=[0] * 8,
        one_clock_s=[0] * 8,
        drift_errors=[max(drift, 1e-6)] * 8,
    )


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_eliminating_the_places_gives_the_dense_normal_equations(seed):
    random = np.random.default_rng(seed)
    ranges_m, heard = random.uniform(1, 5, (6, 7)), random.random((6, 7)) < 0.95
    prior, deviations, far = (
        random.normal(size=(7, 5)),
        random.uniform(0.1, 1, (7, 5)),
        np.full(3, 99),
    )
    problem = Problem(
        ranges_m, 0 * ranges_m, heard, random.normal(size=6), prior, deviations, -far, far
    )
    start = np.concatenate([random.normal(size=35), random.normal(size=24)])

    def guesses(values):
        return Guesses(values[:35].reshape(1, 7, 5), values[35:].reshape(1, 6, 4))

    def residuals(values):
        return problem.residuals(guesses(values))[0].ravel()

    slopes = np.array(
        [(residuals(start - h) - residuals(start + h)) / 2e-6 for h in 1e-6 * np.eye(59)]
    )
    weights = 4 * heard.ravel() / (1 + residuals(start) ** 2)
    dense = slopes * weights @ slopes.T + np.diag(
        [*(deviations.ravel() ** -2 + 4e-4), *[4e-3] * 24]
    )
    pulls = slopes @ (weights * residuals(start))
    pulls[:35] -= (start[:35] - prior.ravel()) / deviations.ravel() ** 2
    normal = Normal(problem, guesses(start), 1.0)
    steps = normal.node_steps()
    ours = np.concatenate([steps.ravel(), normal.place_steps(steps).ravel()])
    np.testing.assert_allclose(ours, np.linalg.solve(dense, pulls), atol=1e-4)


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_eight_places_give_the_clocks_and_one_never_does(seed):
    places = places_of(8, seed)
    _, solution = find_clocks(arrivals_of(places, seed), LAYOUT)
    assert np.std(solution.offsets_s - OFFSETS_S) < 100e-6
    with pytest.raises(NotEnoughError, match=r"too few places have been heard \([123]\)"):
        find_clocks(arrivals_of(places[[0] * 8], seed), LAYOUT)


def test_a_misplaced_microphone_is_left_out_of_the_lock():
    moved = MICROPHONES + np.outer(np.arange(8) == 2, [0.9, -0.7, 0])
    used, solution = find_clocks(arrivals_of(places_of(16, 1), microphones=moved), LAYOUT)
    assert used.names == list("abdefgh")
    assert np.std(solution.offsets_s - np.delete(OFFSETS_S, 2)) < 100e-6


@pytest.mark.parametrize("drift", [0, 30e-6])
def test_forty_places_give_the_microphones_within_their_stated_errors(drift):
    found = find_microphones(arrivals_of(places_of(40, 3), drift=drift), SPEED)
    errors_m = np.linalg.norm(fitted(found.microphones, MICROPHONES) - MICROPHONES, axis=1)
    assert errors_m.max() < 0.04
    assert (errors_m < 3 * found.errors_m).all()


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        (places_of(9, 0), "too few places"),
        (np.linspace((0.3, 0.3, 1.3), (5.7, 4.7, 1.3), 30), "one line"),
        (places_of(30, 0, (1, 1, 1.3), (5, 4, 1.3)), "one height"),
    ],
    ids=["few", "line", "height"],
)
def test_a_survey_refuses_and_says_why(places, cause):
    with pytest.raises(NotEnoughError, match=cause):
        find_microphones(arrivals_of(places), SPEED)


def test_arrivals_that_come_from_no_places_are_refused():
    noise = arrivals_of(places_of(30, 0), echoes=0.9)
    for solve in (lambda: find_clocks(noise, LAYOUT), lambda: find_microphones(noise, SPEED)):
        with pytest.raises(NotEnoughError):
            solve()
