"""Rooms, arrays, sounds and users' mistakes of every kind, drawn at random."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from simulator.offline import Simulation
from simulator.scene import homes
from simulator.scene.config import Scene
from sonomesh.studies import scenes
from sonomesh.studies.scenarios import faults, furnished
from sonomesh.studies.scenarios.faults import Random, TrialInput

Choice = TypeVar("Choice")

# Each table gives the choices and their weights.
MICROPHONES = {4: 2, 5: 3, 6: 4, 8: 10, 12: 2, 16: 1}
TALKERS = {1: 14, 2: 5, 3: 1}
HIDDEN_SHARES = {0: 5, 0.13: 2, 0.25: 3}
DURATIONS_S = {0.5: 3, 1.0: 3, 2.0: 3, 4.0: 1}
SOUNDS = {"speech": 14, "clap": 1, "noise": 1, "beeps": 3, "note": 1, "other": 3}
ARRAYS = {"round the walls": 8, "in clusters": 3, "at one height": 1}
HEIGHTS = {"unknown": 6, "given": 3, "wrong": 1}
MISTAKES = {
    None: 12,
    faults.no_room: 4,
    faults.wrong_room: 1,
    faults.wrong_temperature: 0.5,
    faults.rewired: 3,
    faults.unsynchronised: 2,
    faults.only_hum: 0.3,
    faults.FAULTS["two swapped"]: 0.5,
    faults.moved: 4,
}
SNRS_DB = (5.0, 30.0)
TAPE_ERRORS_M = (0.01, 0.03)
BARE_SHARE = 0.15  # of the rooms have mirror walls and no furniture
REFLECTOR_SHARE, REFLECTOR_M, REFLECTOR_GAINS = 0.15, 1.0, (0.3, 1.0)
DRY_SHARE, DRY_RT60_S = 0.15, 0.2  # of them are as dry and quiet as a studio
ANECHOIC_SHARE = 0.03  # have walls that give no echo, although the room may be stated
SLIP_SHARE = 0.08  # of those with no mistake have one clock that has slipped
BRIEF_SHARE, BRIEF_BEEP_SHARE = 0.1, 0.4  # of lone sounds, and of beeps, are cut to 0.1 s
WALK_SHARE, WALK_SPEEDS_M_S, WALK_S = 0.08, (0.4, 1.3), 1.0  # of lone talkers in a box; one window
CLUSTER_M = 0.06  # the standard deviation of a cluster's microphones about its centre
FLAT_M = 0.15  # and of the heights of an array on tables
WRONG_HEIGHTS_M = (0.3, 0.6)
ANY_HEIGHTS_M = (0.15, 2.25)  # from the floor to the lowest ceiling
ANY_HEIGHT_SHARE, ANY_HEIGHT_VOICE_SHARE = 0.5, 0.15  # of the sounds; the rest are at a mouth's


def draw(seed: int, sounds: Path | None) -> tuple[TrialInput, Floats]:
    """What the estimator is given, and `(points, 3)` at which something sounded."""
    random = np.random.default_rng([seed, 5])
    is_anechoic, slips, walks = random.random(3) < (ANECHOIC_SHARE, SLIP_SHARE, WALK_SHARE)
    count, talkers = _choose(MICROPHONES, random), _choose(TALKERS, random)
    mistake, height = _choose(MISTAKES, random), _choose(HEIGHTS, random)
    mistake = mistake or (faults.slipped if slips else None)
    sound = _choose(SOUNDS, random) if talkers == 1 else "speech"
    if sound == "other":
        kinds = sorted({clip.stem.split("_")[0] for clip in scenes.clips_in(sounds)})
        sound = str(random.choice(kinds or ["string"]))
    has_clip = any(clip.name.startswith(sound) for clip in scenes.clips_in(sounds))
    duration_s = _choose(DURATIONS_S, random) * (2 if talkers > 1 or sound == "beeps" else 1)
    is_anywhere = random.random() < (
        ANY_HEIGHT_VOICE_SHARE if sound == "speech" else ANY_HEIGHT_SHARE
    )
    scene = homes.draw_scene(
        seed,
        "L" if random.random() < 0.15 and mistake is not faults.wrong_room else "box",
        count,
        talkers,
        round(count * _choose(HIDDEN_SHARES, random)),
        ANY_HEIGHTS_M if is_anywhere else homes.MOUTH_HEIGHTS_M,
        random.uniform(*TAPE_ERRORS_M),
    )
    scene = _arranged(scene, _choose(ARRAYS, random), random).changed(
        snr_db=random.uniform(*SNRS_DB)
    )
    if random.random() < DRY_SHARE:
        scene = scene.changed(rt60_s=DRY_RT60_S, snr_db=SNRS_DB[1])
    if (random.random() < BARE_SHARE or is_anechoic) and isinstance(scene.room, tuple):
        sources = [{"at": source.waypoints[0].tolist()} for source in scene.sources]
        microphones = scene.microphones.model_dump() | {"mismatch_db": 0}
        scene = scene.changed(furnishing=None, sources=sources, microphones=microphones)
        scene = scene.changed(rt60_s=0) if is_anechoic else scene
    if walks := walks and talkers == 1 and sound == "speech" and isinstance(scene.room, tuple):
        scene, duration_s = _walking(scene, random), min(duration_s, WALK_S)
    clips = sounds if has_clip else None
    play = partial(scenes.played, sound=sound, sounds=clips, duration_s=duration_s)
    heard = play(scene)
    layout, audio = heard.layout, heard.audio
    if talkers == 1 and not walks and random.random() < REFLECTOR_SHARE:
        audio = audio + _reflected(scene, play, audio.std(), random)
    if talkers == 1 and random.random() < (BRIEF_BEEP_SHARE if sound == "beeps" else BRIEF_SHARE):
        audio = audio[:, furnished.brief_cut(heard)]
    if height != "unknown":
        error_m = random.uniform(*WRONG_HEIGHTS_M) if height == "wrong" else random.normal(0, 0.04)
        layout = replace(layout, height=abs(float(heard.truth[0, 2] - error_m)))
    given, truth = TrialInput(audio, layout), _way(heard) if walks else heard.truth
    try:
        return mistake(given, random) if mistake else given, truth
    except ValueError:  # the mistake put a microphone outside the room, which is refused
        return given, truth


def _arranged(scene: Scene, array: str, random: Random) -> Scene:
    if array == "round the walls":
        return scene
    positions = scene.true_microphones().copy()
    if array == "in clusters":
        centres = positions[random.permutation(len(positions))[: random.integers(3, 5)]]
        positions = np.resize(centres, positions.shape) + random.normal(
            0, CLUSTER_M, positions.shape
        )
    if array == "at one height" or random.random() < 0.5:
        positions[:, 2] = 1.2 + FLAT_M / positions[:, 2].std() * (positions[:, 2] - 1.4)
    positions = scene.layout().space.nearest(positions)
    return scene.changed(
        microphones=scene.microphones.model_dump() | {"places": positions.tolist()}
    )


def _walking(scene: Scene, random: Random) -> Scene:
    """Its talker heads for the far side of the room."""
    [start], (low, high) = scene.sources[0].waypoints, scene.layout().bounds
    path = [start.tolist(), [*(low + high - start)[:2].tolist(), start[2]]]
    return scene.with_source(0, at=None, path=path, speed_m_s=random.uniform(*WALK_SPEEDS_M_S))


def _way(heard: Simulation) -> Floats:
    """The walker's position in each tenth of a second."""
    samples = range(0, heard.audio.shape[1] + 1, SAMPLE_RATE // 10)
    return np.array([heard.truth_at(sample)[0].position for sample in samples])


def _reflected(
    scene: Scene, play: Callable[[Scene], Simulation], most_rms: float, random: Random
) -> Floats:
    """The same sound again from somewhere else, as from large furniture."""
    [source], space = scene.sources[0].waypoints, scene.layout().space
    [reflector] = space.nearest(source + random.normal(0, REFLECTOR_M, (1, 3)))
    audio = play(scene.with_source(0, at=reflector.tolist()).changed(snr_db=math.inf)).audio
    delay = round(math.dist(source, reflector) / scene.layout().speed_of_sound * SAMPLE_RATE)
    gain = random.uniform(*REFLECTOR_GAINS) * most_rms / audio.std()
    return np.asarray(gain * np.roll(audio, delay, 1))


def _choose(weights: Mapping[Choice, float], random: Random) -> Choice:
    shares = np.array([*weights.values()], float)
    return [*weights][random.choice(len(shares), p=shares / shares.sum())]
