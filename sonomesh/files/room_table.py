"""Reads a floor plan from a table of its corners, `x,y,ceiling`."""

from pathlib import Path

from protocol.errors import InputError
from protocol.room import SAME_POSITION_M, Room
from sonomesh.files.table import read_table


def read_room(path: str | Path) -> Room:
    """Read a CSV table with a row of `x,y` for each corner, in order round the room.

    The column `ceiling` holds the ceiling's height, in one row or in all. A table that cannot be
    read, or is no floor plan, raises `InputError`.
    """
    table = read_table(path, "x,y,ceiling", "corner", axes="xy")
    column = table.column("ceiling", "height")
    stated = {
        row.line: table.metres(row, column)
        for row in table.rows
        if column and row.cell(column.number)
    }
    if not stated:
        raise InputError(f"{path} gives no ceiling: add a column `ceiling`, with its height.")
    ceiling_m = next(iter(stated.values()))
    for line, height_m in stated.items():
        if abs(height_m - ceiling_m) > SAME_POSITION_M:
            raise InputError(
                f"{path}, line {line}: the ceiling is at {height_m:g} m, and at {ceiling_m:g} m "
                "further up the table; give one height for the whole room."
            )
    outline = [table.position(row) for row in table.rows]
    try:
        return Room(outline, ceiling_m)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
