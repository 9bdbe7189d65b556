"""Tracks from sound: the whole chain, on simulated time."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from support.free_field import LAYOUT, MICROPHONES, ROOM, SOURCE, bursts, error_m, heard

import sonomesh
from fusion_center.center import FusionCenter
from protocol.codec.encoding import DEFAULT_ENCODING, SAMPLE_RATE
from sonomesh.offline.pipeline import OfflineRun
from sonomesh.presets import PRESETS
from sonomesh.studies.harness.scoring import score_tracks
from sonomesh.studies.scenarios import moving

SEAT = np.array([4.2, 1.5, 1.2])


def silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE))


def track(audio, **options):
    return list(sonomesh.track(audio, SAMPLE_RATE, MICROPHONES, room=ROOM, **options))


def score(scene):
    estimates = sonomesh.track(scene.audio, scene.sample_rate, scene.microphones, room=scene.room)
    return score_tracks(scene, estimates)


@pytest.fixture(scope="module")
def seat_change():
    return np.hstack([heard(bursts(2)), heard(bursts(2, seed=1), SEAT)])


def test_a_walker_keeps_one_id():
    result = score(moving.walk(1, duration_s=5))
    assert result.ids == 1
    assert np.median(result.errors_m) < 0.1
    assert result.covered > 0.7
    assert len(result.sure_errors_m) > 4
    assert max(result.sure_errors_m) <= 0.2


def test_walkers_keep_their_ids_where_their_paths_cross():
    result = score(moving.crossing(1))
    assert (result.ids, result.swaps) == (2, 0)
    assert result.covered > 0.6


def test_a_source_has_no_position_in_a_pause_and_the_same_id_after_it():
    estimates = track(heard(np.concatenate([bursts(1.4), silence(10), bursts(1.4)])))
    assert not any(e.sources for e in estimates if 1.5 < e.time_s < 11.4)
    assert {source.id for e in estimates for source in e.sources} == {1}
    assert estimates[0].sources
    assert estimates[-2].sources


def test_the_old_seat_is_not_reported_after_a_change(seat_change):
    estimates = [e for e in track(seat_change) if abs(e.time_s - 2) > 0.1]
    assert len(estimates) >= 6
    for estimate in estimates:
        [source] = estimate.sources
        assert error_m(source, SOURCE if estimate.time_s < 2 else SEAT) < 0.05


@pytest.mark.parametrize("onset_s", [1.03, 1.3, 1.52])
def test_a_clap_is_reported_live_within_a_second_and_with_its_time(onset_s):
    clap = np.random.default_rng(2).normal(0, 0.3, 960)
    audio = heard(np.concatenate([silence(onset_s), clap, silence(2)]))
    preset = PRESETS["default"]
    center = FusionCenter(LAYOUT, preset)
    encoders = [preset.encoder(preset.encoding, stream=channel) for channel in range(len(audio))]
    step, reports = DEFAULT_ENCODING.block_samples // 8, []
    for end in range(step, audio.shape[1], step):
        now_s = end / SAMPLE_RATE
        for channel, encoder in enumerate(encoders):
            for packet in encoder.push(audio[channel, end - step : end]):
                center.receive(channel, packet, now_s)
        if (estimate := center.poll(now_s)) and estimate.sources:
            reports.append((now_s, estimate))
    assert reports
    for now_s, estimate in reports:
        [source] = estimate.sources
        assert now_s < onset_s + 1.1
        assert estimate.time_s == pytest.approx(onset_s, abs=0.08)
        assert (source.id, error_m(source) < 0.05) == (1, True)
    assert reports[0][0] < onset_s + 1
    assert max(estimate.sources[0].confidence for _, estimate in reports) > 0.9


def test_a_fault_stays_named_through_a_silence():
    audio = heard(np.concatenate([bursts(2), silence(2)]))
    audio[3] *= -1
    assert all(set(estimate.faults) == {3} for estimate in track(audio)[1:])


def test_the_first_estimate_comes_before_the_rest_is_read(seat_change):
    chunks = iter(np.split(seat_change, 4, axis=1))
    next(OfflineRun(LAYOUT, PRESETS["default"]).estimates(chunks, SAMPLE_RATE))
    assert len(list(chunks)) == 3


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_recording_shorter_than_a_block_is_timed_within_itself(preset):
    [estimate] = track(heard(bursts(0.2)), preset=preset, height=SOURCE[2])
    assert estimate.sources
    assert 0 <= estimate.time_s <= 0.2


def test_the_command_prints_estimates_and_then_each_tracks_last_place(seat_change, tmp_path):
    soundfile.write(tmp_path / "take.wav", seat_change.T, SAMPLE_RATE)
    np.savetxt(tmp_path / "mics.csv", MICROPHONES, delimiter=",", header="x,y,z", comments="")

    def run(options):
        arguments = f"-m sonomesh locate take.wav --mics mics.csv --room 6x5x3 --track {options}"
        command = [sys.executable, *arguments.split()]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300).splitlines()

    *estimates, summary = map(json.loads, run("--json"))
    assert [line["type"] for line in (*estimates, summary)] == 8 * ["estimate"] + ["summary"]
    times_s = [line["time_s"] for line in estimates]
    assert times_s == sorted(times_s)
    places = {source["id"]: [source[axis] for axis in "xyz"] for source in summary["sources"]}
    assert places == {1: pytest.approx(SOURCE, abs=0.05), 2: pytest.approx(SEAT, abs=0.05)}
    assert 0 < summary["bytes_per_node_s"] <= 960
    lines = run("--plot map.png")
    assert " s  Source 1: x 1." in lines[0]
    assert "B/s a node" in lines[-1]
    assert (tmp_path / "map.png").exists()
