"""Files that the first release stored still open whole, and its nodes still join."""

import json
import math
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support.processes import running

from fusion_center.sync.storage import Calibration
from simulator.scene.config import load_scene
from sonomesh.launcher import LOOPBACK, free_ports
from sonomesh.presets import resolve_preset

RELEASE = "f856807"
HERE = Path(__file__).parent
STORED = HERE / "stored"
STORED_PORT = 47550
NAMES = [f"mic{n}" for n in range(1, 7)]
SEATS = [(2.13, 1.87, 1.22), (5.04, 2.31, 1.18), (4.46, 4.38, 1.63), (1.72, 4.05, 1.27)]

# The release's own code moves the tokens to another port, so that they keep its format.
MOVE_TOKENS = """
import sys
from pathlib import Path
from protocol.keys import read_token
for file in Path(sys.argv[1]).glob("tokens/*"):
    file.write_text(read_token(file).model_copy(update={"port": int(sys.argv[2])}).to_line())
"""


@pytest.fixture
def release(tmp_path):
    """A folder in which `python -m sonomesh` runs the release."""
    command = ["git", "archive", "--output", tmp_path / "release.tar", RELEASE]
    if not shutil.which("git") or subprocess.run(command, cwd=HERE.parents[1]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the git history is not here")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-xf", tmp_path / "release.tar"], cwd=folder, check=True)
    return folder


def assert_holds(loaded, stored):
    """Every value of a file is in what was loaded from it, under its key."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"version", "base"}:
            value = loaded[key] if isinstance(loaded, dict) else getattr(loaded, key)
            assert_holds(value, stored[key])
    elif isinstance(stored, list):
        for pair in zip(loaded, stored, strict=True):
            assert_holds(*pair)
    else:
        assert loaded == stored


@pytest.mark.parametrize("file", sorted(STORED.glob("scenes/*")), ids=lambda file: file.stem)
def test_a_scene_opens_whole(file):
    assert_holds(load_scene(file), tomllib.loads(file.read_text()))


@pytest.mark.parametrize("file", sorted(STORED.glob("presets/*")), ids=lambda file: file.stem)
def test_a_preset_opens_whole(file):
    assert_holds(resolve_preset(file), tomllib.loads(file.read_text()))


def test_a_calibration_opens_whole_and_synchronises_every_node():
    text = (STORED / "site" / "calibration.json").read_text()
    calibration = Calibration.model_validate_json(text)
    assert_holds(calibration, json.loads(text))
    assert sorted(calibration.sync_state().confirmed()) == NAMES


def test_a_recording_replays_with_all_its_packets(tmp_path):
    with running(tmp_path, "replay", "--json", STORED / "run.rec") as replay:
        assert replay.wait() == 0, replay.errors
    (summary,) = replay.records("summary")
    assert [node["name"] for node in summary["nodes"]] == NAMES
    assert sum(node["packets"] for node in summary["nodes"]) == 139
    assert summary["positions"] >= 10  # the release gave 17, with a median error of 0.023 m
    assert summary["median_error_m"] < 0.1


def test_its_nodes_on_its_site_give_positions_to_its_subscriber(tmp_path, release):
    site, heard = shutil.copytree(STORED / "site", tmp_path / "site"), tmp_path / "heard"
    for secret in (site / "fusion.key", *site.glob("tokens/*")):
        secret.chmod(0o600)  # git keeps no such mode
    with free_ports() as ports, ExitStack() as stack:
        audio, published = (f"{LOOPBACK}:{ports[n]}" for n in (4, 2))
        text = (site / "site.toml").read_text()
        (site / "site.toml").write_text(text.replace(f"= {STORED_PORT}", f"= {ports[0]}"))
        move = [sys.executable, "-c", MOVE_TOKENS, site, str(ports[0])]
        subprocess.run(move, cwd=release, check=True)

        def start(name, *words, **options):
            return stack.enter_context(running(tmp_path / name, *words, **options))

        start("simulator", "simulator", "--nodes", len(NAMES), "--port", ports[4], cwd=release)
        for name in NAMES:
            token = site / "tokens" / f"{name}.token"
            start(name, "node", "--token-file", token, "--simulator", audio, cwd=release)
        fusion = start("fusion", "fusion", "--site", site, "--json", "--publish", published)
        command = [sys.executable, HERE / "programs" / "subscriber.py", published]
        output = stack.enter_context(heard.open("w"))
        stack.callback(stack.enter_context(subprocess.Popen(command, stdout=output)).kill)
        fusion.until(lambda: heard.read_text().count("\n") >= 5)

    positions = [list(map(float, line.split()[2:])) for line in heard.read_text().split("\n")[:-1]]
    errors_m = [min(math.dist(position, seat) for seat in SEATS) for position in positions]
    assert np.median(errors_m) < 0.2
    assert fusion.records("estimate")[-1]["nodes"] == len(NAMES)
    assert not (site / "calibration.damaged").exists()
