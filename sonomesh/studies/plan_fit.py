"""Fits the constants of `sonomesh plan` to simulated rooms, and prints them.

python -m sonomesh.studies.plan_fit CLIPS
"""

import math
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from scipy import optimize

from fusion_center.localization.confidence import HIT_M
from protocol.arrays import Floats
from protocol.room import Room
from simulator.scene import homes
from simulator.scene.config import Scene
from sonomesh.planning.model import Acoustics, Constants, Paths, Prediction
from sonomesh.planning.talkers import HIDDEN_SHARE, Talkers, inset
from sonomesh.presets import PRESETS
from sonomesh.studies import scenes
from sonomesh.studies.plan import DURATION_S, SNR_DB
from sonomesh.studies.runner import Plan
from sonomesh.studies.trials import attempt, locate_in

FIRST_SEED = 1000  # of the scenes; a study draws its own from all 32 bits
LOOSE_RUNS, FLUSH_RUNS = 1750, 750  # with microphones off the surfaces, and then flat on them
LOOSE = ("shelves", "anywhere", "walls and ceiling", "ceiling", "walls")
FLUSH = ("walls and ceiling", "walls")
COUNTS = (4, 5, 6, 6, 7, 8, 8, 10)
L_SHARE, HEIGHT_SHARE = 0.35, 0.15  # of the rooms: L-shaped, and with the talker's height given
START = (30.0, 1.0, 1.0, 0.01, 0.0, 3.0, -1.0)  # the first seven of `Constants`
POSITIVE = 4  # so many of those are fitted by their logarithms


class Example(NamedTuple):
    scene: Scene
    error_m: float


def drawn(run: int) -> Scene:
    """A furnished room with one talker, and microphones in one of several ways."""
    seed, is_flush = FIRST_SEED + run, run >= LOOSE_RUNS
    random = np.random.default_rng([seed, 9])
    count = int(random.choice(COUNTS))
    shape: homes.Shape = "L" if random.random() < L_SHARE else "box"
    scene = homes.draw_scene(seed, shape, count, hidden=int(random.binomial(count, HIDDEN_SHARE)))
    ways = FLUSH if is_flush else LOOSE
    if (way := ways[run % len(ways)]) != "shelves":
        places = _placed(_room(scene), count, way, 0.02 if is_flush else 0.1, random).tolist()
        scene = scene.changed(microphones=scene.microphones.model_dump() | {"places": places})
    height = scene.sources[0].waypoints[0][2] if random.random() < HEIGHT_SHARE else None
    return scene.changed(snr_db=SNR_DB, height=height)


def _placed(room: Room, count: int, way: str, gap_m: float, random: np.random.Generator) -> Floats:
    def inside(margin_m: float) -> Floats:
        floor = room.region.floor.buffer(-margin_m)
        points = random.uniform(floor.bounds[:2], floor.bounds[2:], (200, 2))
        return np.asarray(points[shapely.contains_xy(floor, points)][:count])

    def overhead(margin_m: float) -> Floats:
        points = inside(margin_m)
        return np.column_stack(
            [points, np.full(count, room.ceiling_m - random.choice([gap_m, 0.4]))]
        )

    is_even, top_m = random.random() >= 0.4, room.ceiling_m - homes.HEADROOM_M
    shares = (random.random() + np.arange(count) / count) % 1 if is_even else random.random(count)
    ring = inset(room, gap_m).boundary
    walls = shapely.get_coordinates(ring.interpolate(shares, normalized=True))
    if way == "anywhere":
        return np.column_stack([inside(0.3), random.uniform(0.3, top_m, count)])
    if way == "ceiling":
        return overhead(0.5)
    if way == "walls":
        heights_m = [0.8, 2.0] if random.random() < 0.6 else [1.4]
        return np.column_stack([walls, np.resize(heights_m, count)])
    on_wall = random.random((count, 1)) < 0.5
    return np.where(on_wall, np.c_[walls, random.uniform(0.5, top_m, count)], overhead(0.6))


def example(sounds: Path | None, _seed: int, run: int) -> Example:
    scene = drawn(run)
    simulation = scenes.played(scene, "speech", sounds, DURATION_S)
    error_m = attempt(locate_in(simulation, PRESETS["default"]), simulation).error_m
    return Example(scene, math.inf if error_m is None else error_m)


def fit(examples: Sequence[Example]) -> Constants:
    """By maximum likelihood on the hits, then by least squares on their errors' logarithms."""
    paths = Paths(*np.stack([_paths(scene) for scene, _ in examples], axis=-1))
    has_height = np.array([scene.height is not None for scene, _ in examples])
    errors_m = np.array([each.error_m for each in examples])
    hits, room = errors_m <= HIT_M, _room(examples[0].scene)

    def predicted(values: Floats) -> Prediction:
        constants = Constants(*np.exp(values[:POSITIVE]), *values[POSITIVE:])
        summed = paths.information(paths.ratios == 0, constants).sum(axis=1)
        free, level = (Prediction.of(Acoustics(room, z), summed, constants) for z in (None, 1.0))
        return free._replace(dop=np.where(has_height, level.dop, free.dop))

    def cost(values: Floats) -> float:
        chances = predicted(values).hit
        return float(-np.log(np.where(hits, chances, 1 - chances) + 1e-12).sum())

    best = predicted(optimize.minimize(cost, [*np.log(START[:POSITIVE]), *START[POSITIVE:]]).x)
    exponent, log_m = np.polyfit(np.log(best.dop[hits]), np.log(errors_m[hits]), 1)
    constants = best.constants._replace(error_m=math.exp(log_m), error_exponent=exponent)
    return Constants(*(float(f"{value:.3g}") for value in constants))


def _paths(scene: Scene) -> Floats:
    """The fields of `Paths` for the true pose and RT60, `(fields, most microphones)`."""
    source, microphones = scene.sources[0], scene.true_microphones()
    assert source.facing
    facing = np.arctan2([source.facing[1]], [source.facing[0]])
    talker = Talkers(np.array(source.waypoints[:1]), facing, obstacles=facing)
    fields = np.hstack(Paths.of(Acoustics(_room(scene), None, scene.rt60_s), microphones, talker)).T
    fields[0, [number - 1 for number in source.hidden_from]] = 0
    return np.pad(fields, ((0, 0), (0, max(COUNTS) - len(microphones))))


def _room(scene: Scene) -> Room:
    assert isinstance(scene.floor_plan, Room)
    return scene.floor_plan


if __name__ == "__main__":
    from sonomesh.studies import plan_fit  # by its name, so that the workers can import it

    clips = Path(sys.argv[1]).absolute() if sys.argv[1:] else None
    (found,) = Plan().repeat([partial(plan_fit.example, clips)], LOOSE_RUNS + FLUSH_RUNS)
    sys.stdout.write(f"{fit(found)}\n")
