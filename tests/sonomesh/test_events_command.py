"""`sonomesh events` in its own process, on files as recorders leave them."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from pyproj import Geod
from support.network import LAYOUT, TALKER, write_recording

MICROPHONES = {"n1": (0, 0), "n2": (90, 5), "n3": (85, 80), "n4": (-5, 75), "n5": (40, 120)}
RATES = (16_000, 22_050, 16_000, 24_000, 16_000)
SHOTS = {"20260501": (30, 50), "20260504": (60, 25)}  # each 2.5 s after 06:00:00
LONGITUDE, LATITUDE = 151.2, -33.8


def sonomesh(folder, *arguments):
    command = [sys.executable, "-m", "sonomesh", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def records_of(run):
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def degrees(x, y):
    azimuth = np.degrees(np.arctan2(x, y))
    return Geod(ellps="WGS84").fwd(LONGITUDE, LATITUDE, azimuth, np.hypot(x, y))[:2]


def bang(time_s):
    """The same sound at any sample rate."""
    hz, phases = np.random.default_rng(0).uniform((300, 0), (5000, 7), (200, 2)).T
    sound, near = np.zeros(len(time_s)), (time_s > 0) & (time_s < 0.1)
    tones = np.sin(2 * np.pi * np.outer(time_s[near], hz) + phases)
    sound[near] = 0.02 * tones.sum(axis=1) * np.exp(-time_s[near] / 0.01)
    return sound


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """Two mornings, with a folder for each recorder. Two of those start a second late."""
    folder, random = tmp_path_factory.mktemp("field"), np.random.default_rng(1)
    for number, ((name, position), rate) in enumerate(zip(MICROPHONES.items(), RATES, strict=True)):
        (folder / "cards" / name).mkdir(parents=True)
        for day, shot in SHOTS.items():
            late_s, travel_s = number % 2, np.linalg.norm(np.subtract(shot, position)) / 343.2
            sound = bang(np.arange(late_s * rate, 4 * rate) / rate - 2.5 - travel_s)
            path = folder / "cards" / name / f"{day}_06000{late_s}.WAV"
            soundfile.write(path, sound + random.normal(0, 1e-3, len(sound)), rate)
    rows = [f"{name},{{:.7f}},{{:.7f}}".format(*degrees(*xy)) for name, xy in MICROPHONES.items()]
    (folder / "gps.csv").write_text("\n".join(["name,lon,lat", *rows, "lost,151.9,-33.1"]))
    rows = [f"{name},{x + 7000},{y - 300}" for name, (x, y) in MICROPHONES.items()]
    (folder / "local.csv").write_text("\n".join(["id,x,y", *rows]))
    return folder


def test_from_folders_and_degrees_to_a_map(field):
    files = "--csv", "e.csv", "--geojson", "e.geojson", "--plot", "e.svg"
    run = sonomesh(
        field, "events", "cards", "--mics", "gps.csv", "--utc-offset=10", *files, "--json"
    )
    *events, summary = records_of(run)
    assert [event["time"][:20] for event in events] == [
        "2026-04-30T20:00:02.",
        "2026-05-03T20:00:02.",
    ]
    assert [event["start_s"] for event in events] == pytest.approx([2.5, 259_202.5], abs=0.05)
    features = json.loads((field / "e.geojson").read_text())["features"]
    rows = csv.DictReader((field / "e.csv").read_text().splitlines())
    for event, feature, row, shot in zip(events, features, rows, SHOTS.values(), strict=True):
        assert (event["x"], event["y"]) == pytest.approx(shot, abs=1)
        point = [event["longitude"], event["latitude"]]
        assert (
            feature["geometry"]["coordinates"] == point == pytest.approx(degrees(*shot), abs=1e-5)
        )
        assert float(row["arrival_s_n2"]) == event["arrivals_s"]["n2"]
        lag_s = (np.hypot(*np.subtract(shot, MICROPHONES["n2"])) - np.hypot(*shot)) / 343.2
        assert event["arrivals_s"]["n2"] - event["arrivals_s"]["n1"] == pytest.approx(
            lag_s, abs=2e-3
        )
    assert summary["duration_s"] == 8  # and not three days
    assert 0 < summary["bytes_per_node_s"] <= 960
    assert "no file for lost" in run.stderr
    assert "Events: 2" in (field / "e.svg").read_text()


def test_each_detection_comes_back_in_order_with_its_own_cells(field):
    (field / "heard.csv").write_text(
        "start,end,label,confidence,level,file\n"
        "2.5,2.9,=1+1,0.7,-61.5,n1/20260504_060000.WAV\n"
        "900,901,$\\late$,0.8,-70,n1/20260501_060000.WAV\n"
        "1.5,2,$\\shot$,0.9,-50,n2/20260501_060001.WAV\n"
    )
    options = "--outdoors", "--detections", "heard.csv", "--csv", "d.csv", "--plot", "d.png"
    run = sonomesh(field, "events", "cards", "--mics", "local.csv", *options)
    assert "from 3 detections" in run.stdout, run.stderr
    first, late, last = csv.DictReader((field / "d.csv").read_text().splitlines())
    assert (first["label"], first["detection_confidence"], first["level"]) == (
        "'=1+1",
        "0.7",
        "-61.5",
    )
    assert [float(first["x"]), float(first["y"])] == pytest.approx([7060, -275], abs=1)
    assert [float(last["x"]), float(last["y"])] == pytest.approx([7030, -250], abs=1)
    assert (late["x"], late["doubt"]) == ("", "too few microphones were recording then")


def test_a_recorder_in_the_wrong_time_zone_is_named(field):
    rows = (field / "local.csv").read_text().splitlines()
    rows[0] += ",start"
    rows[5] += ",2026-05-01T06:00:00+02:00"
    (field / "zone.csv").write_text("\n".join(rows))
    files = sorted(field.glob("cards/*/20260501*"))
    run = sonomesh(field, "events", *files, "--mics", "zone.csv", "--outdoors", "--json")
    event, summary = records_of(run)
    assert (event["x"], event["y"]) == pytest.approx((7030, -250), abs=1)
    assert [*summary["faults"]] == ["n5"]
    assert "time zone" in summary["faults"]["n5"]


def test_indoors_from_one_multichannel_file(tmp_path):
    write_recording(tmp_path / "room.wav", seconds=1)
    rows = [",".join(map(str, position)) for position in LAYOUT.microphones]
    (tmp_path / "mics.csv").write_text("\n".join(["x,y,z", *rows]))
    options = "--mics", "mics.csv", "--room", "4x3x2.5", "--height", 1.2, "--json"
    event, *_ = records_of(sonomesh(tmp_path, "events", "room.wav", *options))
    assert [event[axis] for axis in "xyz"] == pytest.approx(TALKER, abs=0.2)
    assert "time" not in event


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("events cards --mics gps.csv --csv local.csv", "exists already"),
        ("events cards --mics local.csv --outdoors --geojson x.json", "where on Earth"),
        ("events cards --mics local.csv --outdoors --band 13000:20000", "only up to 12000 Hz"),
        ("events cards --mics local.csv --outdoors --preset paper --csv x.csv", "default preset"),
        ("locate cards --mics gps.csv", "run `sonomesh events`"),
    ],
)
def test_a_refusal_is_one_sentence_and_changes_no_file(field, arguments, cause):
    before = {path: path.stat().st_mtime_ns for path in field.iterdir()}
    run = sonomesh(field, *arguments.split())
    [sentence] = run.stderr.splitlines()
    assert run.returncode == 1
    assert cause in sentence
    assert {path: path.stat().st_mtime_ns for path in field.iterdir()} == before


def test_locars_files_and_tables_work_unchanged(shared_data):
    tables = "Vignette_Coordinates.csv", "--detections", "Vignette_Detections_20200617_090000.csv"
    folder = shared_data / "birds_locar"
    run = sonomesh(folder, "events", ".", "--mics", *tables, "--temperature", 15, "--json")
    *rows, _ = records_of(run)
    assert [row["detection"]["Species"] for row in rows] == ["REVI"] * 6 + ["CCSP"]
    for song in rows[:6]:
        assert song["time"].startswith("2020-06-17T09:00:0")
        assert (song["x"], song["y"]) == pytest.approx((371_336, 5_934_570), abs=5)
        assert (song["latitude"], song["longitude"]) == pytest.approx(
            (53.5442, -112.9418), abs=2e-4
        )
