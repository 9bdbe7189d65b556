"""The tracker alone, on made-up detections and simulated time."""

import numpy as np
import pytest

from fusion_center.stages import Source
from fusion_center.tracking.detections import Detection
from fusion_center.tracking.tracker import FORGET_S, MOST_TRACKS, Track, Tracker


def seen(time_s, x, y=0.0, confidence=0.99, spread_s=0.03, **fields):
    source = Source((x, y, 1.5), confidence, 0.02**2 * np.eye(3), **fields)
    return Detection(source, time_s, spread_s)


def ids(tracker, *detections):
    return [source.id for source in tracker.update(detections, detections[0].time_s)]


def test_a_sighting_is_timed_by_its_active_frames():
    activity = np.array([9, 0.3, -2, 0.2, 8, 0.1])
    source = Source((0, 0, 0), 1, np.eye(3), activity=activity)
    assert Detection.of(source, np.arange(4.0)).time_s == pytest.approx(2, abs=0.01)


def test_a_walkers_several_sightings_in_a_window_are_one_source():
    assert ids(Tracker(), seen(0.2, 0.2), seen(0.0, 0.0), seen(0.45, 0.45)) == [1]


def test_an_unsure_source_is_not_taken_for_its_own_ghost():
    tracker = Tracker()
    assert [ids(tracker, seen(time_s, 3)) for time_s in (-0.5, 0)] == [[1], [1]]
    shown = [ids(tracker, seen(step / 2, 0, confidence=0.6, spread_s=0.1)) for step in range(1, 6)]
    assert shown[0] == []
    assert shown[-2:] == [[2], [2]]


def test_neighbours_who_talk_at_once_are_two_sources():
    assert ids(Tracker(), seen(0.2, 0, spread_s=0.1), seen(0.35, 0.5, spread_s=0.1)) == [1, 2]


def test_talkers_who_take_turns_keep_their_own_ids():
    tracker = Tracker()
    turns = [ids(tracker, seen(step / 2, step // 4 % 2)) for step in range(16)]
    assert turns == 2 * (4 * [[1]] + 4 * [[2]])


def test_a_walker_who_pauses_for_ten_seconds_keeps_its_id():
    tracker = Tracker()
    course = [(0, 0), (0.5, 0.5), (1, 1), (11, 4), (11.5, 3.5)]
    assert [ids(tracker, seen(*step)) for step in course] == 5 * [[1]]


@pytest.mark.parametrize("seed", range(10))
def test_ids_survive_a_meeting_at_one_point(seed):
    random, tracker = np.random.default_rng(seed), Tracker()
    for start_s in np.arange(-2, 2, 0.5):
        one_s, other_s = start_s + random.uniform(0, 0.5, 2)
        found = ids(tracker, seen(one_s, one_s, 0), seen(other_s, 0, other_s))
    assert found == [1, 2]


def test_a_position_from_another_moment_is_moved_and_less_sure():
    tracker = Tracker()
    ids(tracker, seen(0, 0))
    [source] = tracker.update([seen(0.5, 0.5)], 0.9)
    assert source.position[0] == pytest.approx(0.9)
    assert source.confidence < 0.7
    assert source.covariance[0, 0] > 0.1**2
    assert "moved" in source.doubt


def test_a_ghost_stays_unsure_and_leads_no_track_away():
    tracker = Tracker()
    for time_s in (0, 0.5, 1):
        ids(tracker, seen(time_s, time_s))
    for time_s in (3, 3.5, 4):
        [ghost] = tracker.update([seen(time_s, 1, 3, confidence=0.3, doubt="faint")], time_s)
        assert (ghost.id, ghost.confidence, ghost.doubt) == (2, 0.3, "faint")


def test_a_faint_source_beside_a_walker_shows_once_it_is_found_twice():
    tracker = Tracker()
    ids(tracker, seen(0, 0, score=30))
    found = [ids(tracker, seen(t, t, score=30), seen(t, 0, 2, score=15)) for t in (0.5, 1)]
    assert found == [[1], [1, 2]]


def test_a_doubtful_source_beside_a_talker_does_not_show_by_repeating_itself():
    tracker = Tracker()
    ids(tracker, seen(0, 0))
    assert all(ids(tracker, seen(t, 0), seen(t, 0, 2, confidence=0.5)) == [1] for t in (0.5, 1))
    assert ids(tracker, seen(1.5, 0), seen(1.5, 0, 2, confidence=0.8)) == [1, 2]


def test_ghosts_fill_no_memory_and_push_out_no_talker():
    tracker = Tracker()
    ids(tracker, seen(0, 0))
    for number in range(1, 2 * MOST_TRACKS):
        shown = ids(tracker, seen(number / 100, 2 * number, confidence=0.1))
        assert shown == ([] if number < 4 else [number + 1])  # not beside the talker
    assert len(tracker.tracks) == MOST_TRACKS
    assert ids(tracker, seen(20, 0)) == [1]


def test_a_clear_position_takes_over_the_id_of_a_wrong_first_guess():
    tracker = Tracker()
    assert ids(tracker, seen(0, 5, confidence=0.05)) == ids(tracker, seen(0.5, 0)) == [1]
    assert ids(tracker, seen(1, 5)) == [2]


def test_a_forgotten_id_is_not_used_again():
    tracker = Tracker()
    assert [ids(tracker, seen(time_s, 0)) for time_s in (0, FORGET_S + 1)] == [[1], [2]]


def test_the_talkers_of_a_whole_building_keep_their_ids_at_a_cost_for_each(monkeypatch):
    weighed, cost = [], Track.cost
    monkeypatch.setattr(Track, "cost", lambda *pair: weighed.append(pair) or cost(*pair))
    talkers = [
        Source((6.0 * (n % 16), 6.0 * (n // 16), 1.5), 0.99, 1e-4 * np.eye(3)) for n in range(128)
    ]
    tracker = Tracker()
    for time_s in (0.0, 0.5, 1.0):
        sources = tracker.update([Detection(talker, time_s, 0.1) for talker in talkers], time_s)
        assert [source.id for source in sources] == [*range(1, 129)]
    assert len(weighed) < 3 * 128 * 10
