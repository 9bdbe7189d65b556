"""Reads the table of true positions that `locate --truth` scores against."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from protocol.errors import InputError
from protocol.layout import ROOMLESS_SPREAD_M, Layout
from sonomesh.files.table import UNITS_S, Column, Row, Table, read_table
from sonomesh.offline.scoring import TrueSource

log = logging.getLogger(__name__)

ID_HEADINGS = ("id", "name", "label", "source", "talker", "speaker")  # best first


def read_truth(
    path: Path, audio: Sequence[Path], layout: Layout, *, track: bool
) -> list[TrueSource]:
    """The true sources of the recording in these files, in a form that docs/recordings.md lists."""
    table = read_table(path, "x,y,z", "source")
    start, end = _time_columns(table)
    files = table.column("file", "filename", "recording")
    ids = table.column(*ID_HEADINGS, besides=(files, start, end))
    sources = []
    paths: dict[str, list[Row]] = defaultdict(list)
    for row in _rows_of(audio, table, files):
        if layout.region.distances_m(np.array([table.position(row)]))[0] > ROOMLESS_SPREAD_M:
            raise InputError(
                f"{table.where(row)} is over {ROOMLESS_SPREAD_M:g} m from the search region: "
                "give metres (not centimetres or millimetres), from the microphones' origin."
            )
        name = row.cell(ids.number) if ids else ""
        if start and not end and (track or name):
            paths[name].append(row)
        else:
            sources.append(_still(table, row, name or f"line {row.line}", start, end))
    for name, rows in paths.items():
        assert start
        sources.append(_moving(table, rows, name or "the path", start))
        if not track and np.ptp(sources[-1].positions, axis=0).any():
            raise InputError(f"{path}: {name} moves; add --track, or give each row its own id.")
    return sources


def _time_columns(table: Table) -> tuple[Column | None, Column | None]:
    end = table.column("end", "stop", units=UNITS_S)
    start = table.column("start", "onset", "time", "t", "timestamp", units=UNITS_S, besides=(end,))
    if end and not start:
        raise InputError(f"{table.where(table.header)}: there is an end but no start; add one.")
    return start, end


def _rows_of(audio: Sequence[Path], table: Table, files: Column | None) -> list[Row]:
    """One table may serve many recordings. A row names a file, or the folder of mono files."""
    if files is None:
        return table.rows
    for row in table.rows:
        if not row.cell(files.number):
            raise InputError(f"{table.where(row)} names no file: give the recording's name.")
    named = [PureWindowsPath(row.cell(files.number)) for row in table.rows]  # takes / and \
    ours = {name.casefold() for path in audio for name in (path.name, path.stem)}
    if len(audio) > 1:
        ours.add(audio[0].absolute().parent.name.casefold())
    if rows := [
        row
        for row, file in zip(table.rows, named, strict=True)
        if ours & {file.name.casefold(), file.stem.casefold()}
    ]:
        return rows
    if len(set(named)) > 1:
        raise InputError(
            f"{table.path} has no row for {audio[0].name}, only for others such as "
            f"{named[0].name}: name it in the column `{files.name}`."
        )
    log.warning("%s is for %s; %s is scored against it.", table.path, named[0].name, audio[0].name)
    return table.rows


def _still(
    table: Table, row: Row, name: str, start: Column | None, end: Column | None
) -> TrueSource:
    start_s = table.seconds(row, start) if start else 0.0
    end_s = table.seconds(row, end) if end and row.cell(end.number) else start_s
    if end_s < start_s:
        raise InputError(f"{table.where(row)} ends before it starts: check both times.")
    times_s = np.array([start_s, end_s if start else math.inf])
    return TrueSource(name, times_s, np.array([table.position(row)] * 2))


def _moving(table: Table, rows: list[Row], name: str, time: Column) -> TrueSource:
    visits: dict[float, list[float]] = {}
    for row in rows:
        position = table.position(row)
        if visits.setdefault(table.seconds(row, time), position) != position:
            raise InputError(
                f"{table.where(row)} gives {name} a second position at one time: "
                "tell the sources apart in a column `id`."
            )
    times_s = sorted(visits)
    return TrueSource(name, np.array(times_s), np.array([visits[time_s] for time_s in times_s]))
