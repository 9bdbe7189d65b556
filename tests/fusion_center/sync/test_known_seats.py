"""The clocks from talk at known seats, on plain geometric arrivals."""

import numpy as np
import pytest
from support.free_field import LAYOUT, MICROPHONES

from fusion_center.sync.known_seats import clocks_at_seats
from fusion_center.tdoa.observations import Arrivals

NOW_S = 30.0


def drawn_seats(random, count):
    return random.uniform((1, 1, 1), (5, 4, 1.8), (count, 3))


def arrivals_from(mouths, offsets_s, drifts, random):
    times_s = np.linspace(4, NOW_S, len(mouths))
    flights_s = np.linalg.norm(mouths[:, None] - MICROPHONES, axis=2) / LAYOUT.speed_of_sound
    delays_s = flights_s - offsets_s - np.outer(times_s - NOW_S, drifts)
    return Arrivals(
        names=LAYOUT.names,
        time_s=NOW_S,
        times_s=times_s.tolist(),
        delays_s=(delays_s + random.normal(0, 0.01, (len(mouths), 1))).tolist(),
        leads_s=(0 * delays_s).tolist(),
        drifts=drifts.tolist(),
        drift_errors=[1e-6] * 8,
        one_clock_s=[0] * 8,
    )


@pytest.mark.parametrize("seed", range(10))
def test_three_known_seats_among_other_sounds_give_the_offsets_within_their_stated_error(seed):
    random = np.random.default_rng(seed)
    seats, offsets_s = drawn_seats(random, 8), random.uniform(0, 0.02, 8)
    mouths = np.vstack([drawn_seats(random, 2), seats[:3] + random.normal(0, 0.015, (3, 3))])
    arrivals = arrivals_from(mouths, offsets_s, random.normal(0, 20e-6, 8), random)
    found = clocks_at_seats(arrivals, LAYOUT, seats)
    errors_s = found.offsets_s - (offsets_s - offsets_s.mean())
    assert np.all((errors_s / 3) ** 2 < found.clock_covariance.diagonal()[:8])
    assert np.abs(errors_s).max() < 2e-4


def test_sounds_from_elsewhere_give_nothing():
    random = np.random.default_rng(0)
    for _ in range(100):
        seats = drawn_seats(random, 12)
        mouths = np.vstack([seats[[0, 0]], drawn_seats(random, 5)])
        arrivals = arrivals_from(mouths, random.uniform(0, 0.02, 8), np.zeros(8), random)
        assert clocks_at_seats(arrivals, LAYOUT, seats) is None


@pytest.mark.parametrize("moved_m", [0.2, 0.5])
def test_seats_that_all_moved_alike_give_nothing_or_an_error_that_covers_it(moved_m):
    random, z_scores = np.random.default_rng(1), []
    for _ in range(100):
        seats = drawn_seats(random, 6)
        mouths = seats + np.array([moved_m, 0, 0])
        arrivals = arrivals_from(mouths, np.zeros(8), np.zeros(8), random)
        if found := clocks_at_seats(arrivals, LAYOUT, seats):
            z_scores.append(found.offsets_s / np.sqrt(found.clock_covariance.diagonal()[:8]))
    assert np.abs(z_scores).max() < 3
