"""Reads floor plans from a table of their corners, `x,y,ceiling` or `room,x,y,ceiling`."""

from pathlib import Path

from protocol.building import Building, FloorPlan
from protocol.errors import InputError
from protocol.room import SAME_POSITION_M, Room
from sonomesh.files.table import Column, Row, Table, read_table


def read_room(path: str | Path) -> FloorPlan:
    """Read a CSV table with a row of `x,y` for each corner, in order round the room.

    The column `ceiling` holds the ceiling's height, in one row or in all. With a column `room`
    that names each room, in its first row or in all, the result is a `Building`. A table that
    cannot be read, or is no floor plan, raises `InputError`.
    """
    table = read_table(path, "x,y,ceiling", "corner", axes="xy")
    ceiling = table.column("ceiling", "height")
    rooms = _rows_by_room(table, table.column("room", "rooms", besides=[ceiling]))
    stated = {name: _ceiling_m(table, rows, ceiling) for name, rows in rooms.items()}
    heights_m = {height_m for height_m in stated.values() if height_m is not None}
    if not heights_m:
        raise InputError(f"{path} gives no ceiling: add a column `ceiling`, with its height.")
    plans = {}
    for name, rows in rooms.items():
        if (ceiling_m := stated[name]) is None and len(heights_m) > 1:
            raise InputError(f"{table.where(rows[0])}: {name} has no ceiling; give its height.")
        outline = [table.position(row) for row in rows]
        try:
            plans[name] = Room(outline, min(heights_m) if ceiling_m is None else ceiling_m)
        except InputError as error:
            raise InputError(f"{path}{name and ', ' + name}: {error}") from error
    try:
        return plans.get("") or Building(plans)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _rows_by_room(table: Table, column: Column | None) -> dict[str, list[Row]]:
    """A row with no name goes with the row above. If none has a name, all are under ""."""
    rooms: dict[str, list[Row]] = {}
    name, spellings = "", dict[str, str]()
    for row in table.rows:
        name = (row.cell(column.number) if column else "") or name
        rooms.setdefault(spellings.setdefault(name.casefold(), name), []).append(row)
    if "" in rooms and len(rooms) > 1:
        raise InputError(f"{table.where(table.rows[0])} names no room: give the room's name.")
    return rooms


def _ceiling_m(table: Table, rows: list[Row], column: Column | None) -> float | None:
    stated = {r.line: table.metres(r, column) for r in rows if column and r.cell(column.number)}
    ceiling_m = next(iter(stated.values()), None)
    for line, height_m in stated.items():
        if ceiling_m is not None and abs(height_m - ceiling_m) > SAME_POSITION_M:
            raise InputError(
                f"{table.path}, line {line}: the ceiling is at {height_m:g} m, and at "
                f"{ceiling_m:g} m further up the table; give one height for the whole room."
            )
    return ceiling_m
