"""The scene file: a room, its microphones and its sources."""

import math
import os
from collections.abc import Mapping
from operator import not_
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import shapely
from pydantic import Field, ValidationError, model_validator

from protocol.arrays import Floats
from protocol.building import Building, FloorPlan, RoomSetting, described, floor_plan_of, rooms_of
from protocol.errors import InputError
from protocol.layout import MAX_MICROPHONES, MAX_OUTDOOR_SIDE_M, POSITION_ERROR_M, Layout
from protocol.room import Room, Sides
from protocol.simulation import Point, SourceTruth
from protocol.toml_files import explain, read_toml
from protocol.zones import ZonesSetting
from simulator.scene.clocks import Clocks
from simulator.scene.doors import Door, joined_floor
from simulator.scene.furnishing import Furnishing
from simulator.scene.outdoors import Outdoors
from simulator.scene.placement import drawn_microphones, generator, sides_m
from simulator.scene.source import SceneSource, SceneTable, Seconds
from simulator.signals.calls import CALLS
from simulator.signals.noise import Colour

SCENE_FOLDER = Path(__file__).with_name("built_in")
BUILT_IN_SCENES = {path.stem: path for path in sorted(SCENE_FOLDER.glob("*.toml"))}
INDOOR_SOUNDS = ("voice", "string", "claps", "noise", "fan", "hum", "beeper", "beeps", "note")
BUILT_IN_SOUNDS = (*INDOOR_SOUNDS, *CALLS)
MOST_CROSSINGS = 400  # of the room's shortest side within RT60; the images grow as its cube
SHORTEST_SIDE_M = 1.0
ROUNDING_M = 1e-9  # a point on a slanted wall is inside


class Move(SceneTable):
    """A microphone, counted from 1, is carried elsewhere. Its stated position does not change."""

    microphone: int = Field(ge=1)
    at_s: Seconds
    to: Point


class Microphones(SceneTable):
    """True positions (`places`), or a `count`. `error_m` is σ of the stated ones, per axis.

    `mismatch_db` is σ of the capsules' sensitivities.
    """

    count: int | None = Field(None, ge=1, le=MAX_MICROPHONES)
    places: tuple[Point, ...] | None = Field(None, min_length=1, max_length=MAX_MICROPHONES)
    error_m: float = Field(0.0, ge=0, le=10)
    mismatch_db: float = Field(0.0, ge=0, le=12)
    moves: tuple[Move, ...] = Field((), max_length=1000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.count is None) == (self.places is None):
            raise ValueError("give either a `count` or a list of `places`")
        return self


