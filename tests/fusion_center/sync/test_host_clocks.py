import numpy as np
import pytest

from fusion_center.center import FusionCenter
from fusion_center.events.event import Event
from fusion_center.sync import host_clocks
from protocol.layout import Layout
from protocol.messages.packet import HOST_CLOCK, SILENCE_DB, Stamp
from simulator.scene.config import load_scene
from sonomesh.presets import PRESETS

UNIX_S, RATE = 1_800_000_000, 48_000
LAYOUT = load_scene("outdoors").layout()


def center_after(ahead_s, one_way_s=0.001, clocks=(HOST_CLOCK,) * 6, layout=LAYOUT):
    """Twelve seconds of stamps from hosts that are `ahead_s(time)`, on a crystal 80 ppm fast."""
    center, random = FusionCenter(layout, PRESETS["default"]), np.random.default_rng(0)
    for time_s in np.arange(1, 13, 0.5):
        for name, clock, ahead in zip(layout.names, clocks, ahead_s(time_s), strict=True):
            down_s, up_s = one_way_s + random.exponential(one_way_s, 2)
            heard, sent = (round((UNIX_S + ahead + time_s + s) * RATE) for s in (down_s - 0.3, 0))
            lead = heard - round((time_s - 0.3) * 1.00008 * RATE)
            stamp = Stamp(clock, sent, lead, sent - heard)
            center.synchronizer.add_stamp(name, stamp, (time_s + up_s) * 1.00008)
    return center, center.solve(23, 12.6, layout.names)


def test_hosts_that_agree_need_no_calibration():
    center, estimate = center_after(lambda _: [0] * 6)
    assert (estimate.note, estimate.faults) == (None, {})
    assert all(1000 < clock.error_us < 4000 for clock in center.synchronizer.clocks().values())


@pytest.mark.parametrize("wrong", [0, 4])
@pytest.mark.parametrize(("ahead_s", "said"), [(0.012, "0.012 s ahead"), (-37, "37.000 s behind")])
@pytest.mark.parametrize("from_s", [0, 12.2])
def test_a_host_that_is_off_or_has_just_stepped_is_set_aside(wrong, ahead_s, said, from_s):
    _, estimate = center_after(lambda s: np.eye(6)[wrong] * ahead_s * (s > from_s), 0.0003)
    assert estimate.note is None
    assert [*estimate.faults] == [wrong]
    assert ("set aside" if from_s else said) in estimate.faults[wrong]


def test_without_a_majority_no_host_is_trusted():
    _, estimate = center_after(lambda _: [0, 0, 0, 0.1, 0.1, 0.1])
    assert "Synchronising" in estimate.note
    assert [*estimate.faults.values()] == [host_clocks.NO_MAJORITY] * 6


def test_free_clocks_outdoors_and_hosts_clocks_indoors_are_told_what_to_do():
    _, estimate = center_after(lambda _: [0] * 6, clocks=range(1, 7))
    assert "--host-clock" in estimate.note
    assert [*estimate.faults.values()] == [host_clocks.OWN_CLOCK] * 6
    room = Layout(LAYOUT.names, LAYOUT.microphones / 20)
    _, estimate = center_after(lambda _: [0] * 6, layout=room)
    assert "Synchronising" in estimate.note
    assert [*estimate.faults.values()] == [host_clocks.INDOORS] * 6


@pytest.mark.parametrize(
    ("one_way_s", "heard", "residual_s", "confidence"),
    [(0.001, 4, 0, 0.99), (0.05, 4, 0, 0.5), (0.05, 5, 0, 0.99), (0.05, 6, 0.004, 0.5)],
)
def test_an_event_is_unsure_if_nothing_could_show_a_wrong_clock(
    one_way_s, heard, residual_s, confidence
):
    center, _ = center_after(lambda _: [0] * 6, one_way_s)
    times_s = dict.fromkeys(range(heard), residual_s)
    event = Event(0, 1, (50, 20, 3), np.eye(3), 0.99, 3.0, (2000, 4000), times_s, times_s)
    assert center.synchronizer.host_clocks.doubted(event, LAYOUT).confidence == confidence


def test_a_microphone_that_gives_no_signal_is_named_outdoors():
    center, _ = center_after(lambda _: [0] * 6)
    center.links[2].level_db, center.links[3].level_db = SILENCE_DB, -90
    assert center.solve(24, 13.1, LAYOUT.names).faults == {2: "dead: it gives no signal"}
