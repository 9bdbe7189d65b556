"""Where the microphones are, and where to search. A `Layout` that exists makes sense."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median
from typing import NamedTuple, Self

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.building import (
    Building,
    FloorPlan,
    Rooms,
    checked_rooms,
    described,
    floor_plan_of,
    rooms_of,
)
from protocol.errors import InputError
from protocol.room import (
    MAX_SIDE_M,
    SAME_POSITION_M,
    Propagation,
    Region,
)
from protocol.zones import Zones

SEARCH_MARGIN_M = 2.0  # with no room given: talkers stand a step or two outside the microphones
MAX_MICROPHONES = 512
TEMPERATURES_C = (-40.0, 60.0)  # any air that people work in; most Fahrenheit readings lie above
POSITION_ERROR_M = 0.02  # a tape measure, held by one person
MAX_POSITION_ERROR_M = 0.5  # a guess by eye is better; any more was meant as centimetres
# With no room to judge by, microphones spread wider or hung higher than these are taken to be
# in the wrong unit. A large hall fits; a table-top array in centimetres does not.
ROOMLESS_SPREAD_M = 50.0
ROOMLESS_HEIGHT_M = 25.0
WRONG_UNIT_FACTOR = 5.0  # this many rooms away is no slip of the tape
MAX_OUTDOOR_SIDE_M = 5000.0  # beyond, only the loudest sounds carry, and by no straight path
MAX_OUTDOOR_ERROR_M = 30.0  # a phone's GPS under trees is better
MAX_WIND_M_S = 40.0  # a hurricane
SPEEDS_M_S = (250.0, 2000.0)  # from the coldest air to the deepest sea
OUTDOOR_MARGIN = 0.5  # of the site's width: further out, time differences hardly tell the range


class MicrophoneError(InputError):
    """A fault in the microphones' names or positions, so in the file that lists them."""


def coordinate_error_m(errors_m: Floats) -> float:
    """A `position_error_m`, to 0.1 mm, from each microphone's RMS distance to its true position."""
    return round(float(np.sqrt(np.mean(np.square(errors_m)) / 3)), 4)


class SiteRoom(NamedTuple):
    """One room of a site: its name, its channels, and the `layout` whose row n is `channels[n]`."""

    name: str | None
    channels: Integers
    layout: "Layout"


