"""Clusters of sounds, and the drifts that they show."""

import numpy as np

from fusion_center.sync.clock_model import ClockModel
from fusion_center.tdoa.observations import Observation, ObservationClusters


def arrivals_from(seats_s):
    """Of five sounds at each seat, a second apart, on clocks that do not drift."""
    model, clusters, random = ClockModel(), ObservationClusters(), np.random.default_rng(0)
    names = tuple("abcdef"[: seats_s.shape[1]])
    clocks = tuple(range(1, len(names) + 1))
    for name, clock in zip(names, clocks, strict=True):
        model.attach(name, clock, 0, 0)
    for time_s, seat_s in enumerate(seats_s.repeat(5, axis=0)):
        heard_s = random.normal(seat_s, 20e-6)[:, None]
        clusters.add(Observation(time_s, names, clocks, heard_s), model)
    return clusters.arrivals(model, names)


def test_two_seats_that_are_taken_for_one_do_not_pass_for_a_drift():
    seats_s = np.random.default_rng(1).uniform(0, 0.01, (4, 6))
    seats_s[3] = seats_s[2] + np.array([0, 0, 0, 0, 0, 2e-3])
    arrivals = arrivals_from(seats_s)
    assert len(arrivals.times_s) == 3
    assert (np.abs(arrivals.drifts) < 3 * np.array(arrivals.drift_errors)).all()


def test_five_nodes_tell_two_seats_apart_though_four_hear_them_alike():
    assert len(arrivals_from(np.array([[0, 0, 0, 0, 0], [0, 0, 0, 0, 2e-3]])).times_s) == 2
