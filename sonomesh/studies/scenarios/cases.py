"""The rows of the accuracy study."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

from simulator.offline import Simulation
from sonomesh.studies import scenes
from sonomesh.studies.scenarios import buildings, events, faults, furnished, moving
from sonomesh.studies.scenarios.faults import Perturbation
from sonomesh.studies.scenes import HALL_ROOM, office

LOW_BUDGET = 300  # B/s
ROUGH_TAPE_M = 0.03
FURNISHED_FAULTS = ("inverted", "dead", "0.5 m off", "two swapped", "5 ms late")


@dataclass(frozen=True)
class Case:
    """Cases with the very same `scene(seed, sounds=...)` share one simulation."""

    scene: Callable[..., Simulation]
    perturbation: Perturbation | None = None
    budget: int | None = None
    wanted: int | None = None  # how many of the first sources must be hit, if not all
    baseline: bool = True  # SRP-PHAT names one source, and takes seconds in a hall
    ablations: bool = False  # also solve it with each ablation of the preset
    tracked: bool = False
    across: bool = False  # errors count x and y alone, since the stated height is wrong


def all_cases(sounds: Path | None) -> dict[str, Case]:
    return _furnished_cases() | _office_cases(sounds) | _building_cases()


def _furnished_cases() -> dict[str, Case]:
    room = scenes.furnished
    hidden, rough = partial(room, hidden=2), partial(room, error_m=ROUGH_TAPE_M)
    voices = partial(room, talkers=2, hidden=1, duration_s=4.0)
    brief = {kind: partial(furnished.brief, kind=kind) for kind in ("clap", "beeps", "speech")}
    cases = {
        "in view": Case(room),
        "two hidden": Case(hidden, ablations=True),
        "two hidden, 6 s": Case(partial(hidden, duration_s=6.0)),
        "L-shaped flat": Case(partial(room, plan="L")),
        "two voices, 4 s": Case(voices, baseline=False),
        "standing, height 1.2 m given": Case(furnished.standing, across=True),
        "near the floor": Case(partial(room, mouth_heights_m=(0.15, 0.6))),
        "near the ceiling": Case(partial(room, mouth_heights_m=(2.0, 2.25))),
        "beeps": Case(furnished.beeps),
        "held note": Case(furnished.held_note),
        "tape 3 cm": Case(rough),
        "tape 3 cm, stated": Case(rough, faults.stated_error(ROUGH_TAPE_M), baseline=False),
        "4 microphones in 3-D": Case(partial(room, microphones=4)),
        "no room": Case(room, faults.no_room, baseline=False),
        "no room, two hidden": Case(hidden, faults.no_room, baseline=False),
        "no room, clap outside": Case(furnished.outside, faults.no_room, baseline=False),
        "wired at random": Case(room, faults.rewired, baseline=False),
        "not synchronised": Case(room, faults.unsynchronised, baseline=False),
    }
    return {
        **{f"furnished: {name}": case for name, case in cases.items()},
        **{f"furnished 0.1 s: {kind}": Case(scene) for kind, scene in brief.items()},
        **{
            f"furnished fault: {name}": Case(room, faults.FAULTS[name], baseline=False)
            for name in FURNISHED_FAULTS
        },
    }


def _building_cases() -> dict[str, Case]:
    rooms = partial(buildings.rooms, duration_s=4.0)
    draws: dict[str, Callable[..., Simulation]] = {
        "four rooms": rooms,
        "four rooms, 2 s": buildings.rooms,
        "four rooms, 6 microphones each": partial(rooms, microphones=6),
        "four rooms, talk in one": partial(buildings.rooms, talking=1),
        "hall of 64": buildings.hall,
        "hall of 256": partial(buildings.hall, microphones=256),
    }
    return {f"building: {name}": Case(draw, baseline=False) for name, draw in draws.items()}


def _office_cases(sounds: Path | None) -> dict[str, Case]:
    dry_office = partial(office, rt60_s=0.3)
    talk = partial(dry_office, duration_s=2.0)
    no_baseline = partial(Case, baseline=False)
    tracked = partial(no_baseline, tracked=True)
    poor_arrays: dict[str, Callable[..., Simulation]] = {
        "4 microphones": partial(office, microphones=4),
        "one plane": partial(office, arrangement="plane"),
        "close together": partial(office, arrangement="compact"),
    }
    clips = {kind: partial(events.event, kind=kind) for kind in events.kinds_in(sounds)}
    empty = {kind: partial(events.empty, kind=kind) for kind in get_args(events.Background)}
    four_with_height = partial(office, microphones=4, height_given=True)
    return {
        "office 0.3 s": Case(dry_office),
        "office 0.6 s": Case(office),
        "office 0.3 s, 300 B/s": Case(dry_office, budget=LOW_BUDGET),
        "office 0.6 s, 300 B/s": Case(office, budget=LOW_BUDGET, ablations=True),
        "hard: SNR 0 dB": Case(partial(office, snr_db=0)),
        "hard: cardioid": Case(partial(office, cardioid=True)),
        "hard: RT60 1 s": Case(partial(office, rt60_s=1.0)),
        "hard: 4 microphones": Case(four_with_height, ablations=True),
        "talkers: 2": no_baseline(partial(talk, talkers=2)),
        "talkers: 3": no_baseline(partial(talk, talkers=3), ablations=True),
        "talkers: 4": no_baseline(partial(talk, talkers=4), ablations=True),
        "talkers: 0.4 m apart": no_baseline(partial(talk, talkers=2, gap_m=0.4), ablations=True),
        **{f"clip: {kind}": Case(scene) for kind, scene in clips.items()},
        "sound: steady noise": Case(partial(events.event, kind="noise")),
        "sound: machine hum": Case(partial(events.event, kind="hum")),
        "sound: beeper, 5 microphones": Case(partial(office, sound="beeper", microphones=5)),
        "sound: burst at the start": Case(partial(events.burst, at_end=False)),
        "sound: burst at the end": Case(partial(events.burst, at_end=True)),
        "sound: talker and fan": no_baseline(partial(office, interferer="fan"), wanted=1),
        "hall": no_baseline(partial(office, room=HALL_ROOM, rt60_s=1.0, microphones=32)),
        **{f"fault: {name}": Case(office, fault) for name, fault in faults.FAULTS.items()},
        "site: 10 °C wrong": Case(office, faults.wrong_temperature),
        "site: no room": Case(office, faults.no_room),
        "site: room 10-40 cm wrong": Case(office, faults.wrong_room),
        "site: jittered echoes": Case(events.jittered),
        **{
            f"unsure: {name}{ending}": Case(scene, perturbation)
            for name, scene in poor_arrays.items()
            for ending, perturbation in (("", None), (", no room", faults.no_room))
        },
        "moving: walk": tracked(moving.walk),
        "moving: crossing": tracked(moving.crossing),
        **{f"empty: {kind}": tracked(scene) for kind, scene in empty.items()},
    }
