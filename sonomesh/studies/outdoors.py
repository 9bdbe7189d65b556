"""Bird songs among six recorders 60 m apart: by their kind, the clocks' error and the bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from fusion_center.events.event import Event
from fusion_center.localization.confidence import SURE
from protocol.errors import InputError
from simulator.offline import Call, simulate
from simulator.scene.config import Scene, load_scene
from sonomesh.offline.events import find_events
from sonomesh.presets import PRESETS, Preset, resolve_preset
from sonomesh.studies.harness.aggregation import aggregate
from sonomesh.studies.harness.figures import bandwidth_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios.faults import with_clock_errors

RUNS = 24
DURATION_S = 16.0
EDGE_S = 0.5  # a song nearer than this to either end of the sound is cut off, and not scored
SLACK_S = 0.5  # between an event's times and its song's
HIT_M = 2.0
FALSE_M = 10.0  # an event further than this from each bird that sings then is of no song
TARGET = 0.95
SONGS = ("whistle", "warble", "trill")
BUDGETS = (480, 240, 120, 100)


@dataclass(frozen=True)
class Case:
    """How a row differs from the standard. The runs take the `sounds` in turn."""

    sounds: tuple[str, ...] = SONGS
    birds: int = 1
    snr_db: float = 10.0
    outdoors: dict[str, Any] = field(default_factory=dict)
    clock_error_s: float = 0.0
    budget: int | None = None


CASES = {
    "songs": Case(),
    **{f"sound: {sound}": Case(sounds=(sound,)) for sound in (*SONGS, "caw", "hoot", "shot")},
    "three birds": Case(birds=3),
    "dense wood": Case(outdoors={"trees": 1.0}),
    "wind not given": Case(outdoors={"wind_is_known": False}),
    "0 dB": Case(snr_db=0),
    **{f"clocks: {ms:g} ms": Case(clock_error_s=ms / 1000) for ms in (0.3, 1, 3, 10, 30)},
    **{f"three birds, clocks: {ms} ms": Case(birds=3, clock_error_s=ms / 1000) for ms in (10, 30)},
    **{f"budget: {budget}": Case(budget=budget) for budget in BUDGETS},
    "no bird": Case(birds=0),
}


class Outcome(NamedTuple):
    errors_m: list[float]  # of each song's surest event; infinite if it has none
    are_false: list[bool]  # for each event
    are_within: list[bool]  # their radius, for each sure event
    bytes_per_s: float  # of the mean node


def run(plan: Plan) -> Report:
    (preset, *others) = plan.presets or (PRESETS["default"],)
    if others or plan.sounds:
        raise InputError("The outdoors study takes one preset, and plays its own sounds.")
    names = plan.select_rows(CASES)
    outcomes = plan.repeat_rows(partial(_trial, names, preset), RUNS)
    rows = {name: {"scene": name, **_summary(outcomes[name])} for name in names}
    curve = [
        (row["bytes_per_s"], row["hit_rate"])
        for name, row in rows.items()
        if name == "songs" or CASES[name].budget
    ]
    points = [(float(x), float(y)) for x, y in curve if x is not None and y is not None]
    label = f"hits: within {HIT_M:g} m across"
    figures = {"bytes": bandwidth_figure({"songs": points}, TARGET, label)} if points else {}
    first = rows[names[0]]
    summary = {key: first[key] for key in ("hit_rate", "false_rate", "sure_within_radius")}
    return Report([*rows.values()], figures, summary)


def birds(seed: int, run: int = 0, case: Case = CASES["songs"]) -> Scene:
    """A light wood in a breeze of up to 3 m/s. Each bird sits 1 to 12 m up, among the recorders."""
    random = np.random.default_rng([seed, 14])
    angle, speed_m_s = random.uniform(0, 2 * np.pi), random.uniform(0, 3)
    wind_m_s = speed_m_s * math.cos(angle), speed_m_s * math.sin(angle)
    scene = load_scene(
        {
            "seed": seed,
            "duration_s": DURATION_S,
            "snr_db": case.snr_db,
            "noise": "outdoor",
            "outdoors": {"ground": "forest", "wind_m_s": wind_m_s} | case.outdoors,
            "microphones": {"count": 6, "error_m": 0.1},
        }
    )
    recorders, sources = scene.true_microphones()[:, :2], []
    for bird in range(case.birds):
        at = *random.dirichlet(np.full(len(recorders), 0.5)) @ recorders, random.uniform(1, 12)
        sound, offset_s = case.sounds[(run + bird) % len(case.sounds)], bird * random.uniform(0, 6)
        sources.append({"sound": sound, "at": at, "offset_s": offset_s})
    return scene.changed(sources=sources)


def _trial(names: Sequence[str], preset: Preset, seed: int, run: int) -> dict[str, Outcome]:
    """All rows have the same recorders and first bird, so only their own difference shows."""
    outcomes, simulation = {}, None
    for name in sorted(names, key=lambda name: repr(birds(seed, run, CASES[name]))):
        case = CASES[name]
        scene = birds(seed, run, case)
        if simulation is None or simulation.scene != scene:
            simulation = simulate(scene)
        audio = with_clock_errors(simulation.audio, case.clock_error_s, scene.random("host clocks"))
        settings = resolve_preset(preset, case.budget)
        found = find_events([audio], simulation.sample_rate, simulation.layout, settings)
        events = [event for event in found if event]
        outcomes[name] = score(events, simulation.calls, found.traffic.bytes_per_node_s)
    return outcomes


def score(events: Sequence[Event], calls: Sequence[Call], bytes_per_s: float) -> Outcome:
    """An event is of the nearest bird that sings at its time. Distances are across."""
    of_call: dict[Call, list[tuple[float, float]]] = {call: [] for call in calls}
    are_false, are_within = [], []
    for event in events:
        gaps_m = {
            call: math.dist(call.position[:2], event.position[:2])
            for call in calls
            if event.start_s < call.end_s + SLACK_S and call.start_s - SLACK_S < event.end_s
        }
        error_m = min(gaps_m.values(), default=math.inf)
        if gaps_m:
            of_call[min(gaps_m, key=gaps_m.__getitem__)].append((event.confidence, error_m))
        are_false.append(error_m > FALSE_M)
        if event.confidence > SURE:
            are_within.append(error_m <= event.radius_m)
    whole = (found for call, found in of_call.items() if _is_whole(call))
    errors_m = [max(found, default=(0, math.inf))[1] for found in whole]
    return Outcome(errors_m, are_false, are_within, bytes_per_s)


def _is_whole(call: Call) -> bool:
    return call.start_s > EDGE_S and call.end_s < DURATION_S - EDGE_S


def _summary(outcomes: Sequence[Outcome]) -> Row:
    errors_m = [error_m for each in outcomes for error_m in each.errors_m]
    are_false = [is_false for each in outcomes for is_false in each.are_false]
    are_within = [is_within for each in outcomes for is_within in each.are_within]
    return {
        "songs": len(errors_m),
        "hit_rate": aggregate(fmean, (error_m <= HIT_M for error_m in errors_m), 3),
        "median_m": aggregate(median, errors_m, 2),
        "events": len(are_false),
        "false_rate": aggregate(fmean, are_false, 3),
        "sure": len(are_within),
        "sure_within_radius": aggregate(fmean, are_within, 3),
        "bytes_per_s": aggregate(fmean, (each.bytes_per_s for each in outcomes), 0),
    }
