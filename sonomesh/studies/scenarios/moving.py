"""Scenes in which talkers walk through the office."""

import math
from pathlib import Path

import numpy as np

from simulator.offline import Simulation, simulate
from sonomesh.studies import scenes

ROUTE_M = 4.0  # a straight walk through the middle of the room; the talker then turns back
LATE_M = 0.5  # how much further the second talker has to the crossing, so that they do not collide
SPEED_M_S = 1.0
MICROPHONES = 8


def walk(
    seed: int, *, rt60_s: float = 0.6, duration_s: float = 6.0, sounds: Path | None = None
) -> Simulation:
    """One talker who walks to and fro."""
    return _walkers(seed, 1, rt60_s, duration_s, sounds)


def crossing(
    seed: int, *, rt60_s: float = 0.3, duration_s: float = 4.0, sounds: Path | None = None
) -> Simulation:
    """Two who talk at once, and whose paths cross at right angles after about 2 m."""
    return _walkers(seed, 2, rt60_s, duration_s, sounds)


def _walkers(
    seed: int, count: int, rt60_s: float, duration_s: float, sounds: Path | None
) -> Simulation:
    random, clip_random = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    clip_random.random((MICROPHONES, 3))  # the microphones take this stream's first draws
    heading = random.uniform(0, 2 * math.pi)
    sources = []
    for number, clip in enumerate(scenes.choose_sounds("speech", sounds, count, clip_random)):
        angle = heading + number * math.pi / 2
        middle = [*np.divide(scenes.OFFICE_ROOM[:2], 2), random.uniform(*scenes.MOUTH_HEIGHTS_M)]
        ends_m = [-ROUTE_M / 2 - number * LATE_M, ROUTE_M / 2]
        path = np.outer(ends_m, [math.cos(angle), math.sin(angle), 0]) + middle
        sources.append({"sound": clip, "path": path.tolist(), "speed_m_s": SPEED_M_S})
    scene = scenes.office_scene(seed, MICROPHONES, rt60_s=rt60_s, duration_s=duration_s)
    return simulate(scene.changed(sources=sources))