@dataclass(frozen=True, eq=False)
class Layout:
    """The microphones and the room. There may be too few microphones for a position, or none.

    Attributes:
        names: One for each channel.
        microphones: Positions `(channels, 3)` in metres, with z up from the floor.
        room: Length, width and height in metres, a `Room` or a `Building`, if it is known.
        height: The sources' z in metres, if it is known.
        temperature_c: Of the air, in °C.
        unplaced: The names whose positions are not known yet. Their rows are placeholders.
        position_error_m: The standard deviation of each coordinate of `microphones`, up to 0.5.
            Outdoors it may be up to 30, and is the least error that is reckoned with.
        outdoors: There are no walls, the site is up to 5 km wide, and its origin is anywhere.
        wind_m_s: Outdoors, the air's velocity along x and y, if it is known.
        speed_m_s: The speed of sound, as for water. It overrules the temperature.
        zones: Parts of the floor that a live site reports on: the corners `(x, y)` of each by name.
    """

    names: tuple[str, ...]
    microphones: Floats
    room: Rooms | None = None
    height: float | None = None
    temperature_c: float = 20.0
    unplaced: frozenset[str] = frozenset()
    position_error_m: float = POSITION_ERROR_M
    outdoors: bool = False
    wind_m_s: tuple[float, float] | None = None
    speed_m_s: float | None = None
    zones: Zones = field(default_factory=dict)

    def __post_init__(self) -> None:
        positions = np.array(self.microphones, dtype=float) if self.names else np.empty((0, 3))
        object.__setattr__(self, "microphones", positions)
        if self.room is not None:
            object.__setattr__(self, "room", checked_rooms(self.room))
        self._check_settings()
        self._check_medium()
        self._check_list()
        if not len(self.known_positions):
            return
        if self.outdoors:
            self._check_width()
        elif self.floor_plan is None:
            self._check_scale()
        else:
            self._check_inside(self.floor_plan)
        if isinstance(self.room, Building):
            self._check_in_one_room(self.room)
        self._check_apart()

    def sufficient(self) -> Self:
        """This layout, or an `InputError` if it has too few microphones for a position."""
        if (count := max(len(r.layout.known_positions) for r in self.rooms)) < self.nodes_needed:
            counted = f"at most {count} in a room" if len(self.rooms) > 1 else count
            least = "3" if self.outdoors else "4, or 3 and give the source's height"
            raise MicrophoneError(f"Too few microphones ({counted}): use at least {least}.")
        return self

    @cached_property
    def rooms(self) -> tuple[SiteRoom, ...]:
        """Each room with the microphones in it. One that is `unplaced` is in no named room.

        A site that names no rooms has one, which is called `None` and has all the channels.
        """
        if not isinstance(self.room, Building):
            return (SiteRoom(None, np.arange(len(self.names)), self),)
        placed, numbers = np.array(self._placed, int), self.room.numbers_at(self.known_positions)
        rooms = []
        for number, (name, room) in enumerate(self.room.items()):
            channels = placed[numbers == number]
            names, positions = tuple(self.names[c] for c in channels), self.microphones[channels]
            own = replace(self, names=names, microphones=positions, room=room, unplaced=frozenset())
            rooms.append(SiteRoom(name, channels, own))
        return tuple(rooms)

    @property
    def names_rooms(self) -> bool:
        """Whether its rooms have names, so that each position says which it is in."""
        return isinstance(self.room, Building)

    def room_at(self, position: Floats | Sequence[float]) -> SiteRoom:
        """The room that `(x, y, z)` is in, or else the nearest."""
        if not isinstance(self.room, Building):
            return self.rooms[0]
        return self.rooms[int(self.room.numbers_at(np.array([position]))[0])]

    def positions_of(self, names: Iterable[str]) -> Floats:
        """The positions of these microphones, `(names, 3)` in metres."""
        return self.microphones[[self.names.index(name) for name in names]]

    @cached_property
    def ranks(self) -> Integers:
        """Each channel's turn by position, for work that must not depend on the list's order."""
        return np.lexsort(self.microphones.T).argsort()

    @property
    def known_positions(self) -> Floats:
        """The positions of all but the `unplaced`, `(microphones, 3)` in metres."""
        return self.microphones[self._placed]

    @property
    def speed_of_sound(self) -> float:
        """As stated, or else that of dry air at the temperature, in m/s."""
        return self.speed_m_s or float(331.3 * np.sqrt(1 + self.temperature_c / 273.15))

    @cached_property
    def width_m(self) -> float:
        """The greatest distance between two microphones, in metres."""
        positions = self.known_positions
        return float(np.linalg.norm(positions[:, None] - positions, axis=2).max(initial=0))

    @cached_property
    def floor_plan(self) -> FloorPlan | None:
        """`room` as a `Room` or a `Building`, in whichever form it was given."""
        return None if self.room is None else floor_plan_of(self.room)

    @cached_property
    def space(self) -> Region:
        """Where a source may be at any height: in the room, or else near the microphones."""
        if self.floor_plan:
            return self.floor_plan.region
        positions = self.known_positions if self._placed else np.zeros((1, 3))
        margin_m = max(SEARCH_MARGIN_M, OUTDOOR_MARGIN * self.width_m * self.outdoors)
        return Region.around(positions, margin_m)

    @cached_property
    def region(self) -> Region:
        """Where a source is expected: the part of `space` at the height, if one is given."""
        return self.space if self.height is None else self.space.at_height(self.height)

    @cached_property
    def propagation(self) -> Propagation:
        """How sound gets from a source to a microphone. With no room, no reflection is known."""
        planes = self.floor_plan.planes if self.floor_plan else np.empty((0, 4))
        return Propagation(self.speed_of_sound, planes)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The low and high corners of the region; they share one z where the height is given."""
        return self.region.bounds

    @property
    def nodes_needed(self) -> int:
        """The fewest microphones whose time differences fix a position."""
        return 4 if self.height is None and not self.outdoors else 3

    @property
    def _placed(self) -> list[int]:
        return [channel for channel, name in enumerate(self.names) if name not in self.unplaced]

    def _check_settings(self) -> None:
        floor, ceiling = -ROOMLESS_HEIGHT_M, ROOMLESS_HEIGHT_M
        if self.outdoors and self.room:
            raise InputError("The site is outdoors and has a room: give only one of the two.")
        if self.outdoors:
            floor, ceiling = -2 * MAX_OUTDOOR_SIDE_M, 2 * MAX_OUTDOOR_SIDE_M
        elif self.room:
            floor, ceiling = 0.0, min(room.ceiling_m for room in rooms_of(self.room).values())
        if self.height is not None and not floor <= self.height <= ceiling:
            raise InputError(
                f"The height {self.height:g} is outside the {'site' if self.outdoors else 'room'}: "
                f"give the source's z in metres, from {floor:g} to {ceiling:g}."
            )
        coldest, hottest = TEMPERATURES_C
        if not coldest <= self.temperature_c <= hottest:
            raise InputError(
                f"The temperature is {self.temperature_c:g}: "
                f"give degrees Celsius, from {coldest:g} to {hottest:g}."
            )
        most_m = MAX_OUTDOOR_ERROR_M if self.outdoors else MAX_POSITION_ERROR_M
        if not 0 <= self.position_error_m <= most_m:
            raise InputError(
                f"The position error is {self.position_error_m:g}: give metres, from 0 to "
                f"{most_m:g}, such as {POSITION_ERROR_M:g} for a tape measure."
            )

    def _check_medium(self) -> None:
        slowest, fastest = SPEEDS_M_S
        if self.speed_m_s is not None and not slowest <= self.speed_m_s <= fastest:
            raise InputError(
                f"The speed of sound is {self.speed_m_s:g}: "
                f"give metres a second, from {slowest:g} to {fastest:g}."
            )
        if self.wind_m_s is None:
            return
        if not self.outdoors:
            raise InputError("A wind is given, but the site is not outdoors: leave it out.")
        if np.shape(self.wind_m_s) != (2,) or not np.hypot(*self.wind_m_s) <= MAX_WIND_M_S:
            raise InputError(
                f"The wind is {self.wind_m_s}: give the air's velocity along x and y in metres a "
                f"second, at most {MAX_WIND_M_S:g} in all."
            )

    def _check_width(self) -> None:
        if (spread := np.ptp(self.known_positions, axis=0).max()) > MAX_OUTDOOR_SIDE_M:
            raise MicrophoneError(
                f"The microphones spread over {spread:g}, but a site is at most "
                f"{MAX_OUTDOOR_SIDE_M:g} m wide: give metres, and check for a mistyped position."
            )

    def _check_list(self) -> None:
        count = len(self.names)
        if self.microphones.shape != (count, 3):
            raise MicrophoneError(
                f"The microphones' positions have shape {self.microphones.shape}: "
                "give one row of x, y and z for each microphone."
            )
        if count > MAX_MICROPHONES:
            raise MicrophoneError(f"Too many microphones ({count}): use at most {MAX_MICROPHONES}.")
        for name, uses in Counter(name.casefold() for name in self.names).items():
            if uses > 1:
                raise MicrophoneError(
                    f"{uses} microphones are called {name}: give each its own name."
                )
        finite = np.isfinite(self.known_positions).all(axis=1)
        if not finite.all():
            raise MicrophoneError(
                f"{self._located(finite.argmin())} has NaN or infinity in its position: "
                "give three numbers, in metres."
            )

    def _check_scale(self) -> None:
        reach = np.abs(self.known_positions).max(axis=0)
        spread = np.ptp(self.known_positions, axis=0).max()
        if reach.max() > MAX_SIDE_M or reach[2] > ROOMLESS_HEIGHT_M or spread > ROOMLESS_SPREAD_M:
            raise MicrophoneError(
                f"The positions reach {reach.max():g}, which looks like centimetres or "
                "millimetres: give metres from a floor corner, or the room if it is that large; "
                "for a site in the open, use `sonomesh events --outdoors`."
            )

    def _check_inside(self, room: FloorPlan) -> None:
        region, positions = room.region, self.known_positions
        # Not numpy's median, whose first call costs half a `locate` in imports.
        if (
            median((np.abs(positions) / np.abs(region.bounds).max(axis=0)).max(axis=1))
            > WRONG_UNIT_FACTOR
        ):
            for unit, per_metre in (("centimetres", 100), ("millimetres", 1000)):
                if median(region.distances_m(positions / per_metre)) <= SAME_POSITION_M:
                    raise MicrophoneError(
                        f"The positions reach {np.abs(positions).max():g} in {described(room)}, "
                        f"which looks like {unit}: divide them by {per_metre} to give metres."
                    )
        if isinstance(room, Building):
            return
        if (beyond_m := region.distances_m(positions)).max() > SAME_POSITION_M:
            raise MicrophoneError(
                f"{self._located(beyond_m.argmax())} is outside the room of {room}: "
                "check the room, and measure both in metres from the same origin."
            )

    def _check_in_one_room(self, building: Building) -> None:
        names, beyond_m = [*building], building.distances_m(self.known_positions)
        for known in np.flatnonzero(beyond_m.min(axis=0) > SAME_POSITION_M):
            nearest = beyond_m[:, known].argmin()
            raise MicrophoneError(
                f"{self._located(known)} is in no room, and {beyond_m[nearest, known]:.2g} m "
                f"outside {names[nearest]}: measure all in metres from the same origin."
            )
        is_nearest = np.isclose(beyond_m, beyond_m.min(axis=0))
        for known in np.flatnonzero(is_nearest.sum(axis=0) > 1):
            choices = []
            for name in (names[number] for number in np.flatnonzero(is_nearest[:, known])):
                [[x, y, _]] = building.inside(name).nearest(self.known_positions[[known]])
                choices.append(f"({x:.2f}, {y:.2f}) for {name}")
            raise MicrophoneError(
                f"{self._located(known)} is on a wall between rooms: to say which side it hears, "
                f"give its x and y as {' or '.join(choices)}."
            )

    def _check_apart(self) -> None:
        first, second = np.triu_indices(len(self._placed), k=1)
        gaps_m = np.linalg.norm(self.known_positions[first] - self.known_positions[second], axis=1)
        if (gaps_m < SAME_POSITION_M).any():
            closest = gaps_m.argmin()
            raise MicrophoneError(
                f"{self._located(first[closest])} is at the same position as "
                f"{self.names[self._placed[second[closest]]]}: give each its own position."
            )

    def _located(self, known: int | np.integer) -> str:
        channel = self._placed[known]
        x, y, z = self.microphones[channel]
        return f"Microphone {self.names[channel]} at ({x:g}, {y:g}, {z:g})"
