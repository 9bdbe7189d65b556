"""Draws the rooms that people live and work in, with microphones where they would put them."""

from typing import Any, Literal

import numpy as np
import shapely
from scipy.spatial.distance import pdist

from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.room import Room, Sides
from simulator.scene.config import Scene, load_scene

Shape = Literal["box", "L"]
Random = np.random.Generator

SIDES_M = {"box": ((4.0, 3.5, 2.4), (8.0, 6.0, 3.0)), "L": ((6.0, 5.5, 2.4), (9.0, 7.5, 3.0))}
ARM_SHARES = (0.45, 0.6)  # the width of each arm of an L, of the whole side
RT60S_S = (0.3, 0.7)
FURNITURE = (0.3, 1.0)
SCATTERING = (0.05, 0.3)
LININGS = {
    "floor": ("carpet_thin", "carpet_hairy", "wood_16mm", "linoleum_on_concrete"),
    "walls": ("plasterboard", "brickwork", "wooden_lining"),
    "ceiling": ("ceiling_plasterboard", "rough_concrete", "ceiling_fissured_tile"),
}
MISMATCH_DB = 3.0
TAPE_ERROR_M = 0.02
MOUTH_HEIGHTS_M = (1.0, 1.8)
SHELF_GAPS_M = (0.1, 0.5)  # from a microphone to its wall
LOWEST_SHELF_M = 0.5
HEADROOM_M = 0.3  # above the highest microphone
TALKER_TO_WALL_M = 0.7
TALKER_TO_TALKER_M = 1.0
MOST_DRAWS = 1000


def draw_scene(
    seed: int,
    shape: Shape = "box",
    microphones: int = 8,
    talkers: int = 1,
    hidden: int = 0,
    mouth_heights_m: tuple[float, float] = MOUTH_HEIGHTS_M,
    error_m: float = TAPE_ERROR_M,
    sides_m: Sides | None = None,
) -> Scene:
    """Each part has its own generator, so that one seed's scenes differ only as they are asked."""
    for_room, for_microphones, for_talkers, for_poses = np.random.default_rng([seed, 2]).spawn(4)
    furnishing = {part: str(for_room.choice(names)) for part, names in LININGS.items()}
    amounts = {
        "furniture": for_room.uniform(*FURNITURE),
        "scattering": for_room.uniform(*SCATTERING),
    }
    rt60_s = round(for_room.uniform(*RT60S_S), 2)
    room = sides_m or _room(shape, for_room)
    places = _on_shelves(Room.of(room), microphones, for_microphones).tolist()
    mouths = _mouths(Room.of(room), talkers, mouth_heights_m, for_talkers).tolist()
    return load_scene(
        {
            "seed": seed,
            "room": room,
            "rt60_s": rt60_s,
            "noise": "pink",
            "furnishing": furnishing | amounts,
            "microphones": {"places": places, "error_m": error_m, "mismatch_db": MISMATCH_DB},
            "sources": [{"at": at} | _pose(microphones, hidden, for_poses) for at in mouths],
        }
    )


def _room(shape: Shape, random: Random) -> Sides | Room:
    x, y, z = random.uniform(*SIDES_M[shape], 3).round(2).tolist()
    if shape == "box":
        return x, y, z
    arm_x, arm_y = (random.uniform(*ARM_SHARES, 2) * (x, y)).round(2)
    return Room([(0, 0), (x, 0), (x, arm_y), (arm_x, arm_y), (arm_x, y), (0, y)], z)


def _on_shelves(room: Room, count: int, random: Random) -> Floats:
    """Round the walls, each anywhere in its own share of the way."""
    shares = (random.random() + (np.arange(count) + random.random(count)) / count) % 1
    floors = shapely.buffer(
        room.region.floor, -random.uniform(*SHELF_GAPS_M, count), join_style="mitre"
    )
    rings = shapely.get_exterior_ring(shapely.normalize(floors))
    points = shapely.line_interpolate_point(rings, shares, normalized=True)
    heights_m = random.uniform(LOWEST_SHELF_M, room.ceiling_m - HEADROOM_M, count)
    return np.column_stack([shapely.get_coordinates(points), heights_m])


def _mouths(room: Room, count: int, heights_m: tuple[float, float], random: Random) -> Floats:
    floor = room.region.floor.buffer(-TALKER_TO_WALL_M)
    west, south, east, north = floor.bounds
    drawn = random.uniform(
        (west, south, heights_m[0]), (east, north, heights_m[1]), (MOST_DRAWS, 3)
    )
    mouths = np.empty((0, 3))
    for mouth in drawn[shapely.contains_xy(floor, drawn[:, :2])]:
        if (pdist(more := np.vstack([mouths, mouth])) >= TALKER_TO_TALKER_M).all():
            mouths = more
        if len(mouths) == count:
            return mouths
    raise InputError(f"{count} talkers do not fit {TALKER_TO_TALKER_M:g} m apart in {room}.")


def _pose(microphones: int, hidden: int, random: Random) -> dict[str, Any]:
    turn = random.uniform(0, 2 * np.pi)
    hidden_from = sorted((random.permutation(microphones)[:hidden] + 1).tolist())
    return {"facing": (np.cos(turn), np.sin(turn), 0), "hidden_from": hidden_from}
