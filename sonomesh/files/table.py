"""Reads a table of positions, as spreadsheets save it and people type it."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import charset_normalizer

from protocol.errors import InputError

MAX_TABLE_BYTES = 2_000_000  # some 50,000 rows; a recording given by mistake is not parsed
SEPARATORS = ",;\t| "
SUMMARY_IDS = {"total", "sum", "mean", "average"}  # rows that a spreadsheet works out
AXIS_WORDS = {"pos", "position", "coord", "coordinate", "mic", "axis", "height", "in"}
UNITS_M = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("cm", "centimetres", "centimeters"), 0.01),
    **dict.fromkeys(("mm", "millimetres", "millimeters"), 0.001),
    **dict.fromkeys(("ft", "feet"), 0.3048),
    **dict.fromkeys(("inch", "inches", "in"), 0.0254),
}
UNITS_S = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "milliseconds"), 0.001),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
NO_VALUE = {"", "na", "n/a", "nan", "null", "none", "-"}  # as R, pandas and people leave a cell
CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")  # as a player shows it: 1:02.5
QUANTITY = re.compile(r"(?P<number>[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?) ?(?P<unit>[a-z]*)")
ROW_END = re.compile(r"\d[ ,;|]+-?[\d.]+$")  # two numbers: a row with the wrong separator
NO_COMMENT = re.compile(r"#(\d+|[A-Z/0]+[!?]|N/A)")  # a name, or a failed formula such as #REF!
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        """Empty where the row is short, or the table has no such column."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def value(self, column: "Column | None") -> str:
        """The cell, but empty where it holds a mark for a missing value, such as NA."""
        cell = self.cell(column.number if column else None)
        return "" if cell.casefold() in NO_VALUE else cell


class Column(NamedTuple):
    """A column of quantities. `unit` is its heading's, or empty."""

    name: str
    number: int
    unit: str


@dataclass(frozen=True)
class Table:
    """A header, and the rows under it. `axes` are the columns of x, y and perhaps z."""

    path: str | Path
    header: Row
    axes: list[Column]
    rows: list[Row]

    def where(self, row: Row) -> str:
        """The start of a message about a row."""
        return f"{self.path}, line {row.line}"

    def filled(self, item: str) -> Self:
        """This table, or an `InputError` if it has no row."""
        if not self.rows:
            raise InputError(f"{self.path} has a header but no {item}s: add a row for each.")
        return self

    def position(self, row: Row) -> list[float]:
        """In metres."""
        return [self.metres(row, axis) for axis in self.axes]

    def metres(self, row: Row, column: Column) -> float:
        cell, where = row.cell(column.number), f"{self.where(row)}: {column.name}"
        length = QUANTITY.fullmatch(cell.casefold().replace("\N{MINUS SIGN}", "-"))
        if not length or (unit := length["unit"] or column.unit or "m") not in UNITS_M:
            found = repr(cell) if cell else "empty"
            raise InputError(f"{where} is {found}; write a number of metres, such as 1.5.")
        # In any larger unit, a thousand would lie outside the room or nearly so.
        if UNITS_M[unit] == UNITS_M["mm"] and MAYBE_THOUSANDS.fullmatch(length["number"]):
            raise InputError(
                f"{where} is {cell!r} in millimetres, which may be decimals or "
                "thousands; write it without a separator."
            )
        return float(length["number"].replace(",", ".")) * UNITS_M[unit]

    def seconds(self, row: Row, column: Column) -> float:
        cell = row.cell(column.number)
        if clock := CLOCK.fullmatch(cell):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
        if (time := QUANTITY.fullmatch(cell.casefold().replace("\N{MINUS SIGN}", "-"))) and (
            unit_s := UNITS_S.get(time["unit"] or column.unit or "s")
        ):
            is_ambiguous = unit_s < 1 and MAYBE_THOUSANDS.fullmatch(time["number"])
            if math.isfinite(value := float(time["number"].replace(",", "."))) and not is_ambiguous:
                return value * unit_s
        raise InputError(
            f"{self.where(row)}: {column.name} is {repr(cell) if cell else 'empty'}; "
            "write seconds from the recording's start, such as 2.5."
        )

    def column(
        self, *names: str, units: Container[str] = UNITS_M, besides: Iterable[Column | None] = ()
    ) -> Column | None:
        """The column with one of these words in its heading, best first. It is no axis."""
        taken = {column.number for column in (*self.axes, *besides) if column}
        for name in names:
            for number, heading in enumerate(self.header.cells):
                if number not in taken and name in (words(heading) or [""]):
                    return Column(name, number, _unit(heading, units))
        return None


