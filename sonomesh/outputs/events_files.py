"""The CSV and GeoJSON files of `sonomesh events`, which grow as the events come."""

import json
from collections.abc import Sequence
from pathlib import Path

from protocol.layout import Layout
from sonomesh.files.new import NewFile
from sonomesh.files.spreadsheets import csv_line
from sonomesh.outputs.events_record import flat_fields
from sonomesh.outputs.records import Record


class Columns:
    """The detections' `own` columns, and then the events'."""

    def __init__(
        self, layout: Layout, own: Sequence[str], *, is_dated: bool, has_degrees: bool
    ) -> None:
        self._own = own
        self._fields = [
            *["time"] * is_dated,
            *["start_s", "end_s", "x", "y", "z"],
            *["latitude", "longitude"] * has_degrees,
            *["room"] * layout.names_rooms,
            *["confidence", "radius_m"],
            *["bearing_deg", "has_range"] * layout.outdoors,
            *["low_hz", "high_hz", "microphones", "doubt"],
            *[f"{kind}_s_{name}" for kind in ("arrival", "residual") for name in layout.names],
        ]
        self.headings = [*self._fields]
        for heading in reversed(own):
            while heading in self.headings:
                heading = f"detection_{heading}"
            self.headings.insert(0, heading)

    def cells(self, record: Record) -> list[object]:
        own = record.get("detection", {})
        return [*map(own.get, self._own), *map(flat_fields(record).get, self._fields)]


class EventsCsv:
    """A row for each event or detection."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self._file, self._columns = NewFile(path), columns
        self._file.write(csv_line(columns.headings).encode())

    def write(self, record: Record) -> None:
        self._file.write(csv_line(self._columns.cells(record)).encode())

    def close(self) -> None:
        self._file.close()


class EventsGeoJson:
    """RFC 7946: a point for each event. A detection with no position has no geometry."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self._file, self._columns = NewFile(path), columns
        self._file.write(b'{"type": "FeatureCollection", "features": [')
        self._separator = "\n"

    def write(self, record: Record) -> None:
        geometry = None
        if record["type"] == "event":  # with no z, which GeoJSON would count from the ellipsoid
            geometry = {"type": "Point", "coordinates": [record["longitude"], record["latitude"]]}
        properties = dict(zip(self._columns.headings, self._columns.cells(record), strict=True))
        feature = {"type": "Feature", "geometry": geometry, "properties": properties}
        self._file.write((self._separator + json.dumps(feature, allow_nan=False)).encode())
        self._separator = ",\n"

    def close(self) -> None:
        self._file.write(b"\n]}\n")
        self._file.close()
