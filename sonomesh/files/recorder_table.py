"""Reads a table of microphones as the field keeps it: in degrees, UTM or metres, with starts."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.layout import MAX_OUTDOOR_ERROR_M, Layout
from sonomesh.files.coordinates import Angle, Projection, Zone, is_utm, parse_angle, parse_zone
from sonomesh.files.microphone_table import named_rows, naming, surveyed_error_m
from sonomesh.files.starts import Start, stated_start
from sonomesh.files.table import (
    AXIS_WORDS,
    MAYBE_THOUSANDS,
    UNITS_M,
    UNITS_S,
    Column,
    Row,
    Table,
    axis_columns,
    headed,
    parse_table,
    read_text,
)

log = logging.getLogger(__name__)

ITEM, EXAMPLE = "microphone", "id,x,y,z or id,latitude,longitude"
NEEDED = "x and y, easting and northing, or latitude and longitude"
POSITION_WORDS = AXIS_WORDS - {"height"} | {
    *("utm", "gps", "wgs", "84", "wgs84", "nad83", "asl", "masl", "amsl"),
    *("decimal", "dd", "deg", "degree", "degrees"),
}
START_WORDS = {"time", "datetime", "timestamp", "date", "utc", "iso", "recording", "file"}
METRES_PER_DEGREE = 111_000
SITE_DEG = 0.1  # a site in degrees spreads less than this, and no array in metres that far out does


@dataclass(frozen=True, eq=False)
class RecorderTable:
    """All by id, in the order of the channels.

    Attributes:
        path: Of the table.
        positions: `(3,)` in metres. For a table in degrees, x and y count from its first row.
        channels: The numbers in the column `channel`.
        starts: Those in the column `start`.
        projection: Ties x and y to the globe, if the table does.
        is_outdoors: It is in degrees or on a map's grid.
        in_degrees: It gave latitudes and longitudes.
        has_heights: Without them, each z is 0.
        error_m: The standard deviation of a coordinate, as far as the table shows it.
    """

    path: Path
    positions: dict[str, Floats]
    channels: dict[str, int | None]
    starts: dict[str, Start | None]
    projection: Projection | None
    is_outdoors: bool
    in_degrees: bool
    has_heights: bool
    error_m: float

    def layout(
        self,
        names: Sequence[str],
        *,
        outdoors: bool = False,
        position_error_m: float | None = None,
        **settings: Any,
    ) -> Layout:
        """Of these rows, if they suffice. The `settings` are those of `Layout`."""
        outdoors |= self.is_outdoors
        if not (outdoors or self.has_heights):
            raise InputError(f"{self.path} has no column z: add the heights, or give --outdoors.")
        positions = np.array([self.positions[name] for name in names])
        error_m = self.error_m if position_error_m is None else position_error_m
        with naming(self.path):
            return Layout(
                tuple(names), positions, outdoors=outdoors, position_error_m=error_m, **settings
            ).sufficient()


class _Plane(NamedTuple):
    kind: Literal["grid", "degrees", "metres"]
    x: Column
    y: Column


def read_recorders(path: Path, zone: tzinfo = UTC, *, indoors: bool = False) -> RecorderTable:
    """A start that names no time zone is in `zone`. `indoors`, x and y outrank other columns."""
    text = read_text(path, EXAMPLE)
    table = parse_table(path, text, lambda cells: bool(_planes(cells)), NEEDED, EXAMPLE, ITEM)
    header = table.filled(ITEM).header.cells
    plane = _planes(header)[-1 if indoors else 0]
    up = next(iter(axis_columns(header, "z")), None) or _column(
        header, "elevation", "elev", "ele", "altitude", "alt", "height", "depth"
    )
    table = replace(table, axes=[plane.x, plane.y, *filter(None, [up])])
    _check_once(table)
    names, channels, rows = zip(*named_rows(table), strict=True)
    for name, uses in Counter(map(str.casefold, names)).items():
        if uses > 1:
            raise InputError(f"{path}: {uses} microphones are called {name}: give each one row.")
    table, error_m = replace(table, rows=[*rows]), surveyed_error_m(table)
    projection: Projection | None
    if plane.kind == "degrees":
        points, projection, rounding_m = _from_degrees(table, names[0])
        error_m = max(error_m, rounding_m)
    else:
        points, projection = _from_metres(table, plane, indoors=indoors)
    start = headed(header, "start", filler=START_WORDS, units=UNITS_S)
    heights = _heights(table, up, indoors=indoors)
    positions = np.column_stack([points, heights or np.zeros(len(rows))])
    return RecorderTable(
        path,
        dict(zip(names, positions, strict=True)),
        dict(zip(names, channels, strict=True)),
        {n: stated_start(table, row, start, zone) for n, row in zip(names, rows, strict=True)},
        projection,
        plane.kind != "metres" or all(is_utm(*point) for point in points),
        plane.kind == "degrees",
        bool(heights),
        error_m,
    )


def is_outdoor_table(path: Path) -> bool:
    """Whether it reads as one in degrees or on a map's grid."""
    with suppress(InputError):
        return read_recorders(path).is_outdoors
    return False


