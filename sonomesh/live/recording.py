"""The file of `fusion --record`: a header, then the fusion center's events as they came.

docs/outputs.md specifies it.
"""

import logging
import os
import secrets
from collections.abc import Iterator
from itertools import chain, groupby
from operator import not_
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple, Self

import msgpack
import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter

from fusion_center.center import FusionCenter
from fusion_center.journal import Calibrating, Changed, Event, Received, Solved, Surveying
from fusion_center.stages import Method
from fusion_center.sync.storage import Calibration
from protocol.building import Building, RoomSetting
from protocol.errors import InputError
from protocol.layout import POSITION_ERROR_M, Layout
from protocol.messages.sockets import MAX_DOWNLINK_BYTES
from protocol.simulation import Point, Truth
from protocol.zones import ZonesSetting
from sonomesh.files.rolling import RollingFile, parts_of
from sonomesh.presets import PresetFile

log = logging.getLogger(__name__)

MAGIC = b"sonomesh recording\n"
VERSION = 4
# A file gets the lowest version that holds its site, so that an older sonomesh may read it.
ONE_ROOM_VERSION, BUILDING_VERSION = 2, 3
NEWER_SETTINGS = {"band_hz", "emphasis"}  # of an encoding: they need the last version

# Far beyond any run, and yet their sum is a date. A value outside them is damage.
Time = Annotated[float, Field(ge=0, le=1e9)]
UnixTime = Annotated[float, Field(ge=-1e9, le=1e10)]
Block = Annotated[int, Field(ge=-(2**32), le=2**32)]


class WallClock(NamedTuple):
    """From here on, the timeline's 0 is this Unix time."""

    origin_s: float


class TruthSeen(NamedTuple):
    time_s: float
    truth: Truth


Entry = Event | WallClock | TruthSeen


class Setup(BaseModel):
    """A site without its keys and its address."""

    names: list[str]
    microphones: list[Point]
    unplaced: list[str]
    room: RoomSetting | None
    height: float | None
    temperature_c: float
    position_error_m: float = POSITION_ERROR_M  # version 1 lacks it
    outdoors: bool = Field(False, exclude_if=not_)
    wind_m_s: tuple[float, float] | None = Field(None, exclude_if=not_)
    speed_m_s: float | None = Field(None, exclude_if=not_)
    zones: ZonesSetting = Field({}, exclude_if=not_)
    preset: PresetFile

    @property
    def version(self) -> int:
        if self.outdoors or self.speed_m_s or self.preset.encoding.keys() & NEWER_SETTINGS:
            return VERSION
        return BUILDING_VERSION if isinstance(self.room, Building) else ONE_ROOM_VERSION

    @classmethod
    def of(cls, layout: Layout, method: Method) -> Self:
        lists = {"microphones": layout.microphones.tolist(), "unplaced": sorted(layout.unplaced)}
        plain = {key: getattr(layout, key) for key in cls.model_fields.keys() - {"preset"}}
        return cls.model_validate({**plain, **lists, "preset": PresetFile.of(method)})

    def change(self, path: Path) -> Changed:
        layout = Layout(
            names=tuple(self.names),
            microphones=np.array(self.microphones),
            room=self.room,
            height=self.height,
            temperature_c=self.temperature_c,
            unplaced=frozenset(self.unplaced),
            position_error_m=self.position_error_m,
            outdoors=self.outdoors,
            wind_m_s=self.wind_m_s,
            speed_m_s=self.speed_m_s,
            zones=self.zones,
        )
        return Changed(layout, self.preset.preset(path))


class Header(BaseModel):
    version: int = ONE_ROOM_VERSION
    setup: Setup
    calibration: Calibration | None
    epoch: NonNegativeInt = 0
    run: str | None = None  # shared by parts that follow each other with nothing lost
    part: NonNegativeInt = 0


# By its name in the file: an entry's class, and the types of its fields.
_KINDS: dict[str, tuple[Any, TypeAdapter[Any]]] = {
    "packet": (Received, TypeAdapter(tuple[Time, NonNegativeInt, bytes])),
    "solve": (Solved, TypeAdapter(tuple[Time, Block | None, NonNegativeInt])),
    "truth": (TruthSeen, TypeAdapter(tuple[Time, Truth])),
    "calibrate": (Calibrating, TypeAdapter(tuple[Point | None])),
    "survey": (Surveying, TypeAdapter(tuple[bool])),
    "wall": (WallClock, TypeAdapter(tuple[UnixTime])),
    "change": (Changed, TypeAdapter(tuple[Setup])),
}
_NAMES = {kind: name for name, (kind, _) in _KINDS.items()}


