"""Reads the table of microphones, `id,x,y,z`, as spreadsheets save it and people type it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np

from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.layout import Layout, MicrophoneError

MAX_TABLE_BYTES = 2_000_000  # far above 128 rows; a recording given by mistake is not parsed
SEPARATORS = ",;\t| "
ID_HEADINGS = ("id", "name", "label", "mic", "microphone", "node", "channel", "")  # best first
SUMMARY_IDS = {"total", "sum", "mean", "average"}  # rows that a spreadsheet works out
AXIS_WORDS = {"pos", "position", "coord", "coordinate", "mic", "axis", "height", "in"}
UNITS_M = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("cm", "centimetres", "centimeters"), 0.01),
    **dict.fromkeys(("mm", "millimetres", "millimeters"), 0.001),
    **dict.fromkeys(("ft", "feet"), 0.3048),
    **dict.fromkeys(("inch", "inches", "in"), 0.0254),
}
LENGTH = re.compile(r"(?P<number>[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?) ?(?P<unit>[a-z]*)")
ROW_END = re.compile(r"\d[ ,;|]+-?[\d.]+$")  # two numbers: a row with the wrong separator
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class _Axis:
    name: str
    column: int
    unit: str


def read_layout(
    path: str | Path,
    room: tuple[float, float, float] | None = None,
    height: float | None = None,
    temperature_c: float = 20.0,
) -> Layout:
    """The table's microphones in a room; a fault in their positions names the table."""
    with _naming(path):
        return Layout(*read_microphones(path), room, height, temperature_c).sufficient()


def read_rough_positions(path: str | Path) -> dict[str, Floats]:
    """By id. There may be few, and a guess may lie just beyond a wall."""
    with _naming(path):
        layout = Layout(*read_microphones(path))
    return dict(zip(layout.names, layout.microphones, strict=True))


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except MicrophoneError as error:
        raise InputError(f"{path}: {error}") from error


def read_microphones(path: str | Path) -> tuple[tuple[str, ...], Floats]:
    """Read a CSV table of `id,x,y,z`, in any form that docs/recordings.md lists.

    Returns the ids, and the positions `(microphones, 3)` in metres, in the order of the channels.
    A table that cannot be read raises `InputError`, which names the line.
    """
    (line, header), rows = _find_table(path)
    rows = [row for row in rows if not _is_note(row[1], header)]
    if rows and _holds_units(rows[0][1]):
        units = rows.pop(0)[1]
        header = [f"{heading} {_cell(units, i)}".strip() for i, heading in enumerate(header)]
    axes = _axes(header)
    if len(axes) > 3:
        raise InputError(f"{path}, line {line}: x, y or z heads two columns; keep one of each.")
    id_column = _id_column(header, axes)
    if id_column is None and sum(map(bool, header)) > 3:
        raise InputError(f"{path}, line {line}: no column is headed id; head the names with id.")

    names: list[str] = []
    positions = []
    for line, cells in _in_channel_order(header, rows):
        where = f"{path}, line {line}"
        if any(map(LENGTH.fullmatch, cells[len(header) :])):
            raise InputError(
                f"{where} has more values than the header has columns: "
                "write decimals with a point, or separate the columns with semicolons."
            )
        name = f"mic{len(names) + 1}" if id_column is None else _cell(cells, id_column)
        if not name:
            raise InputError(f"{where} has no id: give that microphone a name.")
        names.append(name)
        positions.append([_metres(_cell(cells, axis.column), axis, where) for axis in axes])
    if not names:
        raise InputError(f"{path} has a header but no microphones: add a row for each.")
    return tuple(names), np.array(positions)


def _find_table(path: str | Path) -> tuple[Row, list[Row]]:
    """The header and the rows under it. The separator is the one that reveals x, y and z."""
    text = _read_text(path)
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        try:
            for line, cells in rows:
                if {axis.name for axis in _axes(cells)} == set("xyz"):
                    return (line, cells), list(rows)
        except csv.Error as error:
            raise InputError(f"{path} is not a table ({error}): save it as CSV.") from error
    raise InputError(f"{path} has no header with x, y and z: make its first line id,x,y,z.")


def _read_text(path: str | Path) -> str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    if len(data) > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over {MAX_TABLE_BYTES:,} bytes: give a CSV file of id,x,y,z.")
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{path} is not a text table: save it as CSV UTF-8.")
    if not str(text).strip():
        raise InputError(f"{path} is empty: write id,x,y,z and then a row for each microphone.")
    return unicodedata.normalize("NFKC", str(text))


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that hold something, without the spaces around cells or empty cells at the end."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [" ".join(cell.split()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", heading.casefold())


def _axes(header: list[str]) -> list[_Axis]:
    """The columns with headings like `x`, `Y (cm)` or `pos_z`, sorted by axis."""
    axes = []
    for column, heading in enumerate(header):
        words = _words(heading)
        rest = [word for word in words if word not in UNITS_M and word not in AXIS_WORDS]
        if rest in (["x"], ["y"], ["z"]):
            units = [word for word in words if word in UNITS_M]  # the last, for "x in cm"
            axes.append(_Axis(rest[0], column, units[-1] if units else "m"))
    return sorted(axes, key=lambda axis: axis.name)


def _id_column(header: list[str], axes: list[_Axis]) -> int | None:
    others = sorted(set(range(len(header))) - {axis.column for axis in axes})
    for wanted in ID_HEADINGS:
        for column in others:
            if wanted in (_words(header[column]) or [""]):
                return column
    return None


def _is_note(cells: list[str], header: list[str]) -> bool:
    """A comment, a rule, a total or the header again. A bare name is a row left unfinished."""
    first = next(filter(None, cells))
    if cells == header or first.casefold().rstrip(":") in SUMMARY_IDS or not _words("".join(cells)):
        return True
    if first.startswith("#"):
        return not first[1:].isdecimal()  # "#3" is a name
    return len(cells) == 1 and len(first.split()) > 2 and not ROW_END.search(first)


def _holds_units(cells: list[str]) -> bool:
    return sum(" ".join(_words(cell)) in UNITS_M for cell in cells) >= 3


def _in_channel_order(header: list[str], rows: list[Row]) -> list[Row]:
    """A column of channel numbers outranks the order of the rows, which sorting may have lost."""
    for column, heading in enumerate(header):
        if _words(heading) == ["channel"] and all(_cell(c, column).isdecimal() for _, c in rows):
            return sorted(rows, key=lambda row: float(row[1][column]))
    return rows


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _metres(cell: str, axis: _Axis, where: str) -> float:
    length = LENGTH.fullmatch(cell.casefold().replace("\N{MINUS SIGN}", "-"))
    if not length or (unit := length["unit"] or axis.unit) not in UNITS_M:
        found = repr(cell) if cell else "empty"
        raise InputError(f"{where}: {axis.name} is {found}; write a number of metres, such as 1.5.")
    # In any larger unit, a thousand would lie outside the room or nearly so.
    if UNITS_M[unit] == UNITS_M["mm"] and MAYBE_THOUSANDS.fullmatch(length["number"]):
        raise InputError(
            f"{where}: {axis.name} is {cell!r} in millimetres, which may be decimals or "
            "thousands; write it without a separator."
        )
    return float(length["number"].replace(",", ".")) * UNITS_M[unit]
