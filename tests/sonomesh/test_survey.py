"""Surveys and separate recorders, from sound: on files, and live in separate processes."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import tomlkit
from support.free_field import LAYOUT, MICROPHONES, ROOM, bursts, heard
from support.processes import running

import sonomesh
from fusion_center.tdoa.procrustes import fitted, motion
from protocol.simulation import Request, ask
from protocol.site.config import load_site, token_file
from protocol.site.edits import editing
from sonomesh.commands.survey import survey as survey_command
from sonomesh.files.microphone_table import read_channels, read_layout
from sonomesh.launcher import LOOPBACK, free_ports
from sonomesh.offline.pipeline import OfflineRun
from sonomesh.offline.recorders import Recorders
from sonomesh.presets import PRESETS

PLACES = np.random.default_rng(2).uniform((0.8, 0.8, 0.7), (5.2, 4.2, 2.1), (28, 3))
ROUGH = MICROPHONES + np.random.default_rng(3).normal(0, 0.12, (8, 3))


@pytest.fixture(scope="module")
def claps():
    time_s = np.arange(32_768) / 48_000 - 0.1
    clap = (
        np.random.default_rng(0).normal(0, 0.1, len(time_s))
        * (time_s > 0)
        * np.exp(-abs(time_s) / 0.005)
    )
    return np.hstack(
        [heard(clap, place, noise=1e-4)[:, : -int(1 + 2500 * place[0])] for place in PLACES]
    )


def table(path, places, rows=range(8)):
    lines = [f"{LAYOUT.names[row]},{','.join(map(str, places[row]))}" for row in rows]
    path.write_text("\n".join(["id,x,y,z", *lines]))
    return path


def recorded(folder, audio):
    """Files that start seconds apart, at their own rates and paces; their starts and drifts."""
    random = np.random.default_rng(4)
    starts, drifts_ppm = random.integers(0, 3 * 48_000, 8), random.uniform(-60, 60, 8)
    for number, name in enumerate(LAYOUT.names):
        rate = (48_000, 44_100)[number % 2]
        samples = soxr.resample(
            audio[number, starts[number] :], 48_000, rate * (1 + drifts_ppm[number] / 1e6)
        )
        soundfile.write(folder / f"{name}.wav", samples, rate, subtype="FLOAT")
    return sorted(folder.glob("*.wav")), (starts - starts[0]) / 48_000, drifts_ppm - drifts_ppm[0]


def test_claps_give_the_shape_and_rough_places_the_frame(claps):
    found = sonomesh.survey(claps, 48_000)
    assert not found.is_framed
    assert np.abs(fitted(found.microphones, MICROPHONES) - MICROPHONES).max() < 0.01
    rough = {found.names[row]: ROUGH[row] for row in range(5)}
    assert np.linalg.norm(found.framed(rough, ROOM).microphones - MICROPHONES, axis=1).max() < 0.35
    with pytest.raises(sonomesh.InputError, match="rough position of channel 1"):
        found.framed(rough | {"channel 1": ROUGH[1] + 3 * np.eye(3)[2]}, None)
    with pytest.raises(sonomesh.InputError, match="mirror image"):
        found.framed(
            {name: place + 9 * np.eye(3)[2] for name, place in list(rough.items())[:3]}, None
        )
    with pytest.raises(sonomesh.InputError, match="too few positions"):
        sonomesh.survey(claps[:, :200_000], 48_000)


@pytest.mark.parametrize(
    ("audio", "options", "words"),
    [
        (np.zeros((9000, 8)), {}, r"\(9000, 8\).*\(channels, samples\)"),
        ([[1], [1, 2]], {}, "rows of equal length"),
        (np.ones((8, 10), np.int16), {}, "no sound of any microphone"),
        (np.ones((8, 10)), {"rough": ROUGH}, "a dict of positions"),
        (np.ones((8, 10)), {"rough": dict(enumerate(ROUGH[:, :2]))}, "x, y and z"),
        (np.ones((8, 10)), {"rough": dict(enumerate(ROUGH * np.nan))}, "NaN"),
        (np.ones((8, 10)), {"rough": dict(enumerate(ROUGH)), "room": (6, 5)}, "three sides"),
    ],
)
def test_bad_arrays_are_refused_before_the_sound_is_solved(audio, options, words):
    with pytest.raises(sonomesh.InputError, match=words):
        sonomesh.survey(audio, 48_000, **options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"out": Path("both.png")}, "would both be"),
        ({"out": Path("nowhere/new.csv"), "plot": Path("new.png")}, "Cannot write nowhere"),
        ({"out": Path()}, "Cannot write"),
        ({"mics": Path("twice.csv")}, "twice.csv: 2 microphones are called a"),
        ({"mics": Path("cm.csv")}, "cm.csv: .* centimetres"),
        ({"room": "6x5x3"}, "from site.toml"),
    ],
)
def test_what_would_waste_the_claps_is_refused_first(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(tmp_path / "twice.csv", ROUGH, [0, 1, 2, 0])
    table(tmp_path / "cm.csv", 100 * ROUGH)
    with pytest.raises(sonomesh.InputError, match=words):
        survey_command(**arguments)


def test_separate_files_give_a_table_that_locate_reads_and_nothing_is_overwritten(claps, tmp_path):
    files, _, _ = recorded(
        tmp_path, np.hstack([claps[:, -4 * 32_768 :] / 1e4, claps, claps[:, :400_000]])
    )
    command = "survey", *files, "--mics", table(tmp_path / "rough.csv", ROUGH, range(5))
    with running(tmp_path / "a", *command, "--room", "6x5x3", "--json", cwd=tmp_path) as run:
        assert run.wait() == 0, run.errors
    assert json.loads(run.output)["framed"]
    found = read_layout(tmp_path / "surveyed.csv", ROOM).microphones
    assert np.abs(fitted(found, MICROPHONES) - MICROPHONES).max() < 0.05
    assert (tmp_path / "surveyed.png").stat().st_size > 10_000
    with running(tmp_path / "b", *command, cwd=tmp_path) as run:
        assert run.wait() == 1
    assert "exists already" in run.errors


def test_a_survey_of_some_channels_keeps_their_numbers(claps, tmp_path):
    soundfile.write(tmp_path / "nine.wav", np.vstack([0 * claps[0], claps]).T, 48_000, "FLOAT")
    rows = [
        f"{name},{n + 2},{x},{y},{z}" for n, name in enumerate("abcdef") for x, y, z in [ROUGH[n]]
    ]
    (tmp_path / "rough.csv").write_text("\n".join(["id,channel,x,y,z", *rows]))
    survey_command([tmp_path / "nine.wav"], tmp_path / "rough.csv", out=(out := tmp_path / "a.csv"))
    assert read_channels(out) == dict(zip("abcdef", range(2, 8), strict=True))
    found = read_layout(out).microphones
    assert np.abs(fitted(found, MICROPHONES[:6]) - MICROPHONES[:6]).max() < 0.1


@pytest.fixture(scope="module")
def talk():
    gate = np.random.default_rng(0).random(8 * 40).repeat(4800).reshape(8, -1) < 0.6
    return np.hstack([heard(bursts(4, n) * gate[n], place) for n, place in enumerate(PLACES[:8])])


def test_a_fault_is_still_told_when_one_recorder_outlasts_the_others(talk):
    rows = [np.tile(talk[0], 2)[: talk.shape[1] + 3 * 48_000], *talk[1:7], talk[7] / 20]
    channels = [lambda row=row: iter([row.astype(np.float32)]) for row in rows]
    run = OfflineRun(LAYOUT, PRESETS["default"])
    *_, last = Recorders(channels, LAYOUT, PRESETS["default"]).estimates(run)
    assert "Too few nodes" in last.note
    assert "check its gain" in run.result.faults[7]


def test_separate_recorders_are_aligned_with_the_flag_and_refused_without(talk, tmp_path):
    files, starts_s, drifts_ppm = recorded(tmp_path, talk)
    command = (
        "locate",
        *files,
        "--mics",
        table(tmp_path / "mics.csv", MICROPHONES),
        "--room",
        "6x5x3",
    )
    with running(tmp_path / "a", *command, "--track", "--free-clocks", "--json") as run:
        assert run.wait() == 0, run.errors
    nodes = run.records()[-1]["nodes"]
    np.testing.assert_allclose([node["offset_s"] for node in nodes], starts_s, atol=5e-4)
    np.testing.assert_allclose([node["drift_ppm"] for node in nodes], drifts_ppm, atol=5)
    found = [[s["x"], s["y"], s["z"]] for e in run.records("estimate") for s in e["sources"]]
    errors_m = np.linalg.norm(np.array(found)[:, None] - PLACES[:8], axis=2).min(axis=1)
    assert (len(errors_m) > 40, np.quantile(errors_m, 0.95) < 0.1) == (True, True)

    for same_rates in (False, True):
        with running(tmp_path / f"{same_rates}", *command) as run:
            assert run.wait() == 1
        assert ("--track --free-clocks" in run.errors, run.output) == (True, "")
        for file in files[1::2]:
            soundfile.write(file, soxr.resample(*soundfile.read(file), 48_000), 48_000)


def test_a_live_site_with_nothing_known_is_surveyed_and_then_finds_its_talker(tmp_path):
    site, scene = tmp_path / "site", tmp_path / "scene.toml"
    walk = {"sound": "claps", "path": PLACES.tolist(), "rest_s": 0.6}
    stated = {
        "version": 1,
        "room": ROOM,
        "rt60_s": 0.2,
        "microphones": {"places": MICROPHONES.tolist()},
    }
    scene.write_text(tomlkit.dumps(stated | {"sources": [walk], "clocks": {}}))
    names = [f"mic{number}" for number in range(1, 9)]
    with free_ports() as ports, ExitStack() as stack:

        def start(name, *arguments):
            return stack.enter_context(running(tmp_path / name, *arguments, cwd=tmp_path))

        assert start("init", "init", "--room", "6x5x3", "--port", ports[0]).wait() == 0
        with editing(site) as draft:
            for number, name in enumerate(names):
                draft.invite(name, tuple(ROUGH[number].clip(0, ROOM)) if number < 5 else None)
        fusion = start("fusion", "fusion", "--json", "--http", "off")
        start("simulator", "simulator", "--scene", scene, "--port", ports[4])
        for name in names:
            audio = f"{LOOPBACK}:{ports[4]}"
            start(name, "node", "--token-file", token_file(site, name), "--simulator", audio)
        fusion.until(lambda: "sonomesh survey" in fusion.output)
        survey = start("survey", "survey", "--apply")
        assert survey.wait() == 0, survey.errors
        ask(
            LOOPBACK,
            ports[4],
            Request(command="change", position=PLACES[0], sound="voice"),
            timeout_s=60,
        )
        before = len(fusion.records("estimate")) + 4

        def positions():
            later = fusion.records("estimate")[before:]
            return [[e["sources"][0][axis] for axis in "xyz"] for e in later if e["sources"]]

        fusion.until(lambda: len(positions()) >= 10)
        found = positions()
    assert "that is enough" in survey.errors
    assert load_site(site / "before-surveyed.toml").layout().unplaced == set(names[5:])
    # The frame is only as good as the rough positions, so the talker is scored in the survey's own.
    turn, shift = motion(load_site(site).layout().microphones, MICROPHONES)
    assert np.mean(np.linalg.norm(found @ turn + shift - PLACES[0], axis=1) < 0.1) >= 0.9
