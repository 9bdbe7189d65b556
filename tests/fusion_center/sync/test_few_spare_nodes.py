"""With two spare nodes, a wrong explanation can fit several seats. Arrivals here are exact."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

from fusion_center.localization.confidence import SURE
from fusion_center.sync.integrity.detection import PROBATION_SOUNDS, FaultDetector
from fusion_center.sync.integrity.identification import identify
from fusion_center.tdoa.observations import Arrivals
from protocol.layout import Layout

MICROPHONES = np.array([(1, 1, 2), (6, 1, 1), (6, 5, 2), (1, 5, 0.8), (3.5, 5.5, 1.2)])
NAMES = tuple("abcde")
LAYOUT = Layout(NAMES, MICROPHONES, (7, 6, 3), height=1.2)
SEAT = np.array([3, 2.5, 1.2])


def test_a_misfit_that_goes_away_unexplained_leaves_doubt_for_a_round_of_seats():
    detector, ranges_m = FaultDetector(), np.linalg.norm(MICROPHONES - SEAT, axis=1)

    def trust_after(sounds, late_m=0):
        heard_m = ranges_m + np.array([0, 0, 0, 0, late_m])
        for _ in range(sounds):
            detector.update(NAMES, heard_m[:, None], LAYOUT, np.full(5, 0.03), ())
        return detector.trust(SEAT)

    trust_after(1, late_m=1.5)  # an echo
    assert trust_after(5) == 1
    trust_after(4, late_m=1.5)
    assert trust_after(10) < SURE
    assert not detector.aside
    assert trust_after(PROBATION_SOUNDS) == 1


def test_a_move_that_lengthens_three_seats_ranges_alike_is_not_taken_for_a_clock_jump():
    true = np.vstack([MICROPHONES[:4], (5.5, 5.5, 1.2)])

    def longer_m(x, y):
        return math.dist((x, y, 1.2), true[4]) - math.dist((x, y, 1.2), MICROPHONES[4])

    alike = [(brentq(lambda x, y=y: longer_m(x, y) - 0.8, 0, 7), y, 1.2) for y in (1.5, 3, 4.5)]
    seats = np.array([*alike, (5.5, 3, 1.2), (1.8, 4, 1.2), (4.5, 1.8, 1.2)])

    def explained(count):
        delays_s = cdist(seats[:count], true) / LAYOUT.speed_of_sound
        arrivals = Arrivals(
            names=NAMES,
            time_s=0,
            times_s=[0] * count,
            delays_s=delays_s.tolist(),
            leads_s=np.zeros_like(delays_s).tolist(),
            drifts=[0] * 5,
            drift_errors=[1e-6] * 5,
            one_clock_s=[0] * 5,
        )
        return identify(arrivals, LAYOUT, np.full(5, 3e-5), own_clock=True)[0]

    assert explained(4) is None
    assert math.dist(explained(6).found.position[:2], true[4, :2]) < 0.1
