"""Impulse responses of several furnished rooms, between which doors and walls pass sound.

An opening of area S passes the power p²S/4ρc of a diffuse field (Kuttruff, Room Acoustics, chapter
5). It enters the next room from a point source, whose pressure at 1 m is then p·√(S/16π).
"""

import math
from functools import cache, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import signal

from protocol.arrays import Floats, Integers
from protocol.building import Building
from protocol.codec.encoding import SAMPLE_RATE
from protocol.simulation import Point
from simulator.acoustics.furnished.diffraction import FloorPlan
from simulator.acoustics.furnished.direct import DirectSound, Receivers
from simulator.acoustics.furnished.paths import impulse_responses
from simulator.acoustics.furnished.room import FurnishedRoom, response_length
from simulator.acoustics.shoebox import NEAREST_M
from simulator.scene.config import Scene
from simulator.scene.doors import Door, joined_floor, shared_wall
from simulator.scene.furnishing import Furnishing
from simulator.scene.source import SceneSource

DOOR_HEIGHT_M = 2.0
MOST_DOORS = 3  # that reverberation passes in a row: each takes some 10 dB
# A wall of plasterboard on studs takes 23 dB at low pitch, and by the mass law 35 dB at 500 Hz.
WALL_GAIN = 10 ** (-23 / 20)
MASS_LAW = signal.butter(1, 125.0, fs=SAMPLE_RATE, output="sos")


class Opening(NamedTuple):
    """A door or a wall of one room: its middle on this side and in the room `beyond`."""

    beyond: str
    near: Point
    far: Point
    area_m2: float
    is_door: bool


class FurnishedBuilding(DirectSound):
    """One source's responses `(channels, length)`, as a `FurnishedRoom` gives them.

    The direct sound bends through the doors. What the other rooms hear besides counts as `late`.
    """

    def __init__(
        self,
        scene: Scene,
        building: Building,
        furnishing: Furnishing,
        source: SceneSource,
        time_s: float = 0.0,
    ) -> None:
        self._receivers = Receivers.of(scene, source, time_s)
        plan, self._openings = _geometry(building, scene.doors)
        super().__init__(plan, self._receivers, source.facing, scene.speed_of_sound)
        self._scene, self._building, self._furnishing = scene, building, furnishing
        self._source_facing = source.facing
        self._names = np.array([*building])[building.numbers_at(self.microphones)]
        self.length = response_length(scene, building.region)
        self._room, self._entering = cache(self._made_room), cache(self._from_opening)

    def room_at(self, position: Floats) -> str:
        return self._building.name_at(position)

    def early(self, position: Floats, first_order: int = 0) -> Floats:
        """The first echoes in its own room, and the direct sound too unless `first_order` is 1."""
        shape = len(self.microphones), self.length
        responses, name = np.zeros(shape, np.float32), self.room_at(position)
        if not first_order:
            paths = self._direct(position)
            gains = self._gains(paths) / np.maximum(paths.lengths_m, NEAREST_M)[:, None]
            delays = paths.lengths_m * self._samples_per_m
            responses = impulse_responses(paths.channels, delays, gains, shape)
        self._add(responses, name, self._room(name, True).early(position, first_order=1))
        return responses

    def late(self, position: Floats) -> Floats:
        """The tail in its own room, and the reverberation that reaches the others."""
        responses = np.zeros((len(self.microphones), self.length), np.float32)
        name = self.room_at(position)
        own = self._room(name, True)
        self._add(responses, name, tail := own.late(position))
        self._pass_on(responses, [name], own.early(position, first_order=1) + tail)
        return responses

    def _pass_on(self, responses: Floats, way: list[str], heard: Floats) -> None:
        """What the last room on the way has `heard` at its openings, into the rooms beyond."""
        openings = self._openings[way[-1]]
        for opening, incident in zip(openings, heard[len(heard) - len(openings) :], strict=True):
            if opening.beyond in way or not (opening.is_door or len(way) == 1):
                continue
            passed = signal.fftconvolve(self._entering(opening), incident[None], axes=1)
            self._add(responses, opening.beyond, passed := passed[:, : self.length])
            if opening.is_door and len(way) < MOST_DOORS:
                self._pass_on(responses, [*way, opening.beyond], passed)

    def _from_opening(self, opening: Opening) -> Floats:
        """The responses in the room beyond, to a unit pressure on this side."""
        room, position = self._room(opening.beyond, False), np.array(opening.far)
        if opening.is_door:
            response = room.early(position) + room.late(position)
        else:  # the whole wall radiates, so no path stands out
            response = WALL_GAIN * signal.sosfilt(MASS_LAW, room.late(position))
        return np.asarray(math.sqrt(opening.area_m2 / (16 * math.pi)) * response, np.float32)

    def _made_room(self, name: str, holds_source: bool) -> FurnishedRoom:
        """Its receivers are its microphones, and then its openings."""
        points = np.reshape([opening.near for opening in self._openings[name]], (-1, 3))
        receivers = self._receivers.take(self._channels(name), points)
        facing = self._source_facing if holds_source else None
        return FurnishedRoom(self._scene, self._furnishing, receivers, facing, name)

    def _channels(self, name: str) -> Integers:
        return np.flatnonzero(self._names == name)

    def _add(self, responses: Floats, name: str, heard: Floats) -> None:
        channels, length = self._channels(name), min(heard.shape[1], self.length)
        responses[channels, :length] += heard[: len(channels), :length]


@lru_cache(maxsize=4)
def _geometry(
    building: Building, doors: tuple[Door, ...]
) -> tuple[FloorPlan, dict[str, list[Opening]]]:
    """The floor that the doors join up, and each room's openings."""
    openings: dict[str, list[Opening]] = {name: [] for name in building}

    def add(one: str, other: str, at: tuple[float, float], width_m: float, is_door: bool) -> None:
        height_m = min(building[one].ceiling_m, building[other].ceiling_m)
        height_m = min(height_m, DOOR_HEIGHT_M) if is_door else height_m
        middle = np.array([[*at, height_m / 2]])
        near, far = (tuple(building.inside(name).nearest(middle)[0]) for name in (one, other))
        openings[one].append(Opening(other, near, far, width_m * height_m, is_door))
        openings[other].append(Opening(one, far, near, width_m * height_m, is_door))

    for door in doors:
        add(*door.rooms(building), door.at, door.width_m, is_door=True)
    for one, other in combinations(building, 2):
        if wall := shared_wall(building, one, other):
            add(one, other, wall.middle, wall.length_m, is_door=False)
    return FloorPlan(joined_floor(building, doors)), openings
