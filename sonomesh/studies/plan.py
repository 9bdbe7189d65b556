"""Holds `sonomesh plan` against simulated hits, and its proposals against random microphones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from fusion_center.localization.confidence import HIT_M
from protocol.arrays import Floats
from protocol.layout import Layout
from protocol.room import Room
from simulator.scene import homes
from simulator.scene.config import Scene
from sonomesh.planning.coverage import POSES, completed
from sonomesh.planning.model import RT60_S, Acoustics, predict
from sonomesh.planning.talkers import HIDDEN_SHARE, standing_at
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies import scenes
from sonomesh.studies.harness.aggregation import aggregate
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.runner import Plan
from sonomesh.studies.trials import attempt, locate_in

RUNS = 20
COUNTS = (6, 8)
PLACEMENTS = ("proposed", "proposed on walls", "random on shelves", "random anywhere")
TALKERS = 3  # in each room, one after the other
L_SHARE = 1 / 3  # of the rooms
SNR_DB, DURATION_S = 15.0, 2.0
MARGIN_M = 0.3  # between a microphone that is anywhere and the surfaces
BANDS = (0.0, 0.7, 0.8, 0.9, 0.95, 1.0)  # of the predicted chance


class Outcome(NamedTuple):
    predicted_hit: float
    predicted_error_m: float
    error_m: float


def run(plan: Plan) -> Report:
    cases = {
        f"{count} {placement}": (count, placement) for count in COUNTS for placement in PLACEMENTS
    }
    chosen = {name: cases[name] for name in plan.select_rows(cases)}
    preset = plan.presets[0] if plan.presets else PRESETS["default"]
    rooms = plan.repeat_rows(partial(_trial, chosen, preset, plan.sounds), RUNS)
    outcomes = {name: [each for room in own for each in room] for name, own in rooms.items()}
    pooled = [each for own in outcomes.values() for each in own]
    for low, high in pairwise(BANDS):
        outcomes[f"predicted {low:g} to {high:g}"] = [
            o for o in pooled if low < o.predicted_hit <= high
        ]
    return Report([_row(name, own) for name, own in outcomes.items()])


def _trial(
    cases: dict[str, tuple[int, str]], preset: Preset, sounds: Path | None, seed: int, _run: int
) -> dict[str, list[Outcome]]:
    """One room, with the same talkers for every placement."""
    shape: homes.Shape = "L" if np.random.default_rng(seed).random() < L_SHARE else "box"
    outcomes = {}
    for name, (count, placement) in cases.items():
        scene = homes.draw_scene(seed, shape, count, TALKERS)
        places = {"places": _placed(scene, count, placement).tolist()}
        scene = scene.changed(microphones=scene.microphones.model_dump() | places, snr_db=SNR_DB)
        outcomes[name] = [_heard(scene, talker, preset, sounds) for talker in range(TALKERS)]
    return outcomes


def _placed(scene: Scene, count: int, placement: str) -> Floats:
    if placement == "random on shelves":
        return scene.true_microphones()
    if placement == "random anywhere":
        region = scene.layout().space
        low, high = region.bounds
        drawn = scene.random("anywhere").uniform(low, high, (homes.MOST_DRAWS, 3))
        inner = replace(
            region,
            floor=region.floor.buffer(-MARGIN_M),
            bottom_m=MARGIN_M,
            top_m=high[2] - MARGIN_M,
        )
        return np.asarray(drawn[inner.contains(drawn)][:count])
    empty = Layout((), np.empty((0, 3)), scene.room)
    return completed(empty, count, RT60_S, ceiling=placement == "proposed").microphones


def _heard(scene: Scene, talker: int, preset: Preset, sounds: Path | None) -> Outcome:
    """The prediction is the map's: it knows the talker's x and y, and not the room's RT60."""
    microphones, random = scene.true_microphones(), scene.random(f"talker {talker}")
    hidden = np.flatnonzero(random.random(len(microphones)) < HIDDEN_SHARE) + 1
    source = scene.sources[talker].model_dump() | {"hidden_from": hidden.tolist()}
    alone = scene.changed(sources=[source], seed=int(random.integers(2**32)))
    simulation = scenes.played(alone, "speech", sounds, DURATION_S)
    error_m = attempt(locate_in(simulation, preset), simulation).error_m
    room = simulation.layout.floor_plan
    assert isinstance(room, Room)
    poses = standing_at(simulation.truth[:, :2], room, None, POSES)
    hit, predicted_m = predict(Acoustics(room), microphones, poses).averaged(POSES)[:, 0]
    return Outcome(hit, predicted_m, math.inf if error_m is None else error_m)


def _row(name: str, outcomes: Sequence[Outcome]) -> Row:
    hits = [each for each in outcomes if each.error_m <= HIT_M]
    return {
        "microphones": name,
        "talkers": len(outcomes),
        "misses": len(outcomes) - len(hits),
        "hit_rate": aggregate(fmean, (each.error_m <= HIT_M for each in outcomes)),
        "predicted_hit_rate": aggregate(fmean, (each.predicted_hit for each in outcomes)),
        "median_m": aggregate(median, (each.error_m for each in hits)),
        "predicted_median_m": aggregate(median, (each.predicted_error_m for each in hits)),
    }
