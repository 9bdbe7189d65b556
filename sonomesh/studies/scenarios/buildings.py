"""Large sites: four rooms with open doors, and halls that grow with their microphones."""

import math
from itertools import product
from pathlib import Path

import numpy as np

from protocol.room import Room
from simulator.offline import Simulation
from simulator.scene import homes
from simulator.scene.config import Scene, load_scene
from sonomesh.studies import scenes

ROOM_NAMES = ("lounge", "kitchen", "study", "bedroom")
ROOM_SIDES_M = (3.5, 6.0)
CEILINGS_M = (2.4, 3.0)
WALLS_M = (0.0, 0.1, 0.2)  # their thickness
DOOR_TO_CORNER_M = 0.7  # from its middle
HOME_SNR_DB = 15.0

PITCH_M = 3.0  # a hall has a microphone to each square of this side
MICROPHONES_A_TALKER = 32
HALL_CEILING_M = 4.0
HALL_RT60_S = 0.8
HALL_SNR_DB = 20.0
MICROPHONE_HEIGHTS_M = (0.5, 3.5)


def rooms_scene(seed: int, microphones: int = 8, talking: int = len(ROOM_NAMES)) -> Scene:
    """Two by two furnished rooms, each with so many microphones, and a door in each shared wall.

    There is a talker in each of the first `talking` rooms.
    """
    random = np.random.default_rng([seed, 4])
    widths_m, depths_m = random.uniform(*ROOM_SIDES_M, (2, 2)).round(2)
    ceiling_m, wall_m = round(random.uniform(*CEILINGS_M), 2), float(random.choice(WALLS_M))
    steps_m = np.array([widths_m[0], depths_m[0]]) + wall_m
    rooms, doors, places, sources = {}, [], [], []
    for number, cell in enumerate(product(range(2), repeat=2)):
        sides_m, corner = (widths_m[cell[0]], depths_m[cell[1]], ceiling_m), steps_m * cell
        own = homes.draw_scene(4 * seed + number, microphones=microphones, sides_m=sides_m)
        rooms[ROOM_NAMES[number]] = Room(corner + Room.of(sides_m).outline, ceiling_m)
        places += (own.true_microphones() + np.append(corner, 0)).tolist()
        [talker] = own.sources
        sources.append({"at": talker.waypoints[0] + np.append(corner, 0), "facing": talker.facing})
        for axis in np.flatnonzero(cell):
            at = corner + random.uniform(DOOR_TO_CORNER_M, np.array(sides_m[:2]) - DOOR_TO_CORNER_M)
            at[axis] = corner[axis] - wall_m / 2
            doors.append({"at": at.tolist()})
    stated = own.microphones.model_dump() | {"places": places}
    site = {"room": rooms, "doors": doors, "microphones": stated, "sources": sources[:talking]}
    return own.changed(seed=seed, snr_db=HOME_SNR_DB, **site)


def hall_scene(seed: int, microphones: int = 64, furnished: bool = True) -> Scene:
    """A hall with a microphone somewhere in each 9 m², and a talker to each 32 microphones."""
    random = np.random.default_rng([seed, 5])
    rows = max(n for n in range(1, math.isqrt(microphones) + 1) if microphones % n == 0)
    room = (PITCH_M * microphones / rows, PITCH_M * rows, HALL_CEILING_M)
    cells = np.array([*product(range(microphones // rows), range(rows))])
    floor = PITCH_M * (cells + random.uniform(0.1, 0.9, cells.shape))
    places = np.column_stack([floor, random.uniform(*MICROPHONE_HEIGHTS_M, microphones)])
    talkers = max(microphones // MICROPHONES_A_TALKER, 1)
    mouths = scenes.talker_positions(talkers, room, False, random).tolist()
    turns = random.uniform(0, 2 * np.pi, talkers)
    stated = {"places": places.tolist(), "error_m": homes.TAPE_ERROR_M}
    return load_scene(
        {"seed": seed, "room": room, "rt60_s": HALL_RT60_S, "snr_db": HALL_SNR_DB, "noise": "pink"}
        | {
            "furnishing": {} if furnished else None,
            "microphones": stated | {"mismatch_db": homes.MISMATCH_DB * furnished},
            "sources": [
                {"at": at, "facing": (np.cos(turn), np.sin(turn), 0) if furnished else None}
                for at, turn in zip(mouths, turns, strict=True)
            ],
        }
    )


def rooms(
    seed: int,
    *,
    microphones: int = 8,
    talking: int = len(ROOM_NAMES),
    duration_s: float = 2.0,
    sounds: Path | None = None,
) -> Simulation:
    """The talk in `rooms_scene`, all at once."""
    return scenes.played(rooms_scene(seed, microphones, talking), "speech", sounds, duration_s)


def hall(
    seed: int,
    *,
    microphones: int = 64,
    furnished: bool = True,
    duration_s: float = 2.0,
    sounds: Path | None = None,
) -> Simulation:
    """The talk in `hall_scene`, all at once."""
    return scenes.played(hall_scene(seed, microphones, furnished), "speech", sounds, duration_s)
