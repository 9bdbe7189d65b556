"""Table 1 of Schymura et al., from rendered sound; the model `best`; and the network's help."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import Literal

import numpy as np

from binaural_robot.poster.regression import Regression
from binaural_robot.robot import Robot
from fusion_center.stages import Source
from protocol.errors import InputError
from protocol.head import load_head
from simulator.offline import Simulation, simulate
from sonomesh.api import locate
from sonomesh.cluster import run_trials
from sonomesh.robot_world import REFLECTIONS, ROOM, Trip, World, drive, talker, train, worn_head
from sonomesh.studies.harness.aggregation import aggregate, hit_rate
from sonomesh.studies.harness.figures import robot_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenes import clips_in, office_scene

log = logging.getLogger(__name__)

RUNS = 10
ODOMETRY_ERROR = 0.02  # of each move and turn in a `rough` row
FIX_STEPS = (0, 16)  # the network starts the belief, and updates it 4 s later
FIX_S = 1.0  # of sound behind each
MOST_NODES = 8
COMPARISON_NOTE = (
    "The poster's figures are not like for like: it leaves the sounds, noise, step time, training "
    "and filter settings open, and used another KEMAR."
)

Models = Mapping[str, Regression]


@dataclass(frozen=True)
class Case:
    """`poster` is its error in m, time to goal in s and share that arrived, as far as printed.

    With `head` "own" the robot is told the head that it wears; otherwise it assumes the default.
    """

    model: str
    trade_off: float
    poster: tuple[float | None, float | None, float | None] = (None, None, None)
    room: Literal["furnished", "bare"] = "furnished"
    head: Literal["another", "own"] = "another"
    rough: bool = False  # odometry that errs
    nodes: int = 0


_as_on_poster = partial(Case, room="bare", head="own")

ON_REQUEST = {
    "best 1": Case("best", 1.0),
    "best 0.5, rough": Case("best", 0.5, rough=True),
    **{f"best 0.5, {nodes} nodes": Case("best", 0.5, nodes=nodes) for nodes in (3, 4, MOST_NODES)},
}
CASES = {
    "AD 0": _as_on_poster("AD", 0.0, (1.44, None, None)),
    "AD 0.25": _as_on_poster("AD", 0.25, (0.65, 38.31, 0.6)),
    "AD 0.5": _as_on_poster("AD", 0.5, (0.91, 14.49, 0.98)),
    "AD 0.75": _as_on_poster("AD", 0.75, (1.10, 9.94, 1.0)),
    "AD 1": _as_on_poster("AD", 1.0, (1.23, 9.44, 1.0)),
    "A 0.25": _as_on_poster("A", 0.25, (0.86, None, None)),
    "best 0.5, bare": _as_on_poster("best", 0.5),
    "best 0.5": Case("best", 0.5),
    **ON_REQUEST,
}


@dataclass(frozen=True)
class Outcome:
    mean_error_m: float
    final_error_m: float
    time_to_goal_s: float | None
    covered: bool
    network_error_m: float | None


def run(plan: Plan) -> Report:
    names = plan.select_rows(CASES, on_request=ON_REQUEST)
    head = load_head(plan.head)  # a bad file is reported at once
    tested, trained = _split_sounds(plan.sounds)
    models: Sequence[Models] = [{} for _ in REFLECTIONS]
    if any(CASES[name].model != "best" for name in names):
        log.info("Fitting the poster's models in each room.")
        fits = [partial(train, rt60_ms, head, trained, plan.seed) for rt60_ms in REFLECTIONS]
        models = run_trials(fits, plan.scheduler)
    trial = partial(_trial, names, plan.head, tested)
    trials = [partial(trial, *room) for room in zip(REFLECTIONS, models, strict=True)]
    rooms = plan.repeat(trials, RUNS)
    rows = [_row(name, [[each[name] for each in room] for room in rooms]) for name in names]
    return Report(rows, {"robot": robot_figure(rows)}, {"note": COMPARISON_NOTE})


def _split_sounds(folder: Path | None) -> tuple[list[str], list[str]]:
    """A folder's speech clips, half to test on and half to train on; else synthetic voices."""
    clips = [str(path) for path in clips_in(folder) if path.name.startswith("speech")]
    if folder and len(clips) < 2:
        raise InputError(f"{folder} needs two clips named speech*: one to train on, one to test.")
    return clips[::2] or ["voice"], clips[1::2] or ["voice"]