class Scene(SceneTable):
    """A room with its microphones and sources; docs/simulator.md explains each key.

    Positions are (x, y, z) in metres from a floor corner, with z up. `room` holds the sides in
    metres, a floor plan, or several by name with `doors` between them. `rt60_s` is the
    reverberation time (0 for anechoic), and `height` is the source's z if the estimator is to be
    told it. With no `furnishing` the room is a bare box whose walls are mirrors. With
    `outdoors` there is no room at all. `seed` decides everything that is drawn at random.

    >>> scene = Scene(room=(5, 4, 3), sources=[{"at": (2, 2, 1.5)}])
    >>> scene.true_microphones().shape, scene.changed(rt60_s=0.5).rt60_s
    ((8, 3), 0.5)
    """

    version: Literal[1, 2, 3] = 1
    room: RoomSetting = (7.0, 6.0, 3.0)
    doors: tuple[Door, ...] = Field((), max_length=1000)
    rt60_s: float = Field(0.3, ge=0, le=10)
    snr_db: float = Field(30.0, ge=-60)
    noise: Colour = "white"
    furnishing: Furnishing | None = None
    outdoors: Outdoors | None = None
    temperature_c: float = 20.0
    seed: int = Field(0, ge=0, lt=2**63)
    duration_s: float | None = Field(None, ge=0.001, allow_inf_nan=False)
    height: float | None = None
    microphones: Microphones = Microphones(count=8)
    sources: tuple[SceneSource, ...] = Field((), max_length=32)
    clocks: Clocks | None = None  # of the stream; without them, all microphones share one
    zones: ZonesSetting = Field({}, exclude_if=not_)  # for the site that is made of the scene

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.outdoors:
            self._check_outdoors()
        else:
            self._check_rooms()
        for move in self.microphones.moves:
            if move.microphone > len(self.true_microphones()):
                raise ValueError(f"there is no microphone {move.microphone} to move")
            self._check_inside(np.array([move.to]), "a moved microphone")
        for fault in self.clocks.faults if self.clocks else ():
            if fault.microphone > len(self.true_microphones()):
                raise ValueError(f"there is no microphone {fault.microphone} for a clock fault")
        return self

    def _check_outdoors(self) -> None:
        asked = {
            key: getattr(self, key) != Scene.model_fields[key].default
            for key in ("room", "doors", "rt60_s", "furnishing")
        }
        asked["mismatch_db"] = bool(self.microphones.mismatch_db)
        for key in ("speed_m_s", "facing", "hidden_from"):
            asked[key] = any(getattr(source, key) for source in self.sources)
        for key in filter(asked.get, asked):
            raise ValueError(f"`{key}` has no meaning `[outdoors]`: leave it out")
        self.layout()  # which checks all else
        self._check_inside(self.true_microphones(), "a microphone")
        for number, source in enumerate(self.sources, start=1):
            self._check_inside(source.waypoints, f"source {number}")

    def _check_rooms(self) -> None:
        if self.microphones.error_m > 1:
            raise ValueError("`microphones.error_m` is at most 1 in a room: give metres")
        if min(sides_m(room).min() for room in rooms_of(self.room).values()) < SHORTEST_SIDE_M:
            raise ValueError(f"each side of the room must be at least {SHORTEST_SIDE_M:g} m")
        if self.furnishing is None:
            self._check_bare()
        if self.doors and not isinstance(self.room, Building):
            raise ValueError("`doors` need several rooms: give them by name under `[room]`")
        floor: shapely.Geometry = self.floor_plan.region.floor
        if isinstance(self.room, Building):
            floor = joined_floor(self.room, self.doors)
        for number, source in enumerate(self.sources, start=1):
            self._check_source(source, f"source {number}", floor)
        self._check_inside(self.true_microphones(), "a microphone")
        speed_of_sound = self.layout().speed_of_sound  # a layout checks all else
        for name, room in rooms_of(self.room).items():
            self._check_rt60(name or "this room", room, speed_of_sound)

    def _check_inside(self, positions: Floats, what: str) -> None:
        if self.outdoors:
            away_m = np.linalg.norm(positions - self.true_microphones().mean(axis=0), axis=1)
            for position in positions[(positions[:, 2] < 0) | (away_m > MAX_OUTDOOR_SIDE_M)]:
                raise ValueError(
                    f"{what} at {position.tolist()} is under the ground, or over "
                    f"{MAX_OUTDOOR_SIDE_M:g} m from the microphones: give metres, with z up from 0"
                )
            return
        rooms = rooms_of(self.room).values()
        inside = np.any([room.region.contains(positions, ROUNDING_M) for room in rooms], axis=0)
        for position in positions[~inside]:
            raise ValueError(
                f"{what} at {position.tolist()} is outside {described(self.floor_plan)}: "
                "give metres from a floor corner"
            )

    def _check_source(self, source: SceneSource, what: str, floor: shapely.Geometry) -> None:
        self._check_inside(source.waypoints, what)
        if source.speed_m_s:
            walk = shapely.LineString(np.vstack([source.waypoints, source.waypoints[:1]]))
            if not shapely.buffer(floor, ROUNDING_M).covers(walk):
                raise ValueError(f"{what} walks through a wall: add a point to its `path`")
        if (last := max(source.hidden_from, default=0)) > len(self.true_microphones()):
            raise ValueError(f"there is no microphone {last} to hide {what} from")

    def _check_bare(self) -> None:
        """The bare shoebox has none of these, and must not ignore them in silence."""
        asked = {
            "a room with an `outline`": not isinstance(self.room, tuple),
            "`mismatch_db`": self.microphones.mismatch_db,
            "`hidden_from`": any(source.hidden_from for source in self.sources),
        }
        for key in filter(asked.get, asked):
            raise ValueError(f"{key} needs a `[furnishing]` table: add one, even if it is empty")

    def _check_rt60(self, name: str, room: Room, speed_of_sound: float) -> None:
        shortest_s, longest_s = _rt60_range_s(room, speed_of_sound)
        if self.rt60_s and not shortest_s < self.rt60_s <= longest_s:
            raise ValueError(
                f"{name} cannot be simulated with rt60_s = {self.rt60_s:g}: use "
                f"{shortest_s + 0.005:.2f} to {longest_s - 0.005:.2f}, or 0 for no echoes"
            )

    @property
    def rt60_range_s(self) -> tuple[float, float] | None:
        """Its rooms can be simulated with an RT60 above the first and up to the second."""
        if self.outdoors:
            return None
        ranges_s = [_rt60_range_s(r, self.speed_of_sound) for r in rooms_of(self.room).values()]
        return max(low for low, _ in ranges_s), min(high for _, high in ranges_s)

    @property
    def floor_plan(self) -> FloorPlan:
        """`room` as a `Room` or a `Building`, in whichever form it was given."""
        return floor_plan_of(self.room)

    @property
    def speed_of_sound(self) -> float:
        """In m/s."""
        return Layout((), np.empty((0, 3)), temperature_c=self.temperature_c).speed_of_sound

    def changed(self, **fields: Any) -> "Scene":
        """A validated copy with other values for these keys."""
        return load_scene(self.model_dump() | fields)

    def with_source(self, index: int, **fields: Any) -> "Scene":
        """A validated copy in which one source has changed."""
        if index >= len(self.sources):
            raise InputError(f"The scene has no source {index + 1}: add one under [[sources]].")
        sources = [source.model_dump() for source in self.sources]
        sources[index] |= fields
        return self.changed(sources=sources)

    def with_microphone_count(self, count: int | None) -> "Scene":
        """This scene if it has that many microphones (or for `None`), else with them drawn."""
        if count is None or count == len(self.true_microphones()):
            return self
        sources = [
            source.model_dump() | {"hidden_from": [n for n in source.hidden_from if n <= count]}
            for source in self.sources
        ]
        moves = [move.model_dump() for move in self.microphones.moves if move.microphone <= count]
        drawn = self.microphones.model_dump() | {"count": count, "places": None, "moves": moves}
        return self.changed(microphones=drawn, sources=sources)

    def random(self, purpose: str) -> np.random.Generator:
        """A generator for each purpose, so that changing one part of a scene keeps the others."""
        return generator(self.seed, purpose)

    def moves_until(self, time_s: float) -> list[Move]:
        """The microphones' moves up to this time, in order."""
        made = (move for move in self.microphones.moves if move.at_s <= time_s)
        return sorted(made, key=lambda move: move.at_s)

    def true_microphones(self, time_s: float = -math.inf) -> Floats:
        """Where the sound is picked up, `(channels, 3)`: at this time, or before any move."""
        positions = self._first_microphones()
        for move in self.moves_until(time_s):
            positions[move.microphone - 1] = move.to
        return positions

    def _first_microphones(self) -> Floats:
        if self.microphones.count is None:
            return np.array(self.microphones.places, dtype=float)
        if self.outdoors:
            return self.outdoors.drawn_microphones(self.microphones.count, self.random("recorders"))
        return drawn_microphones(self.room, self.microphones.count, self.seed).copy()

    def layout(self) -> Layout:
        """What the estimator is told: the microphones at their stated positions."""
        true = self.true_microphones()
        error = self.random("stated places").normal(0, self.microphones.error_m, true.shape)
        names = tuple(f"mic{number}" for number in range(1, len(true) + 1))
        if self.outdoors:
            return Layout(
                names=names,
                microphones=true + error,
                height=self.height,
                temperature_c=self.temperature_c,
                position_error_m=max(self.microphones.error_m, POSITION_ERROR_M),
                outdoors=True,
                zones=self.zones,
                wind_m_s=self.outdoors.wind_m_s if self.outdoors.wind_is_known else None,
            ).sufficient()
        return Layout(
            names=names,
            microphones=self._kept_inside(true, true + error),
            room=self.room,
            zones=self.zones,
            height=self.height,
            temperature_c=self.temperature_c,
        ).sufficient()

    def _kept_inside(self, true: Floats, stated: Floats) -> Floats:
        """An error of measurement puts no microphone through a wall."""
        if not isinstance(self.room, Building):
            return self.floor_plan.region.nearest(stated)
        numbers = self.room.numbers_at(true)
        for number, name in enumerate(self.room):
            if (own := (numbers == number) & (stated != true).any(axis=1)).any():
                stated[own] = self.room.inside(name).nearest(stated[own])
        return stated

    def truth_at(self, time_s: float) -> tuple[SourceTruth, ...]:
        """Each source's position in metres at this time, and whether it sounds."""
        return tuple(source.truth_at(time_s) for source in self.sources)


