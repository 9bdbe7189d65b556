import math

import numpy as np

from fusion_center.events.event import Event
from simulator.offline import Call
from sonomesh.studies import outdoors
from sonomesh.studies.runner import run_study


def event(start_s, x, confidence):
    return Event(start_s, start_s + 1, (x, 0, 0), np.eye(3), confidence, 3.0, (1, 2), {}, {})


def test_a_song_counts_by_its_surest_event_and_one_of_no_song_is_false():
    calls = [Call(1, 2, 0, (0, 0, 9)), Call(6, 7, 0, (0, 0, 9)), Call(15, 16, 0, (0, 0, 9))]
    outcome = outdoors.score([event(1, 1, 0.6), event(1, 4, 0.95), event(10, 0, 0.95)], calls, 0)
    assert outcome.errors_m == [4, math.inf]
    assert outcome.are_false == [False, False, True]
    assert outcome.are_within == [False, False]


def test_songs_are_found_and_silence_costs_only_heartbeats(tmp_path):
    songs, silence = run_study("outdoors", runs=1, only=["songs", "no bird"], out=tmp_path).rows
    assert songs["songs"] >= 2
    assert (songs["hit_rate"], songs["false_rate"]) == (1, 0)
    assert silence["events"] == 0
    assert silence["bytes_per_s"] < 100 < songs["bytes_per_s"]
    assert (tmp_path / "bytes.png").exists()
