import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.simulation import SourceTruth, Truth
from sonomesh.live.scoring import RunningMedian, Scorer, pair_errors


def truth(sample, *xs, run=0, sounding=True):
    sources = [SourceTruth(position=(x, 0, 0), sounding=sounding) for x in xs]
    return Truth(run=run, sample=sample, sources=sources)


@given(st.lists(st.floats(0, 100), min_size=1))
def test_the_running_median_is_the_median_to_three_digits(distances):
    running = RunningMedian()
    for distance in distances:
        running.add(distance)
    assert running.median() == pytest.approx(statistics.median(distances), rel=0.006, abs=2e-4)


def test_the_running_median_holds_a_bounded_number_of_values():
    running = RunningMedian()
    for distance in np.random.default_rng(0).uniform(0, 10, 20_000):
        running.add(distance)
    assert len(running.counts) <= 2801


def test_pairing_is_not_greedy():
    assert pair_errors([(1, 0, 0), (3, 0, 0)], [(1.5, 0, 0), (-1, 0, 0)]) == [2, 1.5]


def test_an_estimate_meets_the_truth_of_its_own_time():
    scorer = Scorer()
    for step in range(20):
        scorer.learn(truth(4800 * step, step), now_s=50 + step / 10)
    assert scorer.score(50.702, [(7.5, 0, 0)]) == [0.5]
    assert scorer.score(60, [(7.5, 0, 0)]) == [None]
    assert scorer.errors.median() == 0.5


def test_a_restarted_simulator_starts_a_new_truth():
    scorer = Scorer()
    scorer.learn(truth(0, 1), now_s=0)
    scorer.learn(truth(100, 4, run=1), now_s=0.1)
    assert scorer.score(0.1, [(4, 0, 0)]) == [0]


def test_missed_and_extra_sources_are_counted():
    scorer = Scorer()
    scorer.learn(truth(0, 1, 2, 3), now_s=0)
    scorer.learn(truth(48_000, 1, sounding=False), now_s=1)
    scorer.score(0, [(1, 0, 0)])
    assert scorer.score(1, [(1, 0, 0)]) == [None]
    assert (scorer.missed, scorer.extra) == (2, 1)
