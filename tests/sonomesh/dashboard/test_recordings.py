"""`replay`, `locate --track` and `events` with `--http`, as a script sees them."""

import json
import os
import time
from pathlib import Path

import pytest
from support.dashboards import estimate_update, fetch, status_update
from support.network import LAYOUT, TALKER, wait_for, write_recording
from support.processes import running

from sonomesh.dashboard.frame_log import FrameLog
from sonomesh.live.pacing import Pacer

FIXTURE = Path(__file__).parents[1] / "live" / "version1.rec"


def whole(run, address):
    """The recording's description once all of it is solved, its frames and its events."""
    url = f"http://{address}"
    run.until(lambda: url in run.errors)

    def described():
        return json.loads(fetch(url, "/api/history")[1])["recording"]

    wait_for(lambda: described()["is_whole"])
    frames = list(map(json.loads, fetch(url, "/api/player")[1].splitlines()))
    return described(), frames, json.loads(fetch(url, "/api/events")[1])["events"]


def test_a_replay_prints_all_with_no_browser_and_the_page_has_the_same(tmp_path, address):
    with running(tmp_path, "replay", FIXTURE, "--json", "--http", address, "--speed", 20) as run:
        run.until(lambda: run.records("summary"))
        recording, frames, events = whole(run, address)
        assert json.loads(fetch(f"http://{address}", "/api/status")[1])["type"] == "summary"
        run.process.terminate()
        assert run.wait() == 0
    assert [f["record"] for f in frames if "sources" in f["record"]] == run.records("estimate")
    assert len(events) == len(run.records("event")) > 0
    assert len(run.records("summary")) == len(recording["summary"]) == 1


@pytest.mark.parametrize("command", [("locate", "--track"), ("events",)])
def test_a_sound_file_shows_its_events_up_to_its_end(tmp_path, address, command):
    audio, mics = write_recording(tmp_path / "take.wav"), tmp_path / "mics.csv"
    mics.write_text("\n".join(["x,y,z", *(",".join(map(str, m)) for m in LAYOUT.microphones)]))
    options = "--mics", mics, "--room", "4x3x2.5", "--height", 1.2, "--http", address
    with running(tmp_path, *command, audio, *options) as run:
        recording, frames, [last, *_] = whole(run, address)
        for route in "/api/status", "/metrics", "/api/estimates":
            code, text = fetch(f"http://{address}", route)
            assert (code, "no live status" in text) == (404, True)
        plan = json.loads(fetch(f"http://{address}", "/api/plan")[1])
        assert len(plan["microphones"]) == len(LAYOUT.names)
        run.process.terminate()
        assert run.wait() == 0
    assert [last[axis] for axis in "xyz"] == pytest.approx(TALKER, abs=0.2)
    assert last["end_s"] > 1.5
    assert (recording["title"], recording["is_dated"]) == ("take.wav", False)
    assert recording["summary"][-1] in run.output
    assert any(frame["record"]["sources"] for frame in frames) == ("--track" in command)


def test_a_stopped_replay_sums_up_what_it_has_shown_and_not_what_is_solved():
    shown, is_stopped = [], []
    with Pacer([shown.append], 1, lambda: bool(is_stopped), lead_bytes=10**6) as pacer:
        for at_s in (0, 1000, 2000):
            pacer.add(estimate_update(), at_s)
            pacer.add(status_update(), at_s)
        assert len(shown) == 2
        is_stopped.append(True)
    assert [each.record["type"] for each in shown] == ["estimate", "status", "estimate", "summary"]


def test_a_record_waits_for_its_time(monkeypatch):
    clock_s, shown_s = [0.0], []
    monkeypatch.setattr(time, "monotonic", lambda: sum(clock_s))
    monkeypatch.setattr(time, "sleep", lambda wait_s: clock_s.append(wait_s + 1e-9))
    with Pacer([lambda _: shown_s.append(round(sum(clock_s), 3))], 4, lambda: False) as pacer:
        for at_s in (0, 1, 10):
            pacer.add(status_update(), at_s)
    assert shown_s == [0, 0.25, 2.5]


def test_the_frames_of_a_long_recording_are_thinned_evenly_to_their_bound():
    log = FrameLog(most_bytes=20_000)
    for second in range(1000):
        log.add(second, os.urandom(100))
    assert [at_s for at_s, _ in log.between(0, 1000, lead=0)] == list(range(0, 1000, 8))
    assert [at_s for at_s, _ in log.between(20, 32, lead=1)] == [16, 24]
