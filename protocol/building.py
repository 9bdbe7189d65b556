"""Several named rooms in one site, and the forms that the setting `room` may take."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from numbers import Real
from typing import Annotated, Any

import numpy as np
import shapely
from pydantic import PlainSerializer, PlainValidator

from protocol.arrays import Floats, Integers
from protocol.errors import InputError
from protocol.room import SAME_POSITION_M, Region, Room, Sides, checked_room

MAX_ROOMS = 128  # of four microphones each
LONGEST_NAME = 64
OVERLAP_M = 0.05  # two rooms may overlap so far, as their wall was measured from either side
INSIDE_M = 0.01  # from a wall, a position leaves no doubt about its room


class Building(Mapping[str, Room]):
    """Rooms by name, on one floor and in the same coordinates. A dict of them does as well.

    A wall between two rooms is a line that both outlines share, or a gap between them. Doors need
    not be given. There may be up to 128 rooms.

    >>> kitchen = Room([(4, 0), (7, 0), (7, 3), (4, 3)], ceiling_m=2.6)
    >>> print(Building({"lounge": (4, 5, 2.6), "kitchen": kitchen}))
    2 rooms within 7 x 5 x 2.6 m
    """

    def __init__(self, rooms: Mapping[str, Room | Sequence[float]]) -> None:
        if not 1 <= len(rooms) <= MAX_ROOMS:
            raise InputError(f"There are {len(rooms)} rooms: give from 1 to {MAX_ROOMS}.")
        self._rooms = {name: _named_room(name, room) for name, room in rooms.items()}
        self._check_apart()

    def __getitem__(self, name: str) -> Room:
        return self._rooms[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rooms)

    def __len__(self) -> int:
        return len(self._rooms)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return f"Building({self._rooms})"

    def __str__(self) -> str:
        sides = " x ".join(f"{side:g}" for side in np.ptp(self.region.bounds, axis=0))
        return f"{len(self)} room{'s' * (len(self) > 1)} within {sides} m"

    @property
    def ceiling_m(self) -> float:
        """The highest ceiling's z."""
        return max(room.ceiling_m for room in self.values())

    @cached_property
    def region(self) -> Region:
        """All the floors, up to the highest ceiling."""
        floors = [room.region.floor for room in self.values()]
        return Region(_area(shapely.union_all(floors)), 0.0, self.ceiling_m)

    @property
    def planes(self) -> Floats:
        """The floor, which alone reflects in all the rooms."""
        return np.array([[0.0, 0.0, 1.0, 0.0]])

    def contains(self, position: Sequence[float]) -> bool:
        """Whether `(x, y, z)` lies in a room or on its wall."""
        return bool(self.distances_m(np.array([position])).min() <= SAME_POSITION_M)

    def distances_m(self, positions: Floats) -> Floats:
        """How far each of `(points, 3)` lies outside each room, `(rooms, points)`."""
        return np.array([room.region.distances_m(positions) for room in self.values()])

    def numbers_at(self, positions: Floats) -> Integers:
        """For each of `(points, 3)`, the number from 0 of the room that it is in or nearest to."""
        return np.asarray(self.distances_m(positions).argmin(axis=0))

    def name_at(self, position: Floats) -> str:
        """Of the room that `(x, y, z)` is in or nearest to."""
        return list(self._rooms)[int(self.numbers_at(position[None])[0])]

    def inside(self, name: str, margin_m: float = INSIDE_M) -> Region:
        """The part of this room that is so far clear of the others."""
        others = shapely.union_all([self[other].region.floor for other in self if other != name])
        own = self[name].region
        return replace(own, floor=_area(own.floor - others.buffer(margin_m, join_style="mitre")))

    def _check_apart(self) -> None:
        names = [*self]
        cores = shapely.buffer([room.region.floor for room in self.values()], -OVERLAP_M / 2)
        for one, other in shapely.STRtree(cores).query(cores, "intersects").T:
            if one < other:
                raise InputError(
                    f"The rooms {names[one]} and {names[other]} overlap: give the corners of all "
                    "the rooms from one origin, on one floor."
                )


FloorPlan = Room | Building
Rooms = Sides | Room | Building
RoomsLike = Sequence[float] | Room | Mapping[str, Room | Sequence[float]]


def checked_rooms(room: object) -> Rooms:
    """What `checked_room` takes, or a table of such rooms by name."""
    if isinstance(room, Building):
        return room
    if isinstance(room, Mapping) and _names_rooms(room):
        return Building(room)
    return checked_room(room)


def floor_plan_of(room: Rooms) -> FloorPlan:
    return room if isinstance(room, Building) else Room.of(room)


def is_name(name: object) -> bool:
    """Whether a room or a zone may be called so."""
    is_line = isinstance(name, str) and bool(name.strip()) and name.isprintable()
    return is_line and len(str(name)) <= LONGEST_NAME


def described(plan: FloorPlan) -> str:
    """For a message that something lies outside it."""
    return f"the {plan}" if isinstance(plan, Building) else f"the room of {plan}"


def rooms_of(room: Rooms) -> dict[str | None, Room]:
    """By name. The one room of a site that names none is under `None`."""
    return dict(room.items()) if isinstance(room, Building) else {None: Room.of(room)}


def as_setting(room: Rooms | None) -> Any:
    """In plain lists and tables, as a file holds it."""
    if isinstance(room, Building):
        return {name: asdict(each) for name, each in room.items()}
    return asdict(room) if isinstance(room, Room) else room


# For a pydantic model: `room = [7, 6, 3]`, `room = {outline = [[0, 0], ...], ceiling_m = 3}`, or
# a table of either by name.
RoomSetting = Annotated[Rooms, PlainValidator(checked_rooms), PlainSerializer(as_setting)]


def _area(shape: shapely.Geometry) -> shapely.Polygon | shapely.MultiPolygon:
    assert isinstance(shape, shapely.Polygon | shapely.MultiPolygon)
    return shape


def _names_rooms(table: Mapping[Any, Any]) -> bool:
    """Rather than the fields of one room, which may be misspelt."""
    if any(isinstance(value, Room | Mapping) for value in table.values()):
        return True
    has_number = any(isinstance(value, Real) for value in table.values())
    return bool(table) and not has_number and not table.keys() & {"outline", "ceiling_m"}


def _named_room(name: object, room: object) -> Room:
    if not is_name(name):
        raise InputError(
            f"A room is called {name!r:.80}: give it a name of 1 to {LONGEST_NAME} characters, "
            "on one line."
        )
    try:
        return Room.of(checked_room(room))
    except InputError as error:
        raise InputError(f"In {name}: {error}") from error
