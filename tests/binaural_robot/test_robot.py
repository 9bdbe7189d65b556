"""The robot in its simulated world, from the outside."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soxr
from support.processes import running

import sonomesh
from protocol.head import load_head
from sonomesh import robot_world
from sonomesh.robot_world import ROOM, World, drive, train


def world_of(seed, rt60_ms=0):
    return World.draw(seed, rt60_ms, load_head(), ["voice"])


@pytest.fixture(scope="module")
def models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(robot_world, "TRAINING_SOURCES", 60)
        return train(0, load_head(), ["voice"], seed=0)


def test_the_posters_robot_finds_the_source_and_trades_time_for_it(models):
    worlds = [world_of(seed) for seed in range(3)]
    curious, hasty = (
        [drive(sonomesh.Robot(ROOM, w.goal, trade_off=t, model=models["AD"]), w) for w in worlds]
        for t in (0.3, 1)
    )
    assert all(trip.arrived for trip in hasty)
    assert np.median([trip.errors_m[-1] for trip in curious]) < 0.3
    assert sum(t.duration_s for t in curious) > sum(t.duration_s for t in hasty)
    assert np.ptp(np.vstack([trip.poses for trip in curious])[:, :2]) <= 9


@pytest.mark.parametrize("model", ["AD", "best"])
def test_the_network_starts_the_belief_once_and_the_ears_overrule_a_doubtful_fix(models, model):
    world = world_of(2)
    external, misled = (
        sonomesh.Robot(ROOM, world.goal, model=models.get(model, model)) for _ in range(2)
    )
    for _ in range(20):
        external.tell([*world.source, 1.4], 0.1**2 * np.eye(3))
    trip = drive(external, world)
    assert trip.errors_m[0] < 0.15
    assert np.trace(trip.beliefs[0].covariance) > 0.1**2
    misled.tell(10 - world.source, 0.1**2 * np.eye(2), confidence=0.6)
    assert drive(misled, world).errors_m[-1] < 0.7


def test_any_rate_gives_the_same_belief():
    world = world_of(1)
    ears, robots = (
        world.ears(),
        [sonomesh.Robot(ROOM, world.goal, sample_rate=r) for r in (16e3, 44.1e3)],
    )
    for _ in range(6):
        audio = ears(*world.start)
        own = robots[0].step(audio, world.start).belief
        other = robots[1].step(soxr.resample(audio.T, 16_000, 44_100).T, world.start).belief
    assert np.linalg.norm(own.position - other.position) < 0.3


@pytest.mark.parametrize(
    ("options", "audio", "cause"),
    [
        ({"goal": (12, 3)}, None, "goal's x"),
        ({"room": (1000, 800)}, None, "in metres"),
        ({"room": sonomesh.Room([(0, 0), (9, 0), (0, 9)], 3)}, None, "no floor plan"),
        ({"model": "AD"}, None, "fitted Regression"),
        ({"head": __file__}, None, "SOFA"),
        ({}, np.zeros((4000, 2)), r"\(2, samples\)"),
        ({}, np.zeros((2, 10)), "length"),
        ({}, np.full((2, 4000), np.nan), "NaN"),
    ],
)
def test_bad_input_is_one_sentence(options, audio, cause):
    with pytest.raises(sonomesh.InputError, match=cause):
        sonomesh.Robot(**{"room": (10, 10), "goal": (3, 3)} | options).step(audio, (5, 5, 0))


def test_the_example_finds_the_source():
    example = Path(__file__).parents[2] / "examples" / "own_robot.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    assert float(re.search(r"([\d.]+) m off", printed)[1]) < 0.5


def test_the_command_draws_a_trip(tmp_path):
    with running(tmp_path, "robot", "--json", "--plot", tmp_path / "trip.png") as run:
        assert run.wait() == 0, run.errors
    assert json.loads(run.output)["final_error_m"] < 0.6
    assert (tmp_path / "trip.png").stat().st_size > 10_000
    assert "not found" not in run.errors


def test_the_command_says_when_a_steady_sound_was_not_found(tmp_path):
    with running(tmp_path, "robot", "--sound", "fan", "--rt60-ms", "0", cwd=tmp_path) as run:
        assert run.wait() == 0, run.errors
    assert "has not found the source" in run.errors


def test_the_study_gives_a_row_over_the_rooms(tmp_path):
    only = "--only", "best 0.5", "--only", "*4 nodes"
    with running(
        tmp_path, "study", "robot", "--json", "--runs", 1, "--out", tmp_path, *only
    ) as run:
        assert run.wait() == 0, run.errors
    alone, helped = json.loads(run.output)["rows"]
    assert (alone["model"], alone["lambda"], alone["goals_reached"]) == ("best", 0.5, 1)
    assert (alone["room"], alone["head"]) == ("furnished", "another")
    assert helped["mean_error_m"] < alone["mean_error_m"] < 1.5
