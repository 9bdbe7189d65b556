"""Reads a table of detections, as locaR, Raven and BirdNET write it."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from fusion_center.events.detection import Span
from protocol.errors import InputError
from sonomesh.files.deployment import Deployment
from sonomesh.files.matching import name_key, owners
from sonomesh.files.starts import named_start
from sonomesh.files.table import (
    QUANTITY,
    UNITS_S,
    Column,
    Row,
    Table,
    headed,
    parse_table,
    read_verbatim,
)
from sonomesh.files.timeline import Take

log = logging.getLogger(__name__)

MAX_DETECTIONS_BYTES = 20_000_000  # some 200,000 rows, which are all held in memory
EXAMPLE = "start,end"
UNITS_HZ = {"hz": 1.0, "khz": 1000.0}
LOWEST_TOP_HZ = 25.0  # of a band: any lower was meant as kHz, or has a mark between its thousands
RECORDER = re.compile(r"(station|recorder|mic|microphone|aru|sensor|receiver)s?[ _]?(\d*|id)")
LABELS = ("common name", "species", "label", "annotation", "class", "species code")  # best first


@dataclass(frozen=True, eq=False)
class Detection:
    """A row: its `cells` by heading, as they were written, and its `span` on the timeline."""

    cells: dict[str, str]
    span: Span
    label: str


def read_detections(path: Path, deployment: Deployment, ids: Collection[str]) -> list[Detection]:
    """The rows that have times. `ids` are those of the microphones' table, with files or not."""
    text = read_verbatim(path, EXAMPLE, MAX_DETECTIONS_BYTES)
    table = parse_table(
        path, text, lambda cells: all(_times(cells)), "a start and an end", EXAMPLE, "detection"
    )
    return [*_Reader(table, deployment, ids).detections()]


def _times(header: list[str]) -> tuple[Column | None, Column | None]:
    """A duration will do for an end."""
    start = headed(header, "start", "begin", "from", "onset", filler={"time"}, units=UNITS_S)
    end = headed(header, "end", "to", "stop", "offset", filler={"time"}, units=UNITS_S)
    return start, end or _duration(header)


def _duration(header: list[str]) -> Column | None:
    return headed(header, "duration", "delta", filler={"time"}, units=UNITS_S)