def read_table(path: str | Path, example: str, item: str, axes: str = "xyz") -> Table:
    """The table whose header names these `axes`, without its notes.

    Messages suggest the header `example`, and call what a row stands for an `item`.
    """

    def is_header(cells: list[str]) -> bool:
        return {axis.name for axis in axis_columns(cells, axes)} == set(axes)

    text = read_text(path, example)
    table = parse_table(path, text, is_header, _listed(axes, "and"), example, item)
    table = replace(table, axes=axis_columns(table.header.cells, axes))
    if len(table.axes) > len(axes):
        raise InputError(
            f"{table.where(table.header)}: {_listed(axes, 'or')} heads two columns; "
            "keep one of each."
        )
    return table.filled(item)


def parse_table(
    path: str | Path,
    text: str,
    is_header: Callable[[list[str]], bool],
    needed: str,
    example: str,
    item: str,
) -> Table:
    """Any table, with no `axes` and perhaps no rows. `needed` says what `is_header` looks for."""
    if not text.strip():
        raise InputError(f"{path} is empty: write {example} and then a row for each {item}.")
    if not (found := _find_header(path, text, is_header)):
        raise InputError(f"{path} has no header with {needed}: make its first line {example}.")
    header, rows = found
    rows = [row for row in rows if not _is_note(row.cells, header.cells)]
    if rows and _holds_units(rows[0].cells):
        units = rows.pop(0)
        cells = [f"{heading} {units.cell(i)}".strip() for i, heading in enumerate(header.cells)]
        header = Row(header.line, cells)
    table = Table(path, header, [], rows)
    for row in rows:
        if any(map(QUANTITY.fullmatch, row.cells[len(header.cells) :])):
            raise InputError(
                f"{table.where(row)} has more values than the header has columns: "
                "write decimals with a point, or separate the columns with semicolons."
            )
    return table


def words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", heading.casefold())


def headed(
    header: list[str], *names: str, filler: Container[str], units: Container[str] = ()
) -> Column | None:
    """The first column whose heading is one of these `names` alone, best first.

    Units and `filler` words do not count, and nor does the order of the words.
    """
    rests = [{w for w in words(cell) if w not in filler and w not in units} for cell in header]
    for name in names:
        if (wanted := set(name.split())) in rests:
            number = rests.index(wanted)
            return Column(header[number], number, _unit(header[number], units))
    return None


def _find_header(
    path: str | Path, text: str, is_header: Callable[[list[str]], bool]
) -> tuple[Row, list[Row]] | None:
    """The header and the rows under it. The separator is the one that reveals the header."""
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        try:
            for row in rows:
                if is_header(row.cells):
                    return row, list(rows)
        except csv.Error as error:
            raise InputError(f"{path} is not a table ({error}): save it as CSV.") from error
    return None


def _listed(axes: str, joint: str) -> str:
    return f"{', '.join(axes[:-1])} {joint} {axes[-1]}"


def read_text(path: str | Path, example: str) -> str:
    """With each character in its plainest form, such as a digit for a full-width one."""
    return unicodedata.normalize("NFKC", read_verbatim(path, example))


def read_verbatim(path: str | Path, example: str, most_bytes: int = MAX_TABLE_BYTES) -> str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    if len(data) > most_bytes:
        raise InputError(f"{path} is over {most_bytes:,} bytes: give a CSV file of {example}.")
    readings = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"])
    # Nearly any bytes are valid Windows-1252, so a valid Unicode reading is the better evidence.
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None:
        raise InputError(f"{path} is not a text table: save it as CSV UTF-8.")
    return str(text)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that hold something, without the spaces around cells or empty cells at the end."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [" ".join(cell.split()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(reader.line_num, cells)


def axis_columns(header: list[str], wanted: str) -> list[Column]:
    """The columns with headings like `x`, `Y (cm)` or `pos_z`, sorted by axis."""
    axes = []
    for number, heading in enumerate(header):
        rest = [word for word in words(heading) if word not in UNITS_M and word not in AXIS_WORDS]
        if len(rest) == 1 and rest[0] in set(wanted):
            axes.append(Column(rest[0], number, _unit(heading, UNITS_M)))
    return sorted(axes)


def _unit(heading: str, units: Container[str]) -> str:
    """The last that is named, for "x in cm"."""
    return next((word for word in reversed(words(heading)) if word in units), "")


def _is_note(cells: list[str], header: list[str]) -> bool:
    """A comment, a rule, a total or the header again. A bare name is a row left unfinished."""
    first = next(filter(None, cells))
    if cells == header or first.casefold().rstrip(":") in SUMMARY_IDS or not words("".join(cells)):
        return True
    if first.startswith("#"):
        return not NO_COMMENT.fullmatch(first)
    return len(cells) == 1 and len(first.split()) > 2 and not ROW_END.search(first)


def _holds_units(cells: list[str]) -> bool:
    units = sum(" ".join(words(cell)) in UNITS_M for cell in cells)
    return units >= 2 and not any(map(QUANTITY.fullmatch, cells))
