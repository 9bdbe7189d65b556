import numpy as np
import pytest

from protocol.codec.encoding import SAMPLE_RATE
from protocol.sample_clock import SampleClock

STEP = 1920


def followed(arrivals_s):
    clock = SampleClock()
    for number, now_s in enumerate(arrivals_s):
        clock.observe(1, number * STEP, now_s)
    return clock


def times_s(count):
    return np.arange(count) * STEP / SAMPLE_RATE


@pytest.mark.parametrize("drift_ppm", [-200, 0, 200])
def test_it_follows_a_drifting_crystal_through_jitter(drift_ppm):
    true_s = times_s(15_000) * (1 + drift_ppm * 1e-6)
    clock = followed(true_s + np.random.default_rng(0).exponential(0.003, len(true_s)))
    assert clock.count_at(true_s[-1]) == pytest.approx(14_999 * STEP, abs=0.001 * SAMPLE_RATE)


def test_a_backlog_after_a_pause_moves_nothing():
    arrivals_s = times_s(200)
    arrivals_s[100:] = 9.0
    assert followed(arrivals_s).count_at(9.0) == pytest.approx(9 * SAMPLE_RATE, abs=100)


def test_readings_that_stay_late_are_a_step():
    arrivals_s = times_s(200)
    arrivals_s[100:] += 0.5
    assert followed(arrivals_s).count_at(arrivals_s[-1]) == pytest.approx(199 * STEP, abs=50)


@pytest.mark.parametrize(("clock_id", "count"), [(2, 10**6), (1, 5)])
def test_a_new_id_or_a_count_that_falls_starts_afresh(clock_id, count):
    clock = followed(times_s(10))
    assert clock.observe(clock_id, count, 100.0) == 0
    assert (clock.id, clock.count_at(101.0)) == (clock_id, count + SAMPLE_RATE)
