"""A day of a site that nobody looks after: one calibration, then meetings, silences and mishaps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np

from protocol.errors import InputError
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies.harness.aggregation import aggregate, hit_rate
from sonomesh.studies.harness.eventful_site import SPARE_POSITIONS, EventfulSite
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios.meetings import Office

RUNS = 2
DAY_S = 24 * 3600
RT60_S = 0.35
TURNS = 15  # of 8.3 s at one seat, so that a meeting is two minutes
LATEST_TURN = 4  # before which a mishap comes
MINUTE_S = 60

QUIET, FIRST = "nothing", "the claps"
MISHAPS: dict[str, Callable[[EventfulSite], object]] = {
    "two nodes change places": EventfulSite.swap,
    "a node is carried 2 m": EventfulSite.carry,
    "a node with no position joins": EventfulSite.add_node,
    "all nodes restart": EventfulSite.restart_nodes,
    "one node restarts": EventfulSite.restart_one_node,
    "a card loses 2 ms": EventfulSite.lose_samples,
    "the fusion center restarts": EventfulSite.restart_center,
    "the machine stalls": EventfulSite.stall,
}


@dataclass(frozen=True)
class Meeting:
    sure_errors_m: list[float]
    hits: list[bool]  # for each estimate
    minutes: list[bool]  # whether each had a right position
    first_s: float  # from the mishap to the next right position


def run(plan: Plan) -> Report:
    (preset, *others) = plan.presets or (PRESETS["default"],)
    if others or not preset.encoding.scheme.marks_onsets:
        raise InputError("The day study takes one preset, whose base is `default`.")
    shown = plan.select_rows([FIRST, *MISHAPS, QUIET])
    mishaps = [name for name in shown if name in MISHAPS]
    days = plan.repeat_rows(partial(_day, mishaps, preset, plan.sounds), RUNS)
    whole = _summary(list(chain(*days.values())))
    rows = [{"after": name, **_summary(days[name])} for name in shown]
    summary = {key: whole[key] for key in ("sure_hits", "minutes_with_positions")}
    return Report([*rows, {"after": "the whole day", **whole}], {}, summary)


def meeting_room(seed: int, sounds: Path | None = None, *, height_given: bool) -> Office:
    """For five nodes if the height is given, and else six: two more than a position needs."""
    microphones = (5 if height_given else 6) + SPARE_POSITIONS
    return Office(seed, sounds, RT60_S, microphones, height_given)


def _day(
    mishaps: Sequence[str], preset: Preset, sounds: Path | None, seed: int, run: int
) -> dict[str, Meeting]:
    """Each meeting, by what happened in it."""
    random = np.random.default_rng([seed, 6])
    site = EventfulSite(meeting_room(seed, sounds, height_given=run % 2 == 0), preset, seed)
    site.calibrate()
    meetings = {FIRST: _meeting(site, None, 0)}
    names = random.permutation([*mishaps, QUIET]).tolist()
    for name, start_s in zip(names, np.sort(random.uniform(0, DAY_S, len(names))), strict=True):
        site.be_silent(start_s - site.network.now_s)
        meetings[name] = _meeting(site, MISHAPS.get(name), int(random.integers(LATEST_TURN)))
    site.be_silent(DAY_S - site.network.now_s)
    return meetings


def _meeting(
    site: EventfulSite, mishap: Callable[[EventfulSite], object] | None, turn: int
) -> Meeting:
    start_s, before = site.network.now_s, site.talk(turn)
    mishap_s = site.network.now_s
    if mishap:
        mishap(site)
    after = site.talk(TURNS - turn)
    scored, whole_minutes = before + after, int((site.network.now_s - start_s) // MINUTE_S)
    located = {(each.time_s - start_s) // MINUTE_S for each in scored if each.is_hit}
    # The first second's estimates are still of the sound from before.
    first_s = min(
        (s.time_s for s in after if s.is_hit and s.time_s > mishap_s + 1), default=math.inf
    )
    return Meeting(
        [error_m for each in scored for error_m in each.sure_errors_m],
        [each.is_hit for each in scored],
        [number in located for number in range(whole_minutes)],
        first_s - mishap_s,
    )


def _summary(meetings: Sequence[Meeting]) -> Row:
    sure_errors_m = [error_m for each in meetings for error_m in each.sure_errors_m]
    longest_s = max(each.first_s for each in meetings)
    return {
        "sure": len(sure_errors_m),
        "sure_hits": aggregate(hit_rate, sure_errors_m, 4),
        "hit_rate": aggregate(fmean, chain(*(each.hits for each in meetings)), 3),
        "minutes_with_positions": aggregate(fmean, chain(*(m.minutes for m in meetings)), 3),
        "longest_wait_s": round(longest_s, 1) if math.isfinite(longest_s) else None,
    }