def _trial(
    names: Sequence[str],
    head: Path | None,
    sounds: Sequence[str],
    rt60_ms: int,
    models: Models,
    seed: int,
    _run: int,
) -> dict[str, Outcome]:
    """All rows on one seed: the same source, start and goal."""
    outcomes = {}
    network = cache(lambda: _network(World.draw(seed, rt60_ms, load_head(head), sounds)))
    for name in names:
        case = CASES[name]
        own = case.head == "own"
        worn = load_head(head) if own else worn_head(head, seed)
        world = World.draw(seed, rt60_ms, worn, sounds, furnished=case.room == "furnished")
        odometry_error = ODOMETRY_ERROR if case.rough else 0.0
        robot = Robot(
            ROOM,
            world.goal,
            trade_off=case.trade_off,
            model=models.get(case.model, case.model),
            head=head if own else None,
            odometry_error=odometry_error,
            seed=seed,
        )
        fixes = list(_fixes(network(), case.nodes)) if case.nodes else []
        tells = {
            step: partial(robot.tell, fix.position, fix.covariance, fix.confidence)
            for step, fix in zip(FIX_STEPS, fixes, strict=False)
            if fix
        }
        outcomes[name] = _outcome(drive(robot, world, odometry_error, tells), fixes)
    return outcomes


def _outcome(trip: Trip, fixes: Sequence[Source | None]) -> Outcome:
    source, errors_m = trip.world.source, trip.errors_m
    network_m = (math.dist(fix.position[:2], source) if fix else math.inf for fix in fixes)
    time_s, covered = trip.duration_s if trip.arrived else None, trip.beliefs[-1].contains(source)
    return Outcome(fmean(errors_m), errors_m[-1], time_s, covered, next(network_m, None))


def _network(world: World) -> Simulation:
    """Microphones anywhere in a furnished room like the robot's, with the same talker."""
    mouth, facing = (each.tolist() for each in talker(world))
    source = {"sound": world.sound, "at": mouth, "facing": facing, "offset_s": world.seed % 3}
    keys = {"rt60_s": world.rt60_ms / 1000, "furnishing": {}, "noise": "pink", "height": mouth[2]}
    scene = office_scene(world.seed, MOST_NODES, ROOM, "spread", sources=[source], **keys)
    return simulate(scene.changed(duration_s=(1 + len(FIX_STEPS)) * FIX_S))


def _fixes(network: Simulation, nodes: int) -> Iterator[Source | None]:
    """What the first `nodes` microphones locate in each second after the first."""
    microphones, height = network.microphones[:nodes], network.scene.height
    for audio in np.split(network.audio[:nodes], 1 + len(FIX_STEPS), axis=1)[1:]:
        found = locate(audio, network.sample_rate, microphones, room=ROOM, height=height).sources
        yield found[0] if found else None


def _row(name: str, rooms: Sequence[Sequence[Outcome]]) -> Row:
    case, runs = CASES[name], [outcome for room in rooms for outcome in room]
    errors_m = [median(outcome.mean_error_m for outcome in room) for room in rooms]
    times_s = [outcome.time_to_goal_s for outcome in runs if outcome.time_to_goal_s]
    poster_error_m, poster_time_s, poster_reached = case.poster
    return {
        "row": name,
        "model": case.model,
        "lambda": case.trade_off,
        "room": case.room,
        "head": case.head,
        **{f"error_{ms}_ms": round(m, 3) for ms, m in zip(REFLECTIONS, errors_m, strict=True)},
        "mean_error_m": round(fmean(errors_m), 3),
        "final_error_m": round(median(outcome.final_error_m for outcome in runs), 3),
        "time_to_goal_s": aggregate(fmean, times_s, 2),
        "goals_reached": round(len(times_s) / len(runs), 3),
        "covered": round(fmean(outcome.covered for outcome in runs), 3),
        "network_hits": aggregate(hit_rate, (run.network_error_m for run in runs), 3),
        "poster_error_m": poster_error_m,
        "poster_time_s": poster_time_s,
        "poster_reached": poster_reached,
    }
