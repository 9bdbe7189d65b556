import numpy as np
import pytest

from fusion_center.sync.drift_fit import LONGEST_S, DriftFit

DRIFT, WAIT_S, JITTER_S = 70e-6, 0.005, 25e-6


def messages(times_s, waits_s):
    ups_s, downs_s = DRIFT * times_s + waits_s * [[1], [-1]]
    return [*zip(times_s, ups_s, strict=True)], [*zip(times_s, downs_s, strict=True)]


def errors(waits, runs=100):
    """Of the drift after two minutes, and the deviations that were stated."""
    random, times_s, fits = np.random.default_rng(0), np.arange(0, 120, 0.5), []
    for _ in range(runs):
        fit = DriftFit()
        fit.add(*messages(times_s, waits(random, (2, len(times_s)))))
        fits.append(fit.refit(0.0, JITTER_S))
    means, stds = np.transpose(fits)
    return means - DRIFT, stds


def test_two_minutes_of_wifi_give_the_drift_to_a_part_per_million():
    missed, stds = errors(lambda random, shape: random.exponential(WAIT_S, shape))
    assert np.sqrt(np.mean(missed**2)) < np.median(stds) < 1.3e-6


@pytest.mark.parametrize(
    "waits",
    [
        lambda random, shape: random.gamma(2, WAIT_S / 2, shape),
        lambda random, shape: random.lognormal(np.log(WAIT_S / 2), 1, shape),
        lambda random, shape: random.exponential(WAIT_S, shape) + random.normal(0, 2e-4, shape),
        lambda _, shape: np.zeros(shape),
    ],
)
def test_the_stated_error_holds_for_other_waits(waits):
    missed, stds = errors(waits)
    assert np.mean(np.abs(missed) < 3 * stds) >= 0.95


@pytest.mark.parametrize("steps_s", [(0.002, 0), (-0.002, 0), (0, 0.001), (0.001, 0.001)])
def test_a_new_route_is_no_drift(steps_s):
    def waits(random, shape):
        is_late = np.arange(shape[1]) > random.integers(shape[1])
        return random.exponential(WAIT_S, shape) + np.outer(steps_s, is_late)

    missed, stds = errors(waits)
    assert np.mean(np.abs(missed) < 3 * stds) >= 0.98


def test_it_tells_only_what_is_new_and_ends_as_the_crystal_wanders():
    random, fit, fitted_s = np.random.default_rng(1), DriftFit(), []
    for start_s in range(0, 3600, 4):
        fit.add(*messages(start_s + np.arange(4.0), random.exponential(WAIT_S, (2, 4))))
        fitted_s += [start_s] * bool(fit.refit(DRIFT, JITTER_S))
    assert 8 < len(fitted_s) < 16
    assert LONGEST_S / 2 < fitted_s[-1] <= LONGEST_S
