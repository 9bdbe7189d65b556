"""Free clocks on simulated time: real encoders, stamps and solvers, in a room with no walls."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.free_field import HANDS, LAYOUT, MICROPHONES, SOURCE, bursts, claps, error_m, heard

from fusion_center.sync.acoustic_update import Hypothesis
from fusion_center.sync.state import MEMORY_SOUNDS, SyncState
from fusion_center.sync.storage import Calibration
from fusion_center.sync.two_way_time import TimeTransfer
from fusion_center.tdoa.observations import Observation
from protocol.messages.packet import Stamp
from simulator.scene.clocks import ClockFault, Clocks
from simulator.sound_cards import FreeCard
from sonomesh.presets import PRESETS
from sonomesh.studies.harness.simulated_network import WIFI, WIRED, SimulatedNetwork

ELSEWHERE = np.array([4.6, 1.2, 1.7])


def talk(mesh, seconds, position=SOURCE):
    return list(mesh.play(heard(bursts(seconds, mesh.sample), position)))


def mesh_of(link=WIFI, faults=(), seed=0, **clocks):
    cards = [
        FreeCard(
            Clocks(**clocks),
            [ClockFault(**fault) for fault in faults if fault["microphone"] == number],
            np.random.default_rng([seed, number]),
        )
        for number in range(1, 9)
    ]
    return SimulatedNetwork(LAYOUT, PRESETS["default"], cards, link, seed)


def calibrated(count=7, **options):
    mesh = mesh_of(**options)
    mesh.center.calibrate(HANDS)
    list(mesh.play(claps(count)))
    assert not mesh.center.synchronizer.is_calibrating
    return mesh


def errors_m(estimates, position=SOURCE):
    return [error_m(source, position) for estimate in estimates for source in estimate.sources]


def assert_synchronized(mesh, estimates, position=SOURCE):
    assert len(errors_m(estimates[-3:], position)) == 3
    assert max(errors_m(estimates[-3:], position)) < 0.06
    assert len(mesh.clock_times_s()) == 8
    assert np.std(mesh.clock_times_s()) < 80e-6


def test_uncalibrated_clocks_give_no_position_and_talk_is_not_taken_for_claps():
    mesh = mesh_of()
    estimates = talk(mesh, 3)
    assert {e.note for e in estimates if e.nodes == 8} == {estimates[-1].note}
    assert "Synchronising" in estimates[-1].note
    assert "sonomesh calibrate" in estimates[-1].note
    mesh.center.calibrate(HANDS)
    time_s = np.arange(5 * 48_000) / 48_000
    voiced = sum(np.sin(2 * np.pi * 130 * n * time_s) for n in range(1, 20)) * (time_s % 0.3 > 0.1)
    estimates += mesh.play(heard(voiced / 50))
    assert not errors_m(estimates)


@pytest.mark.parametrize("delay_s", [0.02, 0.2])
def test_claps_synchronize_the_clocks_within_the_budget(delay_s):
    mesh = calibrated(12, delay_s=delay_s)
    assert_synchronized(mesh, talk(mesh, 4))
    drifts_ppm = [mesh.center.synchronizer.clocks()[name].drift_ppm for name in LAYOUT.names]
    true_ppm = [1e6 * (c.count_at(10**6) - c.count_at(0)) / 10**6 - 1e6 for c in mesh.cards]
    assert np.std(np.subtract(drifts_ppm, true_ppm)) < 8 < np.std(true_ppm)
    assert 800 < mesh.most_bytes_per_s <= 960


def test_the_claps_of_a_calibration_are_no_source_and_take_no_id():
    mesh = mesh_of()
    mesh.center.calibrate(HANDS)
    estimates = [*mesh.play(claps(7)), *talk(mesh, 3)]
    assert {source.id for estimate in estimates for source in estimate.sources} == {1}
    assert max(errors_m(estimates)) < 0.2


def test_a_stray_clap_from_elsewhere_does_not_spoil_the_calibration():
    mesh = mesh_of()
    mesh.center.calibrate(HANDS)
    list(mesh.play(np.hstack([claps(2, ELSEWHERE), claps(7)])))
    assert_synchronized(mesh, talk(mesh, 3))


@pytest.mark.parametrize(
    "fault",
    [{"step_ppm": 20}, {"jump_s": 0.5}, {"gap_s": 0.3}, {"reopen": True}],
)
def test_a_fault_of_one_card_heals_and_misleads_no_position(fault):
    mesh = calibrated(faults=[{"microphone": 3, "at_s": 7, **fault}])
    estimates = talk(mesh, 13)
    assert max(errors_m(estimates[2:])) < 0.1
    assert_synchronized(mesh, estimates)


@pytest.mark.parametrize("outage", ["suspend", "restart"])
def test_positions_return_at_once_after_an_outage_of_the_fusion_center(outage):
    mesh = calibrated()
    talk(mesh, 6)
    getattr(mesh, outage)(3)
    assert not talk(mesh, 3)
    assert_synchronized(mesh, talk(mesh, 4, ELSEWHERE), ELSEWHERE)


@pytest.mark.parametrize("same_delays", [True, False])
def test_stored_delays_serve_after_a_power_cut_unless_they_are_stale(same_delays):
    before = calibrated(link=WIRED)
    talk(before, 6)
    stored = Calibration.model_validate_json(before.center.synchronizer.stored().model_dump_json())
    mesh = mesh_of(WIRED, seed=0 if same_delays else 1)
    for card in mesh.cards:
        card.clock += 1
    mesh.center = type(mesh.center)(LAYOUT, mesh.center.method, stored)
    estimates = talk(mesh, 12)
    assert "stored calibration" in estimates[2].note
    if same_delays:
        assert_synchronized(mesh, estimates)
    else:
        assert not errors_m(estimates)
        assert "stale" in estimates[-1].note


def test_a_calibration_at_the_wrong_position_is_noticed():
    mesh = mesh_of()
    mesh.center.calibrate(HANDS + np.array([2, 2, 1]))
    list(mesh.play(claps(7)))
    assert "stale" in talk(mesh, 9, ELSEWHERE)[-1].note


def test_a_node_that_was_moved_is_learned_anew():
    mesh = calibrated()
    talk(mesh, 2)
    moved = MICROPHONES.copy()
    moved[0] = [5.5, 0.4, 2.2]
    mesh.center.change(replace(LAYOUT, microphones=moved), mesh.center.method)
    assert_synchronized(mesh, list(mesh.play(heard(bursts(7), microphones=moved))))


def tour(mesh, seats, microphones=MICROPHONES):
    """Each estimate while a talker goes from seat to seat."""
    for seat in np.random.default_rng(3).uniform((1, 1, 1), (5, 4, 2), (seats, 3)):
        yield from mesh.play(heard(bursts(3.1, mesh.sample), seat, microphones))


def test_a_clock_that_jumps_is_set_aside_until_several_positions_show_that_it_did_not_move():
    mesh = calibrated(faults=[{"microphone": 3, "at_s": 7, "jump_s": 0.002}])
    assert max(errors_m(talk(mesh, 8)[2:])) < 0.1
    assert len(mesh.clock_times_s()) == 7
    *_, last = tour(mesh, 3)
    assert not last.found
    assert_synchronized(mesh, talk(mesh, 2))


def test_the_advice_and_the_count_of_positions_follow_a_node_that_joins():
    mesh = mesh_of()
    fifth, mesh.cards = mesh.cards[4], mesh.cards[:4]
    four, five = (
        replace(LAYOUT, names=LAYOUT.names[:n], microphones=MICROPHONES[:n]) for n in (4, 5)
    )
    mesh = SimulatedNetwork(four, PRESETS["default"], mesh.cards, WIFI, 0)
    assert "fewer than 5 nodes: add one" in list(tour(mesh, 3, MICROPHONES[:4]))[-1].note
    mesh.add_node(five, fifth)
    notes = [each.note for each in tour(mesh, 4, MICROPHONES[:5]) if each.nodes == 5]
    assert not any("add one" in note for note in notes)
    counts = [int(count) for count in re.findall(r"heard \((\d+)\)", " ".join(notes))]
    assert counts == sorted(counts)
    assert counts[-1] >= 3


def test_a_stall_moves_no_clock_against_another_but_makes_each_less_certain():
    model = calibrated().center.synchronizer.state.model
    clocks, stalled_s = model.clocks.values(), model.time_s
    before_s, stds_s = model.offsets_s(clocks, stalled_s), model.offset_stds_s(LAYOUT.names)
    model.advance(stalled_s + 6)
    model.shift_timeline(5, stalled_s + 6)
    np.testing.assert_allclose(
        model.offsets_s(clocks, stalled_s + 5), before_s + 5, rtol=0, atol=1e-7
    )
    assert all(model.offset_stds_s(LAYOUT.names) > stds_s + 50e-6)


def test_the_study_sums_up_its_row():
    from sonomesh.studies import clocks

    room = clocks._trial(["delays to 0.2 s"], PRESETS["default"], None, 1, 0)
    row = clocks._summary(list(room.values()))
    assert 1 < row["residual_us"] < 100
    assert row["hit_rate"] > 0.8 < row["hit_rate_shared_clock"]


def test_a_restart_just_after_the_claps_is_corrected_by_a_still_talker():
    mesh = calibrated(6)
    mesh.restart(12)
    talk(mesh, 12)
    assert errors_m(estimates := talk(mesh, 12))
    assert max(errors_m(estimates)) < 0.2


def test_sound_from_enough_positions_synchronizes_the_clocks_with_no_calibration():
    mesh, notes = mesh_of(), []
    for position in np.random.default_rng(1).uniform((1, 1, 1), (5, 4, 2), (7, 3)):
        estimates = talk(mesh, 2.4, position)
        notes += [estimate.note for estimate in estimates]
    assert any("more at least" in note for note in filter(None, notes))
    assert_synchronized(mesh, talk(mesh, 3))


def hypothesis(*, fits, geometry=None):
    flags = np.array([[fits], [False]])
    return Hypothesis(HANDS, *flags, np.ones(1), True, 0.0, geometry, lambda _: None)


def test_cards_that_do_not_fit_and_then_reopen_leave_nothing_behind():
    state, network = SyncState(), TimeTransfer()
    for clock in range(1, 50):
        network.add(state, "a", Stamp(clock), 0.0)
        state.confirm(["a"])
        sound = Observation(0.0, ("a",), (clock,), np.zeros((1, 1)))
        state.accept(sound, hypothesis(fits=False))
    assert [list(kept) for kept in vars(state).values() if isinstance(kept, dict)] == [
        [49],
        [49],
        [""],
    ]


def test_a_new_position_that_barely_fits_moves_no_clock_until_it_is_heard_again():
    mesh = calibrated()
    talk(mesh, 3)
    state, names = mesh.center.synchronizer.state, LAYOUT.names[:7]
    clocks, time_s = tuple(state.model.clocks[name] for name in names), state.model.time_s
    arrivals_s = np.linalg.norm(MICROPHONES[:7] - ELSEWHERE, axis=1) / LAYOUT.speed_of_sound
    arrivals_s[2] += 0.003  # an echo
    before_s = state.model.offsets_s(clocks, time_s)
    sound = Observation(time_s, tuple(names), clocks, (arrivals_s - before_s)[:, None])
    assert state.update(sound, LAYOUT, names).is_near(ELSEWHERE)
    np.testing.assert_array_equal(state.model.offsets_s(clocks, time_s), before_s)
    assert state.update(sound, LAYOUT, names).is_new_position
    assert not state.update(sound, LAYOUT, names).is_new_position


def test_the_learned_geometry_fades_only_once_the_memory_is_full():
    state = SyncState()
    state.model.attach("a", 1, 0, 0)
    state.model.filter.reset({("x", "a"): (0.01, 0.001)})
    sound = Observation(0.0, ("a",), (1,), np.zeros((1, 1)))
    found = hypothesis(fits=True, geometry={("x", "a"): 0.01})
    offset_s = state.model.offset_s(1, 0)
    for _ in range(MEMORY_SOUNDS):
        state.accept(sound, found)
    state.accept(sound, found, learn=False)
    assert state.model.filter["x", "a"] == 0.01
    for _ in range(MEMORY_SOUNDS):
        state.accept(sound, found)
    assert state.model.filter["x", "a"] == pytest.approx(0.01 / np.e, rel=0.01)
    assert state.model.offset_s(1, 0) == offset_s
