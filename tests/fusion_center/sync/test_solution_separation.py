"""The network's stamps against a sound that holds the clocks to given drifts."""

import numpy as np
import pytest

from fusion_center.sync.listener import Listener
from fusion_center.sync.state import SyncState
from fusion_center.sync.two_way_time import TimeTransfer
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import Stamp

NAMES, CLOCKS = "abcdefgh", range(1, 9)
SIGNS = np.array([1, -1, 1, -1, 0, 0, 0, 0])
JITTER_S = 0.003


class Monitor:
    def pardon(self, names, anew):
        pass


def run(seed, misled=0.0, warming=0.0, route_s=0.0):
    """The least trust, how often the clocks were replaced, and their last error.

    The sound goes wrong by the `misled` drift. After a minute, crystals may change by `warming`,
    and the way up through the network by `route_s`.
    """
    random, network = np.random.default_rng(seed), TimeTransfer()
    listener = Listener(SyncState(), Monitor(), network)
    drifts, trust, replaced = random.uniform(-50e-6, 50e-6, 8), 1, 0
    for now_s in np.arange(1, 300):
        offsets_s = drifts * now_s + SIGNS * warming * max(now_s - 60, 0)
        ups_s, downs_s = random.exponential(JITTER_S, (2, 8))
        ups_s[0] += route_s * (now_s > 60)
        for name, clock, *own_s in zip(NAMES, CLOCKS, offsets_s, ups_s, downs_s, strict=True):
            offset, _, down = np.rint(np.multiply(own_s, SAMPLE_RATE)).astype(int)
            stamp = Stamp(clock, now_s * SAMPLE_RATE - offset, down - offset, 0)
            network.add(listener.state, name, stamp, now_s + own_s[1])
        network.confirmed_s = dict.fromkeys(NAMES, now_s)
        before, trust = listener.state, min(trust, network.separation.trust)
        listener.check_by_network()
        replaced += listener.state is not before
        model = listener.state.model
        rows = model.filter.rows([model.offset_weights(clock, now_s) for clock in CLOCKS])
        heard_s = offsets_s + SIGNS * misled * max(now_s - 3, 0) * (not replaced)
        noise = np.eye(8) * 30e-6**2 + 0.1**2
        model.filter.update(rows, heard_s - rows @ model.filter.mean, noise)
        if now_s == 3:  # the claps end
            network.separation.begin(model)
        if warming and now_s == 60:  # as the sound shows a slip
            for clock in CLOCKS:
                model.allow_step(clock, 0, warming)
    return trust, replaced, np.std(model.offsets_s(CLOCKS, now_s) - offsets_s)


@pytest.mark.parametrize("seed", range(3))
def test_clocks_that_the_talk_has_misled_are_doubted_and_then_replaced(seed):
    trust, replaced, error_s = run(seed, misled=12e-6)
    assert trust < 0.5
    assert replaced == 1
    assert error_s < 50e-6


@pytest.mark.parametrize("change", [{}, {"warming": 20e-6}, {"route_s": 0.004}])
@pytest.mark.parametrize("seed", range(3))
def test_right_clocks_stay_as_a_crystal_or_a_route_changes(seed, change):
    trust, replaced, _ = run(seed, **change)
    assert not replaced
    assert trust > 0.8 or "route_s" in change  # at first, that may be a clock that was misled