class Recorder:
    """Make it before the center's first event. Each part has all that it needs to replay alone."""

    def __init__(self, path: Path, center: FusionCenter, most_bytes: int) -> None:
        self._center, self._run, self._part = center, "", 0
        self._has_begun = False
        self._wall = b""
        self._file = RollingFile(path, most_bytes, MAGIC, self._header)

    def write(self, entry: Entry) -> None:
        fields = [Setup.of(*entry)] if isinstance(entry, Changed) else entry
        packed = _packed([_NAMES[type(entry)], *fields])
        self._has_begun = True
        self._file.write(packed)
        if isinstance(entry, WallClock):
            self._wall = packed

    def close(self) -> None:
        self._file.close()

    def _header(self, is_unbroken: bool) -> bytes:
        center = self._center
        self._run, self._part = (
            (self._run, self._part + 1) if is_unbroken else (secrets.token_hex(8), 0)
        )
        setup = Setup.of(center.layout, center.method)
        header = Header(
            version=setup.version,
            setup=setup,
            calibration=center.synchronizer.stored() if self._has_begun else center.calibration,
            epoch=center.epoch,
            run=self._run,
            part=self._part,
        )
        return _packed(header) + self._wall


def _packed(value: object) -> bytes:
    return msgpack.packb(value, default=lambda model: model.model_dump())


def read_runs(path: Path) -> Iterator[tuple[Header, Iterator[Entry]]]:
    """Each unbroken run in the file and its earlier parts, the oldest first. Take them in turn."""

    def run_of(numbered: tuple[int, tuple[Header, Iterator[Entry]]]) -> tuple[object, int]:
        index, (header, _) = numbered
        return header.run or index, header.part - index  # a missing part changes the difference

    for _, group in groupby(enumerate(_read_parts(path)), run_of):
        parts = (part for _, part in group)
        header, entries = next(parts)
        yield header, chain(entries, chain.from_iterable(more for _, more in parts))


def _read_parts(path: Path) -> Iterator[tuple[Header, Iterator[Entry]]]:
    """One that cannot be read is left out, unless it is the last and no other could be."""
    any_read = False
    for part in [*parts_of(path), path]:
        try:
            with _opened(part) as file:
                yield read_recording(file, part)
            any_read = True
        except InputError as error:
            if part == path and not any_read:
                raise
            log.warning("%s That part is left out.", error)


def _opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from None


def read_recording(file: BinaryIO, path: Path) -> tuple[Header, Iterator[Entry]]:
    """The header, and the entries up to the last whole one. They are read as they are taken."""
    if file.read(len(MAGIC)) != MAGIC:
        raise InputError(f"{path} is no recording: give a file from `sonomesh fusion --record`.")
    unpacker = msgpack.Unpacker(file, max_buffer_size=MAX_DOWNLINK_BYTES)
    try:
        fields = unpacker.unpack()
        if fields["version"] > VERSION:
            raise InputError(
                f"{path} is version {fields['version']}, but this sonomesh reads up to {VERSION}: "
                "upgrade sonomesh."
            )
        return Header.model_validate(fields), _entries(unpacker, file, path)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, msgpack.UnpackException):
        raise InputError(f"{path} is cut off or damaged in its header: it holds nothing.") from None


def _entries(unpacker: msgpack.Unpacker, file: BinaryIO, path: Path) -> Iterator[Entry]:
    whole = unpacker.tell()
    try:
        for name, *values in unpacker:
            kind, types = _KINDS[name]
            fields = types.validate_python(values)
            entry = fields[0].change(path) if kind is Changed else kind(*fields)
            whole = unpacker.tell()
            yield entry
    except (ValueError, TypeError, KeyError, msgpack.UnpackException):
        pass  # the bytes that are left over tell of it
    if left := file.seek(0, os.SEEK_END) - len(MAGIC) - whole:
        log.warning("%s is cut off or damaged: its last %d bytes are left out.", path, left)
