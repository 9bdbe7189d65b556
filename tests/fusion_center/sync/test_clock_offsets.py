"""Blind synchronisation, on made-up arrivals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrivals import OFFSETS_S, arrivals_of, positions_of
from support.free_field import LAYOUT, MICROPHONES

from fusion_center.sync.clock_offsets import find_clocks
from fusion_center.tdoa.acceptance import NotEnoughError


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_eight_positions_give_the_clocks_and_one_never_does(seed):
    positions = positions_of(8, seed)
    _, solution = find_clocks(arrivals_of(positions, seed), LAYOUT)
    assert np.std(solution.offsets_s - OFFSETS_S) < 100e-6
    with pytest.raises(NotEnoughError, match=r"too few positions have been heard \([123]\)"):
        find_clocks(arrivals_of(positions[[0] * 8], seed), LAYOUT)


def test_a_misplaced_microphone_is_left_out_of_the_solution():
    moved = MICROPHONES + np.outer(np.arange(8) == 2, [0.9, -0.7, 0])
    used, solution = find_clocks(arrivals_of(positions_of(16, 1), microphones=moved), LAYOUT)
    assert used.names == list("abdefgh")
    assert np.std(solution.offsets_s - np.delete(OFFSETS_S, 2)) < 100e-6


def test_arrivals_that_fit_no_positions_are_refused():
    with pytest.raises(NotEnoughError):
        find_clocks(arrivals_of(positions_of(30, 0), echoes=0.9), LAYOUT)