def _column(header: list[str], *names: str) -> Column | None:
    return headed(header, *names, filler=POSITION_WORDS, units=UNITS_M)


def _planes(header: list[str]) -> list[_Plane]:
    """The pairs of columns that could give the positions, the best for a map first."""
    east, north = _column(header, "easting", "east", "e"), _column(header, "northing", "north", "n")
    longitude = _column(header, "longitude", "lon", "long", "lng", "longitude e", "longitude x")
    latitude = _column(header, "latitude", "lat", "latitude n", "latitude y")
    x, y = _column(header, "x", "x easting"), _column(header, "y", "y northing")
    planes = [_Plane("degrees", longitude, latitude)] if longitude and latitude else []
    if east and north:
        planes.insert(0 if _column(header, "zone") else len(planes), _Plane("grid", east, north))
    return planes + ([_Plane("metres", x, y)] if x and y else [])


def _check_once(table: Table) -> None:
    headings = [heading.casefold() for heading in table.header.cells]
    for axis in table.axes:
        if headings.count(headings[axis.number]) > 1:
            raise InputError(
                f"{table.where(table.header)}: {axis.name} heads two columns; keep one."
            )


def _from_degrees(table: Table, first: str) -> tuple[Floats, Projection, float]:
    """Also the standard deviation in metres that the rounding of the degrees leaves."""

    def angle(row: Row, column: Column, sides: str) -> Angle:
        if found := parse_angle(cell := row.cell(column.number), sides):
            return found
        raise InputError(
            f"{table.where(row)}: {column.name} is {repr(cell) if cell else 'empty'}; write "
            f"degrees, such as 53.54321, from -{(most := 90 if sides == 'ns' else 180)} to {most}."
        )

    east, north, *_ = table.axes
    angles = [(angle(row, east, "ew"), angle(row, north, "ns")) for row in table.rows]
    degrees = [(longitude.degrees, latitude.degrees) for longitude, latitude in angles]
    projection = Projection.around(first, *degrees[0])
    step_m = METRES_PER_DEGREE * min(angle.step_deg for pair in angles for angle in pair)
    points = np.array([projection.to_metres(*pair) for pair in degrees])
    return points, projection, min(step_m / math.sqrt(12), MAX_OUTDOOR_ERROR_M)


def _from_metres(table: Table, plane: _Plane, *, indoors: bool) -> tuple[Floats, Projection | None]:
    """A site that straddles UTM zones is brought into that of its first row."""
    points = np.array([[table.metres(row, axis) for axis in plane[1:]] for row in table.rows])
    if not indoors and np.ptp(points, axis=0).max() < SITE_DEG and 10 < abs(points).max() <= 180:
        raise InputError(
            f"{table.path}: {plane.x.name} and {plane.y.name} look like degrees; "
            "head them longitude and latitude."
        )
    cells = [row.cell(axis.number) for row in table.rows for axis in plane[1:]]
    commas = [cell for cell in cells if "," in cell]
    is_wide = any("," not in c and abs(m) >= 100 for c, m in zip(cells, points.flat, strict=True))
    if commas and is_wide and all(map(MAYBE_THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{table.path}: {commas[0]!r} may have decimals or thousands; "
            "write decimals with a point, and thousands with no mark."
        )
    column = _column(table.header.cells, "zone")
    if not (column and any(row.value(column) for row in table.rows) and is_utm(*points[0])):
        return points, None
    zones: list[Zone] = []
    for row, (_, northing_m) in zip(table.rows, points, strict=True):
        is_as_above = zones and not row.value(column)
        zones.append(zones[-1] if is_as_above else _zone(table, row, column, northing_m))
    projection, *_ = projections = [Projection.utm(zone) for zone in zones]
    for point, own in zip(points, projections, strict=True):
        if own != projection:
            point[:] = projection.to_metres(*own.to_degrees(*point))
    return points, projection


def _zone(table: Table, row: Row, column: Column, northing_m: float) -> Zone:
    cell, side = row.value(column), row.value(_column(table.header.cells, "hemisphere")).casefold()
    side = {"n": "north", "s": "south"}.get(side[:1], side)
    if zone := parse_zone(f"{cell} {side}" if side and cell.isdigit() else cell, northing_m):
        return zone
    raise InputError(
        f"{table.where(row)}: the zone {cell!r} is unclear; write its number from 1 to 60 and "
        "its hemisphere in full, such as 18 north or 18 south."
    )


def _heights(table: Table, up: Column | None, *, indoors: bool) -> list[float]:
    """Empty if the table has none. Outdoors, the mean of the rest will do for a missing one."""
    rows = [row for row in table.rows if row.value(up) or indoors]
    if not (up and rows):
        return []
    sign = -1 if _column([up.name], "depth") else 1
    known = {row.line: sign * table.metres(row, up) for row in rows}
    if missing := [row for row in table.rows if row.line not in known]:
        log.warning("%s has no %s: taking the mean of the rest.", table.where(missing[0]), up.name)
    return [known.get(row.line, fmean(known.values())) for row in table.rows]
