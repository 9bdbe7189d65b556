"""Positions at which a fault of one node would leave no residual."""

from dataclasses import replace

import numpy as np
import pytest

from fusion_center.stages import DirectPaths, Source
from fusion_center.sync.integrity.protection import Exposure, Protection
from protocol.layout import Layout

LOW = [(0.5, 0.5, 1.5), (6.5, 0.5, 1.4), (6.5, 5.5, 1.5), (0.5, 5.5, 1.6), (3.5, 0.3, 1.5)]
LAYOUT = Layout(tuple("abcdef"), np.array([*LOW, (3.5, 3, 2.9)]), (7, 6, 3))  # f alone tells z
SEAT, ABOVE, ELSEWHERE = (3.5, 3, 1.2), (3.5, 3, 1.7), (2.5, 3.5, 1.2)


@pytest.fixture
def protection():
    return Protection()


@pytest.fixture
def is_sure(protection):
    def heard(time_s, at=SEAT, confidence=0.998, free_clocks=True, layout=LAYOUT, paths=None):
        exposure = Exposure(np.array(at), layout.names, np.full(len(layout.names), 0.03), layout)
        source = Source(at, confidence, np.eye(3), paths=paths)
        return confidence * protection.trust(time_s, source, exposure, free_clocks) > 0.9

    return heard


def test_after_a_silence_such_a_position_is_unsure_until_the_network_would_show_a_step(is_sure):
    assert is_sure(0)
    assert [is_sure(time_s) for time_s in range(600, 800, 25)] == [False] * 6 + [True] * 2


def test_after_a_sound_that_fits_only_another_order_such_a_position_is_unsure(is_sure):
    assert is_sure(0)
    is_sure(1, ELSEWHERE, paths=DirectPaths(np.zeros(0, int), np.zeros(0)))
    assert not is_sure(2)


def test_a_silence_before_the_clocks_were_measured_anew_casts_no_doubt(is_sure, protection):
    assert is_sure(0)
    protection.forget_silence()
    assert is_sure(600)


def test_a_shared_clock_cannot_step_in_a_silence(is_sure):
    assert all(is_sure(time_s, free_clocks=False) for time_s in (0, 600))


@pytest.mark.parametrize("free_clocks", [True, False])
def test_a_known_seat_that_one_node_could_have_moved_is_unsure(is_sure, free_clocks):
    assert all(is_sure(time_s, free_clocks=free_clocks) for time_s in range(8))
    assert not any(is_sure(time_s, ABOVE, free_clocks=free_clocks) for time_s in range(8, 16))
    assert is_sure(16, ELSEWHERE, free_clocks=free_clocks)
    assert is_sure(17, SEAT, free_clocks=free_clocks)


def test_a_talker_may_stand_up_where_other_nodes_check_it(is_sure):
    high = [(1, 1, 2.9), (6, 5, 2.9), (3, 3, 0.1), (6, 1, 0.1)]
    layout = Layout(tuple("abcdefghij"), np.vstack([LAYOUT.microphones, high]), (7, 6, 3))
    assert all(
        is_sure(time_s, SEAT if time_s < 8 else ABOVE, layout=layout) for time_s in range(16)
    )


def test_a_position_off_the_given_height_is_unsure_if_one_node_could_have_lifted_it(is_sure):
    layout = replace(LAYOUT, height=SEAT[2])
    assert not is_sure(0, ABOVE, 0.98, layout=layout)
    assert is_sure(1, SEAT, 0.98, layout=layout)


def test_a_new_seat_that_only_its_echoes_check_is_sure_only_if_they_fit_very_well(is_sure):
    assert not any(is_sure(time_s, confidence=0.98) for time_s in range(8))
    assert is_sure(140, confidence=0.98, free_clocks=False)


def test_a_new_seats_first_window_needs_more_than_several_do(is_sure):
    assert [is_sure(time_s, confidence=0.993) for time_s in range(3)] == [False, True, True]


def test_one_good_window_among_poor_ones_does_not_make_a_new_seat_sure(is_sure):
    confidences = [0.6, 0.8] + [0.998] * 6
    sure = [is_sure(time_s, confidence=each) for time_s, each in enumerate(confidences)]
    assert not any(sure[:4])
    assert sure[-1]


def test_nor_does_it_where_only_a_gross_fault_could_fit_by_chance(is_sure):
    layout = replace(LAYOUT, height=1.2, names=LAYOUT.names[:5], microphones=np.array(LOW))
    assert not Exposure(np.array(SEAT), layout.names, np.full(5, 0.03), layout).harmful
    confidences = [0.4, 0.6, 0.3, 0.95]
    assert not any(is_sure(t, SEAT, each, layout=layout) for t, each in enumerate(confidences))
    assert is_sure(4, ELSEWHERE, 0.95, layout=layout)


def test_a_new_seat_that_began_poorly_stays_unsure_while_the_clocks_absorb_its_fault(is_sure):
    confidences = [0.6] * 4 + [0.99] * 10
    assert not any(is_sure(time_s, confidence=each) for time_s, each in enumerate(confidences))
