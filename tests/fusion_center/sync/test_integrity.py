"""Mishaps at a site of five nodes, in a reverberant room with a talker who changes seats."""

import math
from dataclasses import replace

import pytest

from fusion_center.localization.confidence import HIT_M
from fusion_center.sync.storage import Calibration
from fusion_center.sync.synchronizer import Synchronizer
from sonomesh.outputs.records import estimate_record
from sonomesh.presets import PRESETS
from sonomesh.studies import day
from sonomesh.studies.harness.eventful_site import EventfulSite


@pytest.fixture(scope="module")
def office():
    return day.meeting_room(3, height_given=True)


def site_in(office, **options):
    site = EventfulSite(office, PRESETS["default"], 0, **options)
    site.calibrate()
    assert_right(scored := site.talk(2))
    assert sum(len(each.sure_errors_m) for each in scored) > 10
    return site


def assert_right(scored):
    assert all(error_m < HIT_M for each in scored for error_m in each.sure_errors_m)
    assert sum(each.is_hit for each in scored[-12:]) >= 10


def assert_found(site, estimate, channel):
    true = site.office.scene.true_microphones()[site.places[channel]]
    offered = estimate_record(estimate, site.network.center.layout.names)["found"]
    at = offered[f"mic{channel + 1}"]
    assert math.dist((at["x"], at["y"]), true[:2]) < 0.3
    assert math.dist((at["x"], at["y"], at["z"]), true) < 3 * at["error_m"]


@pytest.mark.parametrize("shared_clock", [False, True])
def test_two_nodes_that_change_places_are_named_and_mislead_nothing(office, shared_clock):
    site = site_in(office, shared_clock=shared_clock)
    one, other = site.swap()
    assert_right(scored := site.talk(3))
    last = scored[-1].estimate
    assert last.faults.keys() == {one, other}
    assert f"swapped with mic{other + 1}" in last.faults[one]
    assert_found(site, last, one)


@pytest.mark.parametrize("shared_clock", [False, True])
def test_a_carried_node_is_set_aside_and_found_until_the_site_says_so(office, shared_clock):
    site = site_in(office, shared_clock=shared_clock)
    channel, center = site.carry(), site.network.center
    assert_right(scored := site.talk(7))
    assert any("set aside" in each.estimate.faults.get(channel, "") for each in scored)
    last = scored[-1].estimate
    assert f"sonomesh invite mic{channel + 1} --at=" in last.faults[channel]
    assert_found(site, last, channel)

    stored = Calibration.model_validate_json(center.synchronizer.stored().model_dump_json())
    assert Synchronizer(center.layout, stored).found == center.synchronizer.found
    center.change(center.synchronizer.layout, center.method)
    assert not center.synchronizer.found
    assert len(site.network.clock_times_s()) == 5


def test_a_node_with_no_position_stops_nothing_and_is_surveyed(office):
    site = site_in(office)
    channel = site.add_node()
    assert_right(scored := site.talk(1))
    assert "no position yet" in scored[-1].estimate.faults[channel]
    assert_right(scored := site.talk(7))
    assert_found(site, scored[-1].estimate, channel)
    center = site.network.center
    center.change(replace(center.layout, unplaced=frozenset()), center.method)
    assert not center.synchronizer.found


def test_positions_return_within_45_s_of_talk_after_all_nodes_restart(office):
    site = site_in(office)
    site.restart_nodes()
    start_s = site.network.now_s
    assert_right(scored := site.talk(6))
    assert min(s.time_s for s in scored[4:] if s.is_hit) < start_s + 45


def test_after_all_nodes_restart_three_known_seats_bring_the_positions_back(office):
    site = site_in(office)
    site.talk(4)
    site.restart_nodes()
    assert_right(site.talk(4))


def test_a_stall_lowers_the_confidence_until_the_clocks_recover_and_they_outlast_a_silence(office):
    site = site_in(office)
    site.stall()
    assert not any(each.sure_errors_m for each in site.talk(1))
    assert_right(scored := site.talk(2))
    assert sum(bool(each.sure_errors_m) for each in scored[-12:]) >= 8
    assert_right(site.talk(2))
    site.be_silent(600)
    assert_right(site.talk(1))


def test_a_stall_in_a_silence_keeps_the_calibration(office):
    site = site_in(office)
    site.be_silent(20)
    site.stall()
    site.be_silent(10)
    assert len(site.network.center.synchronizer.state.confirmed()) == len(site.places)


def test_the_day_study_sums_up_its_meetings(monkeypatch):
    for name, value in {"DAY_S": 100, "TURNS": 1, "LATEST_TURN": 1, "MINUTE_S": 4}.items():
        monkeypatch.setattr(day, name, value)
    meetings = day._day(["the fusion center restarts"], PRESETS["default"], None, 3, 0)
    row = day._summary(list(meetings.values()))
    assert len(meetings) == 3
    assert row["sure"] == sum(len(each.sure_errors_m) for each in meetings.values())
    assert row["hit_rate"] > 0.5
    assert 0.5 < row["minutes_with_positions"] <= 1