class _Reader:
    def __init__(self, table: Table, deployment: Deployment, ids: Collection[str]) -> None:
        header = table.header.cells
        self._table, self._deployment = table, deployment
        self._ids = {name_key(name): name for name in ids}
        self._file = headed(
            header,
            *("begin path", "begin file", "file", "filepath", "filename", "file name", "path"),
            *("in file", "audio file", "sound files", "recording"),
            filler=(),
        )
        self._offset = headed(header, "file offset", filler=(), units=UNITS_S)
        filler = {"f", "freq", "frequency"}
        self._low = headed(header, "low", "min", "fmin", "bottom", filler=filler, units=UNITS_HZ)
        self._high = headed(header, "high", "max", "fmax", "top", filler=filler, units=UNITS_HZ)
        self._label = headed(header, *LABELS, filler=())
        self._recorders = [
            Column(heading, number, "")
            for number, heading in sorted(enumerate(header), key=lambda c: (len(c[1]), c[1]))
            if RECORDER.fullmatch(heading.casefold())
        ]
        self._takes: dict[str, list[Take]] = {}
        for take in deployment.takes:
            self._takes.setdefault(name_key(take.file.path.stem), []).append(take)

    def detections(self) -> Iterator[Detection]:
        table, headings = self._table, _distinct(self._table.header.cells)
        start, end = _times(table.header.cells)
        assert start
        assert end
        is_duration = end == _duration(table.header.cells)
        rows = [row for row in table.rows if row.value(start) or row.value(end)]
        if notes := len(table.rows) - len(rows):
            log.info("%s: passing over %d row(s) with no times.", table.path, notes)
        self._check_sequence(rows)
        usual = self._own_take() if not all(row.value(self._file) for row in rows) else None
        for row in rows:
            start_s = table.seconds(row, start)
            length_s = table.seconds(row, end) - (0 if is_duration else start_s)
            if row.value(self._file):
                take = self._named_take(row)
                zero_s, heard_by = take.start_s, [*take.channels]
                if self._offset and row.value(self._offset):
                    start_s = table.seconds(row, self._offset)
            else:
                zero_s, heard_by = usual or (0.0, [])
            band_hz, channels = self._band(row), self._channels(row, heard_by)
            try:
                Span(start_s, start_s + length_s, band_hz)  # for a message in the row's own times
            except InputError as error:
                raise InputError(f"{table.where(row)}: {error}") from None
            span = Span(zero_s + start_s, zero_s + start_s + length_s, band_hz, channels)
            cells = {heading: row.cell(number) for number, heading in enumerate(headings)}
            yield Detection(cells, span, row.value(self._label))

    def _check_sequence(self, rows: list[Row]) -> None:
        """In a sequence of files, Raven's times run on from one file to the next."""
        is_raven = self._file and self._file.name.casefold().startswith("begin")
        if is_raven and not self._offset and len({row.value(self._file) for row in rows}) > 1:
            raise InputError(
                f"{self._table.path} covers several files, but has no column `File Offset (s)`: "
                "add that measurement in Raven, and save the table again."
            )

    def _own_take(self) -> tuple[float, list[str]] | None:
        """The 0 of the times, and whose they are, if the table is named after a file or a time."""
        path = Path(self._table.path)
        parts = name_key(path.name).split(".")
        for stem in (".".join(parts[:count]) for count in range(len(parts) - 1, 0, -1)):
            if takes := _nearest(self._takes.get(stem, []), path.absolute().parent.parts):
                return takes[0].start_s, [name for take in takes for name in take.channels]
        named = [(take, named_start(take.file.path.name)) for take in self._deployment.takes]
        if not (own := named_start(path.name)) or not any(start for _, start in named):
            return None
        takes = [take for take, start in named if start == own]
        if not takes:
            raise InputError(
                f"{path} is named after a time at which none of the sound files starts: give the "
                "files that it is for, or take the time out of its name."
            )
        [owner] = owners([path], self._deployment.names)
        take = next((take for take in takes if owner in take.channels), None)
        return (take.start_s, [*take.channels]) if take else (takes[0].start_s, [])

    def _named_take(self, row: Row) -> Take:
        """The table may come from another machine, so only the end of its path counts."""
        named = PureWindowsPath(row.value(self._file))  # takes / and \
        found = self._takes.get(name_key(named.stem)) or self._takes.get(name_key(named.name), [])
        takes = _nearest(found, named.parent.parts)
        if len({take.file for take in takes}) == 1:
            return takes[0]
        cause = "the name of several sound files; add its folder"
        cause = cause if takes else "not among the sound files; give it too, or delete its rows"
        raise InputError(f"{self._table.where(row)}: {named.name} is {cause}.")

    def _band(self, row: Row) -> tuple[float, float] | None:
        if not (self._low and self._high and row.value(self._low) and row.value(self._high)):
            return None
        low_hz, high_hz = self._hertz(row, self._low), self._hertz(row, self._high)
        if high_hz < LOWEST_TOP_HZ:
            raise InputError(
                f"{self._table.where(row)}: the band ends at {high_hz:g} Hz; write Hz with no "
                "mark between the thousands, or put kHz in the headings."
            )
        return low_hz, high_hz

    def _hertz(self, row: Row, column: Column) -> float:
        cell = row.value(column)
        found = QUANTITY.fullmatch(cell.casefold())
        unit = (found and found["unit"]) or column.unit or "hz"
        if found and unit in UNITS_HZ:
            return float(found["number"].replace(",", ".")) * UNITS_HZ[unit]
        raise InputError(
            f"{self._table.where(row)}: {column.name} is {cell!r}; write Hz, such as 2000."
        )

    def _channels(self, row: Row, heard_by: list[str]) -> tuple[int, ...] | None:
        """Of the recorders that the row lists and that have files, or else of its file."""
        listed = []
        for cell in filter(None, map(row.value, self._recorders)):
            for part in [cell] if name_key(cell) in self._ids else re.split(r" ?[,;|] ?| ", cell):
                if name_key(part) not in self._ids:
                    raise InputError(
                        f"{self._table.where(row)} names the recorder {part!r}, which is not "
                        "among the microphones: write its id as their table does."
                    )
                listed.append(self._ids[name_key(part)])
        names = self._deployment.names
        if not listed and len(heard_by) == 1:
            listed = heard_by
        return tuple(names.index(name) for name in dict.fromkeys(listed) if name in names) or None


def _nearest(takes: list[Take], folders: tuple[str, ...]) -> list[Take]:
    """Of files with one name, those whose folders are most like these."""
    keys = set(map(name_key, folders))
    shared = [len(keys & set(map(name_key, t.file.path.absolute().parts))) for t in takes]
    return [take for take, count in zip(takes, shared, strict=True) if count == max(shared)]


def _distinct(header: list[str]) -> list[str]:
    """A heading that is empty or repeated gets its column's number."""
    return [
        heading
        if heading and heading not in header[:number]
        else f"{heading or 'column'}_{number + 1}"
        for number, heading in enumerate(header)
    ]
