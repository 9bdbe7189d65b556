"""Clocks that are all right, and whose drifts the claps have left vague. Arrivals are exact."""

from functools import partial

import numpy as np
import pytest
from support.free_field import LAYOUT, MICROPHONES

from fusion_center.sync.clock_model import Drift
from fusion_center.sync.second_pass import SecondPass
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.observations import Observation

NAMES, CLOCKS = LAYOUT.names, tuple(range(1, 9))
SEAT = np.array([2.5, 2.0, 1.3])


def calibrated():
    state, second = SyncState(), SecondPass()
    for name, clock in zip(NAMES, CLOCKS, strict=True):
        state.model.attach(name, clock, 0, 0)
        state.model.filter.reset({("offset", clock): (0, 40e-6), ("drift", clock): (0, 30e-6)})
    state.confirm(NAMES)
    second.begin(state)
    return state, second


def hear(state, second, time_s, detour_m=0.0):
    ranges_m = np.linalg.norm(MICROPHONES - SEAT, axis=1) + detour_m * np.eye(8)[0]
    sound = Observation(time_s, NAMES, CLOCKS, ranges_m[:, None] / LAYOUT.speed_of_sound)
    update = partial(SyncState.update, sound=sound, layout=LAYOUT, anchors=NAMES, located=SEAT)
    state.model.advance(time_s)
    update(state)
    second.add(state, update)


def show_drifts(state, second, std, first=0.0):
    drifts = dict.fromkeys(NAMES, Drift(0, std)) | {NAMES[0]: Drift(first, std)}
    state.model.update(drifts)
    second.add_measured(state, drifts)


def error_s(state):
    return np.ptp(state.model.offsets_s(CLOCKS, state.model.time_s))


def test_a_detour_that_vague_clocks_took_in_is_dropped_once_the_drifts_are_known():
    state, second = calibrated()
    for time_s in range(20, 28):
        hear(state, second, time_s, detour_m=0.3)
    assert error_s(state) > 500e-6
    show_drifts(state, second, 1.5e-6)
    again = second.rerun(state)
    assert error_s(again) < min(10e-6, error_s(state) / 5)
    assert again.model.time_s == state.model.time_s
    assert second.rerun(again) is None


@pytest.mark.parametrize(("stds", "passes"), [((20, 8), 0), ((5, 4, 2), 2), ((2, 1, 0.5, 0.2), 2)])
def test_a_pass_needs_drifts_that_are_far_better_known_and_not_yet_settled(stds, passes):
    state, second = calibrated()
    for time_s, std in enumerate(stds):
        hear(state, second, time_s)
        show_drifts(state, second, std * 1e-6)
        passes -= second.rerun(state) is not None
    assert passes == 0


def test_the_drift_of_a_clock_that_has_stepped_is_not_taken_back_to_the_claps():
    state, second = calibrated()
    hear(state, second, 5)
    show_drifts(state, second, 8e-6)
    state.model.advance(60)
    state.model.allow_step(CLOCKS[0], 0, 20e-6)
    hear(state, second, 60)
    show_drifts(state, second, 1.5e-6, first=20e-6)
    assert error_s(second.rerun(state)) < 200e-6  # 20 ppm for that minute would be 1.2 ms


def test_there_is_no_pass_after_a_change_that_it_would_not_repeat():
    state, second = calibrated()
    second.end()
    hear(state, second, 5)
    show_drifts(state, second, 1.5e-6)
    assert second.rerun(state) is None
