"""Reads the table of microphones, `id,x,y,z`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from protocol.arrays import Floats
from protocol.building import Rooms
from protocol.errors import InputError
from protocol.layout import POSITION_ERROR_M, Layout, MicrophoneError, coordinate_error_m
from sonomesh.files.table import Column, Row, Table, read_table, words

ID_HEADINGS = (  # best first
    *("id", "name", "label", "mic", "microphone", "node"),
    *("station", "recorder", "aru", "sensor", "device", "channel", "", "site", "point"),
)
CHANNEL_NUMBER = re.compile(r"(\d{1,18})(?:[.,]0+)?")  # a spreadsheet may add decimals
SURVEY_ERROR = "error_m"  # the heading under which `survey` writes each microphone's error


def read_layout(
    path: str | Path,
    room: Rooms | None = None,
    height: float | None = None,
    temperature_c: float = 20.0,
    position_error_m: float | None = None,
) -> Layout:
    """The table's microphones in a room; a fault in their positions names the table.

    With no `position_error_m`, that of a survey's table counts, or else the default.
    """
    table = _read(path)
    if position_error_m is None:
        position_error_m = surveyed_error_m(table)
    with naming(path):
        return Layout(
            *_microphones(table), room, height, temperature_c, position_error_m=position_error_m
        ).sufficient()


def read_rough_positions(path: str | Path) -> dict[str, Floats]:
    """By id. There may be few, and a guess may lie just beyond a wall."""
    with naming(path):
        layout = Layout(*read_microphones(path))
    return dict(zip(layout.names, layout.microphones, strict=True))


@contextmanager
def naming(path: str | Path) -> Iterator[None]:
    """Puts the table's name before a fault in its positions."""
    try:
        yield
    except MicrophoneError as error:
        raise InputError(f"{path}: {error}") from error


def read_microphones(path: str | Path) -> tuple[tuple[str, ...], Floats]:
    """Read a CSV table of `id,x,y,z`, in any form that docs/recordings.md lists.

    Returns the ids, and the positions `(microphones, 3)` in metres, in the order of the channels.
    A table that cannot be read raises `InputError`, which names the line.
    """
    return _microphones(_read(path))


def read_channels(path: str | Path) -> dict[str, int | None]:
    """Each id's number in the column `channel`, if there is one; in the order of the channels."""
    return {name: number for name, number, _ in named_rows(_read(path))}


def _read(path: str | Path) -> Table:
    return read_table(path, "id,x,y,z", "microphone")


def surveyed_error_m(table: Table) -> float:
    """A row with no `error_m` was added by hand, so the survey's errors do not speak for all."""
    if SURVEY_ERROR not in table.header.cells:
        return POSITION_ERROR_M
    column = Column(SURVEY_ERROR, table.header.cells.index(SURVEY_ERROR), "m")
    if not all(row.cell(column.number) for row in table.rows):
        return POSITION_ERROR_M
    return coordinate_error_m(np.array([table.metres(row, column) for row in table.rows]))


def _microphones(table: Table) -> tuple[tuple[str, ...], Floats]:
    names, _, rows = zip(*named_rows(table), strict=True)
    return names, np.array([table.position(row) for row in rows])


def named_rows(table: Table) -> list[tuple[str, int | None, Row]]:
    """Each row with its id and any channel number, in the order of the channels."""
    ids = table.column(*ID_HEADINGS)
    if ids is None and sum(map(bool, table.header.cells)) > len(table.axes):
        raise InputError(
            f"{table.where(table.header)}: no column is headed id; head the names with id."
        )
    named = []
    for count, (number, row) in enumerate(_in_channel_order(table), start=1):
        if not (name := row.cell(ids.number) if ids else f"mic{count}"):
            raise InputError(f"{table.where(row)} has no id: give that microphone a name.")
        named.append((name, number, row))
    return named


def _in_channel_order(table: Table) -> list[tuple[int | None, Row]]:
    """A column of channel numbers outranks the order of the rows, which sorting may have lost."""
    for column, heading in enumerate(table.header.cells):
        numbers = [CHANNEL_NUMBER.fullmatch(row.cell(column)) for row in table.rows]
        if words(heading) == ["channel"] and all(numbers):
            rows = [(int(n[1]), row) for n, row in zip(numbers, table.rows, strict=True) if n]
            return [*sorted(rows)]
    return [(None, row) for row in table.rows]
