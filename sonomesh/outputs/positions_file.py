"""The CSV file of `sonomesh locate --csv`."""

from collections.abc import Iterable
from pathlib import Path

from sonomesh.files.new import NewFile
from sonomesh.files.spreadsheets import csv_line
from sonomesh.outputs.records import Record

COLUMNS = ("id", "x", "y", "z", "confidence", "radius_m", "doubt")
SCORE_COLUMNS = ("truth", "error_m", "hit")


class PositionsFile:
    """A row for each position. The file is made at the first `write`, so bad audio leaves none."""

    def __init__(
        self, path: Path, *, timed: bool, scored: bool, named: bool = False, rooms: bool = False
    ) -> None:
        self._path = path
        self._columns = ("recording",) * named + ("time_s",) * timed
        self._columns += COLUMNS + ("room",) * rooms + SCORE_COLUMNS * scored
        self._file: NewFile | None = None

    def write(self, record: Record) -> None:
        """The sources of an estimate or a summary."""
        rows: list[Iterable[object]] = [
            map((record | source).get, self._columns) for source in record["sources"]
        ]
        if self._file is None:
            self._file = NewFile(self._path)
            rows.insert(0, self._columns)
        self._file.write("".join(map(csv_line, rows)).encode())

    def close(self) -> None:
        if self._file:
            self._file.close()
