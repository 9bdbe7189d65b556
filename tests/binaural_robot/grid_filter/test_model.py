import csv
import math
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import fftconvolve

from binaural_robot.bearing import bearing
from binaural_robot.belief import Belief
from binaural_robot.geometry import Pose, azimuth_distance
from binaural_robot.grid_filter.model import BestLocalizer
from binaural_robot.robot import Robot
from protocol.head import EAR_RATE, load_head
from sonomesh.robot_world import ROOM, World, drive, worn_head

KEMAR = Path("/usr/share/libmysofa/MIT_KEMAR_normal_pinna.sofa")
STEP = EAR_RATE // 4


def localizer(room=ROOM[:2]):
    return BestLocalizer(load_head(), room, 0.0, np.random.default_rng(0))


def spread_m(belief):
    return math.sqrt(np.trace(belief.covariance))


def trips(head_of, odometry_error, *, furnished):
    for seed, rt60_ms in enumerate([0, 250, 500, 750] * 2):
        world = World.draw(seed, rt60_ms, head_of(seed), ["voice"], furnished=furnished)
        yield drive(Robot(ROOM, world.goal, odometry_error=odometry_error), world, odometry_error)


def skip_without(sofa):
    if sofa and not sofa.exists() and not os.environ.get("CI"):
        pytest.skip("KEMAR comes with the system package libmysofa1")


def test_bearing_in_a_reverberant_room_mostly_tells_front_from_back():
    world, errors = World.draw(1, 250, load_head(), ["voice"]), []
    ears = world.ears()
    for heading in np.arange(0, math.tau, 0.7):
        pose = world.start._replace(heading=heading)
        heard = bearing(np.hstack([ears(*pose) for _ in range(8)]), load_head())
        true, _ = azimuth_distance(np.array(pose), world.source)
        errors.append(abs(math.remainder(heard - true, math.tau)))
    assert sum(error < math.radians(5) for error in errors) >= 7


@pytest.mark.parametrize("sofa", [None, KEMAR])
def test_bearing_of_speech_in_a_measured_stairway(shared_data, sofa):
    skip_without(sofa)
    speech, rate = soundfile.read(shared_data / "clips" / "speech_male_1.flac")
    speech = soxr.resample(speech, rate, EAR_RATE)[: 2 * EAR_RATE]
    folder, errors = shared_data / "brir_air_stairway", []
    for row in csv.DictReader((folder / "truth.csv").read_text().splitlines()):
        response, rate = soundfile.read(folder / row["file"])
        audio = fftconvolve(soxr.resample(response, rate, EAR_RATE).T, speech[None])
        folded = math.asin(math.sin(bearing(audio[:, : len(speech)], load_head(sofa))))
        errors.append(abs(math.degrees(folded) - float(row["azimuth_deg"])))
    print(f"{sofa.stem if sofa else 'sphere'}: median {np.median(errors):.1f}°")
    assert len(errors) == 39
    assert np.median(errors) <= 6


def test_it_finds_the_source_on_the_way_and_knows_how_well():
    done = list(trips(lambda _: load_head(), 0.0, furnished=False))
    assert all(trip.arrived for trip in done)
    assert np.median([np.mean(trip.errors_m) for trip in done]) < 0.45
    assert np.median([spread_m(trip.beliefs[-1]) for trip in done]) < 0.2
    assert sum(trip.beliefs[-1].contains(trip.world.source) for trip in done) >= 7


@pytest.mark.parametrize(("sofa", "odometry_error"), [(None, 0.02), (KEMAR, 0.0)])
def test_it_bears_another_head_in_a_furnished_room(sofa, odometry_error):
    skip_without(sofa)
    done = list(trips(lambda seed: worn_head(sofa, seed), odometry_error, furnished=True))
    assert np.median([np.mean(trip.errors_m) for trip in done]) < 0.6
    assert all(trip.arrived for trip in done)
    assert np.median([trip.errors_m[-1] for trip in done]) < 0.25
    assert sum(trip.beliefs[-1].contains(trip.world.source) for trip in done) >= 6


@pytest.mark.parametrize("kind", ["silence", "noise", "noise from ahead", "note"])
def test_steady_sound_gives_no_belief_and_does_not_hold_the_robot_up(kind):
    random, times = np.random.default_rng(0), np.arange(STEP) / EAR_RATE
    note = sum(np.sin(2 * np.pi * 110 * k * times) / k for k in range(1, 40))
    sound = {
        "silence": lambda: np.zeros((2, STEP)),
        "noise": lambda: random.normal(size=(2, STEP)),
        "noise from ahead": lambda: np.tile(random.normal(size=STEP), (2, 1)),
        "note": lambda: np.array([note, np.roll(note, 4)]),
    }[kind]
    robot, pose = Robot(ROOM, (6, 2)), Pose(2, 2, 0)
    for _ in range(60):
        step = robot.step(sound(), pose)
        pose = step.move
        if step.arrived:
            break
    assert step.arrived
    assert spread_m(step.belief) > 3


def test_standing_still_tells_no_range():
    world, best = World.draw(1, 250, load_head(), ["voice"]), localizer()
    ears = world.ears()
    for _ in range(60):
        best.observe(ears(*world.start), world.start)
    assert spread_m(best.belief) > 0.5
    assert best.belief.contains(world.source)


@pytest.mark.parametrize("samples", [800, 32_000])
def test_the_shortest_and_longest_steps_are_heard_at_any_level(samples):
    clicks = 1e-3 * np.random.default_rng(0).normal(size=samples)
    clicks[500::200] = np.resize([1, 0, 0, 0], len(clicks[500::200]))
    audio = fftconvolve(load_head().responses[90], clicks[None])[:, :samples]
    quiet, loud = localizer(), localizer()
    quiet.observe(1e-6 * audio, Pose(5, 5, 0))
    loud.observe(1e9 * audio, Pose(5, 5, 0))
    assert quiet.belief.position[1] > 6
    assert quiet.belief.position == pytest.approx(loud.belief.position, abs=0.01)


def test_moving_across_the_bearing_is_worth_more_than_along_it():
    best = localizer()
    best.fuse(Belief(np.array([5.0, 5.0]), np.diag([1.0, 0.01])), 1.0)
    along, across = best.expected_entropies([Pose(1.1, 5, 0), Pose(1.1, 5.1, math.pi / 4)])
    assert across < along - 0.1


@pytest.mark.parametrize("room", [(1.5, 30.0), (30.0, 30.0)])
def test_a_fix_far_tighter_than_a_cell_is_taken(room):
    best, place = localizer(room), np.array([1.0, 20.0])
    best.fuse(Belief(place, 1e-10 * np.eye(2)), 0.99)
    assert math.dist(np.median(best.samples(200), axis=0), place) < 0.2
