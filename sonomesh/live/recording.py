"""The file of `fusion --record`: a header, then the fusion center's events as they came.

docs/outputs.md specifies it.
"""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import msgpack
import numpy as np
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, TypeAdapter

from fusion_center.center import FusionCenter
from fusion_center.journal import Calibrating, Changed, Event, Received, Solved, Surveying
from fusion_center.stages import Method
from fusion_center.sync.storage import Calibration
from protocol.errors import InputError
from protocol.layout import POSITION_ERROR_M, Layout
from protocol.messages.sockets import MAX_DOWNLINK_BYTES
from protocol.room import RoomSetting
from protocol.simulation import Point, Truth
from sonomesh.files.new import NewFile
from sonomesh.presets import PresetFile

log = logging.getLogger(__name__)

MAGIC = b"sonomesh recording\n"
VERSION = 2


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
    preset: PresetFile

    @classmethod
    def of(cls, layout: Layout, method: Method) -> Self:
        lists = {"microphones": layout.microphones.tolist(), "unplaced": sorted(layout.unplaced)}
        keys = ("names", "room", "height", "temperature_c", "position_error_m")
        plain = {key: getattr(layout, key) for key in keys}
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
        )
        return Changed(layout, self.preset.preset(path))


class Header(BaseModel):
    version: int = VERSION
    setup: Setup
    calibration: Calibration | None


# By its name in the file: an entry's class, and the types of its fields.
_KINDS: dict[str, tuple[Any, TypeAdapter[Any]]] = {
    "packet": (Received, TypeAdapter(tuple[FiniteFloat, NonNegativeInt, bytes])),
    "solve": (Solved, TypeAdapter(tuple[FiniteFloat, int | None, NonNegativeInt])),
    "truth": (TruthSeen, TypeAdapter(tuple[FiniteFloat, Truth])),
    "calibrate": (Calibrating, TypeAdapter(tuple[Point | None])),
    "survey": (Surveying, TypeAdapter(tuple[bool])),
    "wall": (WallClock, TypeAdapter(tuple[FiniteFloat])),
    "change": (Changed, TypeAdapter(tuple[Setup])),
}
_NAMES = {kind: name for name, (kind, _) in _KINDS.items()}


class Recorder:
    """Make it before the center's first event."""

    def __init__(self, path: Path, center: FusionCenter) -> None:
        setup = Setup.of(center.layout, center.method)
        header = Header(setup=setup, calibration=center.calibration)
        self._file = NewFile(path)
        self._file.write(MAGIC + _packed(header))

    def write(self, entry: Entry) -> None:
        fields = [Setup.of(*entry)] if isinstance(entry, Changed) else entry
        self._file.write(_packed([_NAMES[type(entry)], *fields]))

    def close(self) -> None:
        self._file.close()


def _packed(value: object) -> bytes:
    return msgpack.packb(value, default=lambda model: model.model_dump())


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
