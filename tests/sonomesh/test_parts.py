"""Long recordings and folders: a real Dask cluster against one process."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from distributed import LocalCluster
from typer.testing import CliRunner

from protocol.errors import InputError
from sonomesh.cli import app
from sonomesh.files.folder import recordings_in
from sonomesh.offline import parts

RATE, DURATION_S, CUTS_S = 22_050, 85, (32.768, 65.536)
MICROPHONES = np.array([(0, 0.5, 1), (4, 0.2, 2.4), (3.8, 3, 0.5), (0.3, 2.8, 2.2), (2, 0, 0.3)])
NAMES = [f"mic{number}" for number in range(1, 6)]
# The first is silent over both cuts, the second sounds through one, and the third comes late.
SOUNDS = {
    (1.0, 1.0, 1.2): [*range(3), 20, 21, 40, 41, 60, 61, 80, 81],
    (3.0, 2.2, 1.6): [*range(30, 36), 55, 70, 71],
    (1.2, 2.3, 0.9): [74, 75, 76],
}


@pytest.fixture(scope="module")
def scheduler():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A take as one file, and as a file for each microphone, of which one ends early."""
    folder, random = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    audio = random.normal(0, 1e-3, (len(NAMES), DURATION_S * RATE))
    for position, seconds in SOUNDS.items():
        delays = np.linalg.norm(MICROPHONES - position, axis=1) / 343.2 * RATE
        for second in seconds:
            sound = random.normal(0, 0.1, RATE) * (np.arange(RATE) % (RATE // 4) > RATE // 6)
            for row, delay in zip(audio, delays, strict=True):
                row[second * RATE + round(delay) :][:RATE] += sound
    (folder / "takes/apart").mkdir(parents=True)
    soundfile.write(folder / "takes/whole.wav", audio.T, RATE)
    for name, row, end_s in zip(NAMES, audio, (None, None, None, None, 50 * RATE), strict=True):
        soundfile.write(folder / f"takes/apart/{name}.wav", row[:end_s], RATE)
    rows = [f"{name},{x},{y},{z}" for name, (x, y, z) in zip(NAMES, MICROPHONES, strict=True)]
    (folder / "mics.csv").write_text("\n".join(["id,x,y,z", *rows]))
    return folder


@pytest.fixture(autouse=True)
def _short_parts(monkeypatch, folder):
    monkeypatch.setattr(parts, "PART_LEADS", 1)
    monkeypatch.chdir(folder)


def locate(*arguments):
    site = ["--mics", "mics.csv", "--room", "4x3x2.5", "--json"]
    run = CliRunner().invoke(app, ["locate", *map(str, arguments), *site], catch_exceptions=False)
    return [json.loads(line) for line in run.stdout.splitlines()]


def assert_same(alone, joined):
    """Gives each id of the one with its id in the other."""
    ids = set()
    for one, other in zip(alone, joined, strict=True):
        for key in ("type", "recording", "faults", "note", "duration_s"):
            assert one.get(key) == other.get(key)
        for key in ("time_s", "bytes_per_node_s"):
            assert one.get(key, 0) == pytest.approx(other.get(key, 0), rel=0.005)
        for a, b in zip(one["sources"], other["sources"], strict=True):
            assert [a[axis] for axis in "xyz"] == pytest.approx([b[k] for k in "xyz"], abs=0.005)
            ids.add((a["id"], b["id"]))
    return ids


def test_tracks_keep_their_positions_and_ids_across_the_cuts(scheduler):
    alone = locate("takes/whole.wav", "--track")
    ids = assert_same(alone, locate("takes/whole.wav", "--track", "--scheduler", scheduler))
    assert len(ids) == len(dict(ids)) == len(set(dict(ids).values())) == len(SOUNDS)
    heard_s = [record["time_s"] for record in alone[:-1] if record["sources"]]
    assert set(np.searchsorted(CUTS_S, heard_s)) == {0, 1, 2}


def test_a_folder_gives_each_recording_the_same_on_a_cluster(scheduler, tmp_path, caplog):
    alone = locate("takes")
    assert [(summary["recording"], len(summary["sources"])) for summary in alone] == [
        ("apart", 3),
        ("whole.wav", 3),
    ]
    caplog.clear()
    assert_same(alone, locate("takes", "--scheduler", scheduler, "--csv", tmp_path / "found.csv"))
    assert caplog.text.count("ended early: mic5 at 50.00 s") == 1
    rows = csv.DictReader((tmp_path / "found.csv").read_text().splitlines())
    assert [row["recording"] for row in rows] == ["apart"] * 3 + ["whole.wav"] * 3


def test_damage_ends_a_recording_on_a_cluster_where_it_does_in_one_process(
    scheduler, tmp_path, caplog
):
    path = tmp_path / "damaged.flac"
    soundfile.write(path, *soundfile.read("takes/whole.wav", dtype="int16"))
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(range(256)) * 40)
    [alone] = locate(path)
    assert CUTS_S[0] < alone["duration_s"] < CUTS_S[1]
    caplog.clear()
    assert_same([alone], locate(path, "--scheduler", scheduler))
    assert caplog.text.count("damaged.flac is cut off or damaged") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["takes", "--plot", "map.png"], "A plot shows one recording"),
        (["takes", "--track", "--free-clocks", "--scheduler", "local"], "in one pass"),
    ],
)
def test_options_that_do_not_go_together_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        locate(*arguments)


def test_which_files_of_a_folder_are_recordings(folder, tmp_path):
    assert [*map(len, recordings_in(folder / "takes/apart", NAMES).values())] == [5]
    for name in ("b.WAV", "a.flac", "._a.flac", "notes.txt", "c/mic1.wav", ".Trash/d.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [*recordings_in(tmp_path, NAMES)] == ["a.flac", "b.WAV", "c"]
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    with pytest.raises(InputError, match="holds no sound files"):
        recordings_in(tmp_path, NAMES)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_a_terminal_shows_progress_and_the_output_stays_clean():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "sonomesh", "locate", "takes/whole.wav", "--mics", "mics.csv"]
    terminal = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*command, "--json"], stdout=subprocess.PIPE, stderr=theirs, env=terminal
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # which is how Linux ends a terminal's output
            while data := os.read(ours, 4096):
                shown += data
        assert json.load(process.stdout)["type"] == "summary"
    os.close(ours)
    assert re.search(rb"Locating.*9\d%", shown)
