"""Scenes in which talkers walk through the office, and the score of a tracked run."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fusion_center.follower import Estimate
from fusion_center.localization.confidence import HIT_M
from protocol.arrays import Floats
from simulator.offline import Simulation, simulate
from simulator.scene.config import CLEARANCE_M, load_scene
from sonomesh.studies.scenes import (
    MICROPHONE_ERROR_M,
    MOUTH_HEIGHTS_M,
    OFFICE_ROOM,
    choose_sounds,
)

ROUTE_M = 4.0  # a straight walk through the middle of the room; the talker then turns back
CONFIDENT = 0.9
LATE_M = 0.5  # how much further the second talker has to the crossing, so that they do not collide


def walk(
    seed: int,
    *,
    rt60_s: float = 0.6,
    speed_m_s: float = 1.0,
    microphones: int = 8,
    duration_s: float = 6.0,
    sounds: Path | None = None,
) -> Simulation:
    """One talker who walks to and fro."""
    random = np.random.default_rng(seed)
    route = _route(random.uniform(0, 2 * math.pi), random)
    return _walkers(seed, [route], rt60_s, speed_m_s, microphones, duration_s, sounds)


def crossing(
    seed: int,
    *,
    rt60_s: float = 0.3,
    speed_m_s: float = 1.0,
    microphones: int = 8,
    duration_s: float = 4.0,
    sounds: Path | None = None,
) -> Simulation:
    """Two who talk at once, and whose paths cross at right angles after about 2 m."""
    random = np.random.default_rng(seed)
    heading = random.uniform(0, 2 * math.pi)
    routes = [_route(heading, random), _route(heading + math.pi / 2, random, LATE_M)]
    return _walkers(seed, routes, rt60_s, speed_m_s, microphones, duration_s, sounds)


@dataclass(frozen=True)
class TrackScore:
    """Each position is held against the nearest talker, at the time of its estimate."""

    errors_m: tuple[float, ...]
    covered: float  # the share of the estimates with a position for a talker, over the talkers
    ids: int
    swaps: int  # how often an id went from one talker to another
    confident: int
    confident_hits: int

    @property
    def median_error_m(self) -> float:
        return float(np.median(self.errors_m)) if self.errors_m else math.inf


def score_tracks(simulation: Simulation, estimates: Iterable[Estimate]) -> TrackScore:
    errors_m, confident_errors_m = [], []
    talker_of: dict[int, int] = {}
    sounding = found = swaps = 0
    for estimate in estimates:
        truth = simulation.truth_at(estimate.sample)
        talkers = set()
        for source in estimate.sources:
            distances_m = [math.dist(source.position, true.position) for true in truth]
            talker = int(np.argmin(distances_m))
            talkers.add(talker)
            swaps += talker_of.get(source.id, talker) != talker
            talker_of[source.id] = talker
            errors_m.append(distances_m[talker])
            if source.confidence > CONFIDENT:
                confident_errors_m.append(distances_m[talker])
        sounding += sum(true.sounding for true in truth)
        found += sum(truth[talker].sounding for talker in talkers)
    return TrackScore(
        tuple(errors_m),
        found / max(sounding, 1),
        len(talker_of),
        swaps,
        len(confident_errors_m),
        sum(error_m <= HIT_M for error_m in confident_errors_m),
    )


def _route(heading: float, random: np.random.Generator, lead_m: float = 0.0) -> Floats:
    middle = np.array([*np.divide(OFFICE_ROOM[:2], 2), random.uniform(*MOUTH_HEIGHTS_M)])
    direction = np.array([math.cos(heading), math.sin(heading), 0])
    return np.asarray(middle + np.outer([-ROUTE_M / 2 - lead_m, ROUTE_M / 2], direction))


def _walkers(
    seed: int,
    routes: Sequence[Floats],
    rt60_s: float,
    speed_m_s: float,
    microphones: int,
    duration_s: float,
    sounds: Path | None,
) -> Simulation:
    random = np.random.default_rng([seed, 1])
    places = random.uniform(CLEARANCE_M, np.array(OFFICE_ROOM) - CLEARANCE_M, (microphones, 3))
    clips = choose_sounds("speech", sounds, len(routes), random)
    scene = {
        "seed": seed,
        "room": OFFICE_ROOM,
        "rt60_s": rt60_s,
        "snr_db": 20.0,
        "duration_s": duration_s,
        "microphones": {"places": places.tolist(), "error_m": MICROPHONE_ERROR_M},
        "sources": [
            {"sound": clip, "path": route.tolist(), "speed_m_s": speed_m_s}
            for clip, route in zip(clips, routes, strict=True)
        ],
    }
    return simulate(load_scene(scene))
