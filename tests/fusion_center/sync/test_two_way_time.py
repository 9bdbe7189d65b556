"""The network's stamps against a sound that holds the clocks to given drifts."""

import numpy as np
import pytest

from fusion_center.sync.state import SyncState
from fusion_center.sync.two_way_time import TimeTransfer
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import Stamp

NAMES, CLOCKS = "abcdefgh", range(1, 9)
FIRST = np.eye(8)[0]
JITTER_S = 0.003


def run(seed, heard_s=180, misled=0.0, warming=0.0, route_s=0.0):
    """The nodes that stay confirmed, and the RMS errors of the last offsets and drifts.

    The sound ends at `heard_s`, and puts the first clock wrong by the `misled` drift. After a
    minute, its crystal may change by `warming`, and its way up through the network by `route_s`.
    """
    random, network, state = np.random.default_rng(seed), TimeTransfer(), SyncState()
    drifts, model = random.uniform(-50e-6, 50e-6, 8), state.model
    for now_s in range(1, 180):
        offsets_s = drifts * now_s + FIRST * warming * max(now_s - 60, 0)
        ups_s, downs_s = random.exponential(JITTER_S, (2, 8))
        ups_s[0] += route_s * (now_s > 60)
        for name, clock, *own_s in zip(NAMES, CLOCKS, offsets_s, ups_s, downs_s, strict=True):
            offset, _, down = np.rint(np.multiply(own_s, SAMPLE_RATE)).astype(int)
            stamp = Stamp(clock, now_s * SAMPLE_RATE - offset, down - offset, 0)
            network.add(state, name, stamp, now_s + own_s[1])
        if now_s <= heard_s:
            network.confirmed_s = dict.fromkeys(NAMES, now_s)
            rows = model.filter.rows([model.offset_weights(clock, now_s) for clock in CLOCKS])
            innovation_s = offsets_s + FIRST * misled * now_s - rows @ model.filter.mean
            model.filter.update(rows, innovation_s, np.eye(8) * 30e-6**2 + 0.1**2)
        if now_s == 3:
            state.confirm(NAMES)
        if warming and now_s == 60:  # as the sound shows a slip
            model.allow_step(CLOCKS[0], 0, warming)
    drift_errors = [*map(model.drift, CLOCKS)] - drifts - FIRST * warming
    errors_s = model.offsets_s(CLOCKS, now_s) - offsets_s
    return "".join(state.confirmed()), np.std(errors_s), np.std(drift_errors)


def test_three_minutes_of_wifi_alone_give_the_drifts_to_a_part_per_million():
    assert np.median([run(seed, heard_s=0)[2] for seed in range(5)]) < 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_a_clock_whose_drift_came_from_echoes_is_learned_anew(seed):
    confirmed, _, drift_error = run(seed, heard_s=4, misled=250e-6)
    assert confirmed == NAMES[1:]
    assert drift_error < 2e-6


@pytest.mark.parametrize("change", [{}, {"warming": 20e-6}, {"route_s": 0.004}])
@pytest.mark.parametrize("seed", range(3))
def test_right_clocks_stay_as_a_crystal_or_a_route_changes(seed, change):
    confirmed, error_s, _ = run(seed, **change)
    assert confirmed == NAMES
    assert error_s < 20e-6
