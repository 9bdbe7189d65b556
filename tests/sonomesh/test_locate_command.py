"""The real command, in its own process, on real files."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import fftconvolve

RATE = 44_100
SOURCE = np.array([4.9, 1.8, 1.4])
MICROPHONES = {
    "mic1": (0.0, 0.5, 1.0),
    "mic2": (6.5, 0.7, 2.5),
    "mic3": (6.0, 5.5, 0.6),
    "mic4": (0.8, 5.2, 2.2),
    "mic10": (3.5, 0.4, 0.4),
    "[red]": (3.0, 3.0, 3.0),
}
MEASURED_ROOM, MEASURED_TEMPERATURE_C = "5.705x5.965x2.355", 24.4  # 345.8 m/s


def locate(folder, *arguments, python_options=()):
    command = [sys.executable, *python_options, "-m", "sonomesh", "locate", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def summary_of(run):
    assert run.returncode == 0, run.stderr
    summary = json.loads(run.stdout.splitlines()[-1])
    assert summary["type"] == "summary"
    return summary


def error_m(summary, truth):
    found = [[source[axis] for axis in "xyz"] for source in summary["sources"]]
    return np.linalg.norm(found[0] - truth) if found else np.inf


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Bursts of noise in a free field, as one file and as mono files."""
    folder = tmp_path_factory.mktemp("recording")
    random = np.random.default_rng(1)
    sound = random.normal(0, 0.1, RATE) * (np.arange(RATE) % (RATE // 4) > RATE // 6)
    delays = np.linalg.norm(list(MICROPHONES.values()) - SOURCE, axis=1) / 343.2 * RATE
    audio = np.array([np.pad(sound, (round(d), RATE // 10 - round(d))) for d in delays])
    audio += random.normal(0, 1e-3, audio.shape)
    soundfile.write(folder / "take.flac", audio.T, RATE)
    soundfile.write(folder / "silence.wav", 0 * audio.T, RATE)
    for spare, (name, channel) in enumerate(zip(MICROPHONES, audio, strict=True)):
        soundfile.write(folder / f"{name}.aiff", channel[: len(channel) - spare], RATE)
    rows = [f"{name},{x},{y},{z}" for name, (x, y, z) in MICROPHONES.items()]
    (folder / "mics.csv").write_text("\n".join(["id,x,y,z", *rows]))
    return folder


def test_mono_files_in_any_order_give_the_source_without_matplotlib(folder):
    files = sorted(folder.glob("*.aiff"))
    run = locate(folder, *files, "--mics=mics.csv", "--json", python_options=["-Ximporttime"])
    summary = summary_of(run)
    assert error_m(summary, SOURCE) < 0.1
    assert [node["name"] for node in summary["nodes"]] == list(MICROPHONES)
    assert 0 < summary["payload_bytes_per_node_s"] < summary["bytes_per_node_s"] <= 960
    assert "matplotlib" not in run.stderr


def test_the_report_and_the_plot(folder):
    run = locate(folder, "take.flac", "--mics=mics.csv", "--room=7x6x3", "--plot=map.png")
    position = re.match(r"Source 1: x (\S+) m, y (\S+) m, z (\S+) m, confidence", run.stdout)
    assert np.linalg.norm(np.array(position.groups(), float) - SOURCE) < 0.1
    assert "of raw audio" in run.stdout
    assert (folder / "map.png").read_bytes().startswith(b"\x89PNG")


def test_silence_is_no_source_and_no_error(folder):
    run = locate(folder, "silence.wav", "--mics=mics.csv", "--height=1", "--plot=silence.svg")
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("No source heard")
    assert "Warning" not in run.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--room=7x6", "--room is '7x6'"),
        ("--room=6x6x3", "mics.csv: Microphone mic2 at (6.5, 0.7, 2.5) is outside the room"),
        ("--plot=nowhere/map.png", "Cannot write nowhere/map.png"),
        ("--plot=take.flac", "Cannot plot to take.flac"),
    ],
)
def test_a_fault_is_one_line_before_any_work(folder, option, cause):
    run = locate(folder, "take.flac", "--mics=mics.csv", option)
    assert (run.returncode, run.stdout) == (1, "")
    (line,) = run.stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize("clip", ["speech_male_2", "speech_female_1"])
def test_measured_rooms(shared_data, tmp_path, clip):
    """dEchorate's impulse responses, convolved with speech, at an SNR of 30 dB."""
    recorded, clip_rate = soundfile.read(shared_data / "clips" / f"{clip}.flac")
    random = np.random.default_rng(0)
    errors_m = []
    for table in sorted(shared_data.glob("dechorate_*/truth.csv")):
        for case in csv.DictReader(table.read_text().splitlines()):
            responses, rate = soundfile.read(table.with_name(case["file"]))
            speech = soxr.resample(recorded, clip_rate, rate)
            audio = fftconvolve(speech[:, None], responses, axes=0)
            audio += random.normal(0, audio.std() * 10 ** (-30 / 20), audio.shape)
            soundfile.write(tmp_path / "take.wav", audio / np.abs(audio).max(), rate, "PCM_24")
            summary = summary_of(
                locate(
                    tmp_path,
                    "take.wav",
                    f"--mics={table.with_name('mics.csv')}",
                    f"--room={MEASURED_ROOM}",
                    f"--height={case['z']}",
                    f"--temperature={MEASURED_TEMPERATURE_C}",
                    "--json",
                )
            )
            errors_m.append(error_m(summary, np.array([case[axis] for axis in "xyz"], float)))
            sent = summary["bytes_per_node_s"]
            print(f"{table.parent.name}/{case['file']}: {errors_m[-1]:.3f} m, {sent:.0f} B/s")
            assert sent <= 960
            assert len(summary["sources"]) == 1
    assert len(errors_m) == 5
    assert max(errors_m) <= 0.2
    assert np.median(errors_m) <= 0.1


@pytest.mark.parametrize("options", [[], ["--track"]])
def test_positions_are_scored_and_saved_but_never_steered_by_the_truth(folder, tmp_path, options):
    truth, table = tmp_path / "truth.csv", tmp_path / "found.csv"
    truth.write_text("id,x,y,z\n=A1,{},{},{}\nsilent,1,1,1".format(*SOURCE))
    usual = "take.flac", "--mics=mics.csv", *options
    plain = summary_of(locate(folder, *usual, "--json"))["sources"]
    scored = summary_of(locate(folder, *usual, "--json", "--truth", truth, "--csv", table))
    assert [{key: s[key] for key in plain[0]} for s in scored["sources"]] == plain
    assert plain[0]["radius_m"] == 0.2
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert (scored["score"]["hits"], scored["score"]["misses"]) == (len(rows), 1)
    assert {(row["truth"], row["hit"]) for row in rows} == {("'=A1", "True")}
    assert ("time_s" in rows[0]) == bool(options)
    text = locate(folder, *usual, "--truth", truth).stdout
    assert "from =A1: hit" in text
    assert "Missed: silent" in text


def test_the_positions_replace_no_file_and_bad_audio_leaves_none(folder, tmp_path):
    before = (folder / "mics.csv").read_text()
    assert "is kept" in locate(folder, "take.flac", "--mics=mics.csv", "--csv=mics.csv").stderr
    assert (folder / "mics.csv").read_text() == before
    assert locate(folder, "no.wav", "--mics=mics.csv", "--csv", tmp_path / "a.csv").returncode == 1
    assert not (tmp_path / "a.csv").exists()
