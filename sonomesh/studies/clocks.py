"""Free clocks against one shared clock: the real clock code and pipeline, on simulated time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, repeat
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from fusion_center.stages import Estimate
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from simulator.sound_cards import cards_of
from sonomesh.offline.pipeline import OfflineRun
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies.harness.aggregation import aggregate, hit_rate
from sonomesh.studies.harness.figures import clocks_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.scoring import errors_by_second
from sonomesh.studies.harness.simulated_network import (
    WIFI,
    WIRED,
    LinkModel,
    SimulatedNetwork,
)
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios.meetings import Office, Segment, Talker

RUNS = 3
SCORED_SEGMENTS = 2
FAULT_S = 34.0  # some seconds into the scored part
OUTAGE_S = 20.0
HEADLINE = "Wi-Fi, seats"


@dataclass(frozen=True)
class Case:
    """After the claps the talker speaks until `until_s`, all are silent, and scoring starts."""

    link: LinkModel = WIFI
    talker: Talker = "seats"
    until_s: float = 60.0
    silence_s: float = 0.0
    clocks: dict[str, Any] = field(default_factory=dict)
    outage: str | None = None  # a method of `SimulatedNetwork`, called as the silence starts
    microphones: int = 8
    furnished: bool = False
    hidden: int = 0  # microphones, from each seat
    up_s: float = 0.0  # for which the nodes run before the claps


def _fault(*microphones: int, **fault: float) -> Case:
    faults = [{"microphone": number, "at_s": FAULT_S, **fault} for number in microphones]
    return Case(until_s=FAULT_S - 8, clocks={"faults": faults})


TALKERS: tuple[Talker, ...] = ("still", "seats", "walk")
HOURS = {f"an hour, {talker}": Case(talker=talker, until_s=3600) for talker in TALKERS}
CASES = {
    **{f"Wi-Fi, {talker}": Case(WIFI, talker) for talker in TALKERS},
    **{f"wired, {talker}": Case(WIRED, talker) for talker in TALKERS},
    **{f"furnished, {talker}": Case(WIFI, talker, furnished=True) for talker in TALKERS},
    "furnished, 2 hidden": Case(furnished=True, hidden=2),
    "furnished, 2 hidden, late claps": Case(until_s=240, furnished=True, hidden=2, up_s=180),
    "wired, 4 nodes": Case(WIRED, microphones=4),
    "5 min of silence": Case(silence_s=300),
    "10% loss": Case(replace(WIFI, loss=0.1), until_s=25),
    "delays to 0.2 s": Case(until_s=25, clocks={"delay_s": 0.2}),
    "fault: 20 ppm step": _fault(1, step_ppm=20),
    "fault: 2 ms jump": _fault(1, jump_s=0.002),
    "fault: 2 cards reopen": _fault(1, 2, reopen=True),
    "fault: suspend": Case(until_s=25, silence_s=OUTAGE_S, outage="suspend"),
    "fault: restart": Case(until_s=25, silence_s=OUTAGE_S, outage="restart"),
    **HOURS,
}


@dataclass(frozen=True)
class Outcome:
    residual_us: float
    synchronised: float  # the share of the nodes, at the end
    calibration_s: float
    most_bytes_per_s: float
    errors_m: list[float]
    sure_errors_m: list[float]
    shared_clock_errors_m: Sequence[float] = ()


def run(plan: Plan) -> Report:
    (preset, *others) = plan.presets or (PRESETS["default"],)
    if others or not preset.encoding.scheme.marks_onsets:
        raise InputError("The clocks study takes one preset, whose base is `default`.")
    names = plan.select_rows(CASES, on_request=HOURS)
    outcomes = plan.repeat_rows(partial(_trial, names, preset, plan.sounds), RUNS)
    rows = [{"scene": name, **_summary(each)} for name, each in outcomes.items()]
    headline = rows[names.index(HEADLINE) if HEADLINE in names else 0]
    summary = {key: headline[key] for key in ("residual_us", "hit_rate", "hit_rate_shared_clock")}
    residuals_us = {name: [room.residual_us for room in each] for name, each in outcomes.items()}
    return Report(rows, {"clocks": clocks_figure(rows, residuals_us)}, summary)


def _trial(
    names: Sequence[str], preset: Preset, sounds: Path | None, seed: int, _run: int
) -> dict[str, Outcome]:
    @cache
    def office(microphones: int, furnished: bool, hidden: int) -> Office:
        room = partial(Office, seed, sounds, furnished=furnished, hidden=hidden)
        return room(microphones=microphones, height_given=microphones < 5)

    @cache
    def on_shared_clock(scored: tuple[Segment, ...], room: Office) -> list[float]:
        tracked = OfflineRun(room.scene.layout(), preset)
        estimates = tracked.estimates((each.audio for each in scored), SAMPLE_RATE)
        return errors_by_second(estimates, scored, 0)[0]

    outcomes = {}
    for name in names:
        case = CASES[name]
        room = office(case.microphones, case.furnished, case.hidden)
        outcome, scored = _meeting(case, room, preset, seed)
        outcomes[name] = replace(outcome, shared_clock_errors_m=on_shared_clock(scored, room))
    return outcomes


def _meeting(
    case: Case, office: Office, preset: Preset, seed: int
) -> tuple[Outcome, tuple[Segment, ...]]:
    """The outcome with free clocks, and the segments that were scored."""
    layout = office.scene.layout()
    cards = cards_of(office.scene.changed(clocks=case.clocks), 1)
    network = SimulatedNetwork(layout, preset, cards, case.link, seed)
    network.idle(case.up_s)
    network.calibrate(office, list(range(case.microphones)), np.random.default_rng([seed, 4]))
    calibration_s = network.now_s - case.up_s
    talk = office.talk(case.talker)
    _play_until(network, chain([office.claps], talk), case.until_s)
    if case.outage:
        getattr(network, case.outage)(case.silence_s)
    _play_until(network, repeat(office.silence), network.now_s + case.silence_s, exactly=True)

    scored = tuple(next(talk) for _ in range(SCORED_SEGMENTS))
    start_s = network.now_s
    estimates, residuals_s = [], []
    for estimate in _estimates(network, scored):
        estimates.append(estimate)
        times_s = network.clock_times_s()
        enough = len(times_s) >= layout.nodes_needed
        residuals_s.append(float(np.std(times_s)) if enough else math.inf)
    errors_m = errors_by_second(estimates, scored, start_s - network.lag_s)
    rate = network.most_bytes_per_s
    synchronised = len(network.clock_times_s()) / case.microphones
    return Outcome(1e6 * median(residuals_s), synchronised, calibration_s, rate, *errors_m), scored


def _estimates(network: SimulatedNetwork, segments: Iterable[Segment]) -> Iterator[Estimate]:
    for segment in segments:
        yield from network.play(segment.audio)


def _play_until(
    network: SimulatedNetwork, segments: Iterator[Segment], until_s: float, exactly: bool = False
) -> None:
    while (left := round((until_s - network.now_s) * SAMPLE_RATE)) > 0:
        for _ in network.play(next(segments).audio[:, : left if exactly else None]):
            pass


def _summary(rooms: Sequence[Outcome]) -> Row:
    errors_m = list(chain(*(room.errors_m for room in rooms)))
    shared_m = chain(*(room.shared_clock_errors_m for room in rooms))
    return {
        "residual_us": aggregate(median, (room.residual_us for room in rooms), 1),
        "hit_rate": aggregate(hit_rate, errors_m, 3),
        "hit_rate_shared_clock": aggregate(hit_rate, shared_m, 3),
        "median_m": aggregate(median, (m for m in errors_m if math.isfinite(m)), 3),
        "sure_hits": aggregate(hit_rate, chain(*(room.sure_errors_m for room in rooms)), 3),
        "in_step": aggregate(fmean, (room.synchronised for room in rooms), 3),
        "calibration_s": aggregate(median, (room.calibration_s for room in rooms), 1),
        "most_bytes_per_s": round(max(room.most_bytes_per_s for room in rooms)),
    }