SceneLike = Scene | Mapping[str, Any] | Path | str | None


def load_scene(scene: SceneLike = None) -> Scene:
    """A scene from a TOML file, a dict of its keys or a built-in name; `None` is the demo's.

    >>> load_scene("office").layout().names[:2]
    ('mic1', 'mic2')
    """
    if isinstance(scene, Scene):
        return scene
    if isinstance(scene, Mapping):
        try:
            return Scene.model_validate(dict(scene))
        except ValidationError as error:
            raise InputError(f"The scene is not valid: {explain(error)}") from error
    name = "demo" if scene is None else str(scene)
    path = BUILT_IN_SCENES.get(name, Path(name))
    if not path.suffix and not path.exists():
        raise InputError(
            f"There is no scene {name!r}: give a TOML file or one of {', '.join(BUILT_IN_SCENES)}."
        )
    written = read_toml(path, Scene)
    if not written.model_fields_set:
        raise InputError(f"{path} is empty: give it a `room` and `[[sources]]`.")
    return _with_sounds_beside(written, path.absolute().parent)


def _rt60_range_s(room: Room, speed_of_sound: float) -> tuple[float, float]:
    longest_s = MOST_CROSSINGS * sides_m(room).min() / speed_of_sound
    return sabine_rt60_s(room, 1.0, speed_of_sound), float(longest_s)


def sabine_rt60_s(room: Sides | Room, absorption: float, speed_of_sound: float) -> float:
    """Sabine's formula, T = 24 ln 10 · V / (c·α·S)."""
    inside = Room.of(room).region
    surface_per_volume = 2 / inside.top_m + inside.floor.length / inside.floor.area
    return 24 * math.log(10) / (speed_of_sound * absorption * surface_per_volume)


def _with_sounds_beside(scene: Scene, folder: Path) -> Scene:
    for index, source in enumerate(scene.sources):
        if source.sound not in BUILT_IN_SOUNDS:
            if "\0" in source.sound:
                raise InputError(f"The sound {source.sound!r} is no file name: correct it.")
            path = folder / os.path.expanduser(source.sound)  # noqa: PTH111, as Path's raises
            scene = scene.with_source(index, sound=str(path))
    return scene
