"""The SQLite table of events: what goes in, what is asked of it, and how it is cut back."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import datetime
from typing import NamedTuple, Protocol

from pydantic_core import to_json

from fusion_center.localization.confidence import LIKELY
from sonomesh.outputs.records import Record

APPLICATION_ID = int.from_bytes(b"snms")
VERSION = 1
MOST_BYTES = 300 * 10**6  # a week of an event every 2 s, from eight microphones
DELETED_AT_ONCE = 200  # events: the journal holds a copy of them, and readers wait meanwhile
MOST_CELLS = 2000

SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    time_s REAL NOT NULL,
    uptime_s REAL NOT NULL,
    duration_s REAL NOT NULL,
    x REAL,
    y REAL,
    record TEXT NOT NULL
);
CREATE INDEX events_by_time ON events (time_s, id, x, y, duration_s);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Period(NamedTuple):
    """From `since_s` up to but not including `until_s`, on the scale of `time_of`."""

    since_s: float
    until_s: float


class Row(NamedTuple):
    time_s: float
    id: int
    record: str  # as JSON


class Cell(NamedTuple):
    """The events of one square of the floor, and their mean position in metres."""

    column: int
    row: int
    x: float
    y: float
    events: int
    duration_s: float


def time_of(event: Record) -> float:
    """When it began: in Unix time, or for a recording with no date in seconds from its start.

    It is in whole milliseconds, which the 15 digits of SQLite's JSON give back exactly.
    """
    if "time" in event:
        return datetime.fromisoformat(event["time"]).timestamp()
    return round(float(event["start_s"]), 3)


class EventTable:
    """The events in one database. Only one thread may use it at a time.

    An answer of many rows is gathered by SQLite into one, since Python would take its global lock
    back from the solver for each.
    """

    def __init__(self, database: str, wait_s: float = 0.0) -> None:
        """`database` is a URI. `wait_s` is how long to wait for another connection's lock."""
        self._sql = sqlite3.connect(
            database, wait_s, isolation_level=None, check_same_thread=False, uri=True
        )
        self._sql.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")

    @classmethod
    def in_memory(cls) -> "EventTable":
        table = cls(":memory:")
        table.create()
        return table

    def close(self) -> None:
        self._sql.close()

    def identity(self) -> tuple[int, int] | None:
        """The application's id and its version, or None if the database is blank."""
        application, version, tables = self._sql.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        return (application, version) if application or version or tables else None

    def create(self) -> None:
        self._sql.executescript(SCHEMA)

    def add(self, events: Iterable[Record], uptime_s: float = 0.0) -> None:
        """All of them or none. An event that is probably elsewhere is left off the map."""
        rows = (
            (
                time_of(event),
                uptime_s,
                event["end_s"] - event["start_s"],
                *((event["x"], event["y"]) if event["confidence"] >= LIKELY else (None, None)),
                to_json(event, inf_nan_mode="null").decode(),
            )
            for event in events
        )
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            self._sql.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)

    def trim(self, most_bytes: int) -> None:
        """Delete the events that came first, until the rest fit."""
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        while self._one(size) > most_bytes and self._delete("ORDER BY id"):
            pass

    def expire(self, before_s: float, before_uptime_s: float) -> bool:
        """Delete some events that are too old by either clock, and tell whether there were any."""
        first_kept = "SELECT id FROM events WHERE uptime_s >= ? ORDER BY id LIMIT 1"
        return self._delete("WHERE time_s < ?", before_s) or self._delete(
            f"WHERE id < coalesce(({first_kept}), 9e18)", before_uptime_s
        )

    def hide(self, before_s: float) -> None:
        """From now on, this connection reads as if the earlier events were gone."""
        # The plus keeps SQLite from searching its index by this bound in place of a query's own.
        kept = f"SELECT * FROM main.events WHERE +time_s >= {before_s:f}"
        self._sql.execute(f"CREATE TEMP VIEW events AS {kept}")

    def last_uptime_s(self) -> float:
        return self._one("SELECT (SELECT uptime_s FROM events ORDER BY id DESC LIMIT 1)") or 0.0

    def extent(self) -> Record:
        """The times of the first and the last event, and the id of the one that came last."""
        values = self._sql.execute(
            "SELECT (SELECT min(time_s) FROM events), (SELECT max(time_s) FROM events), "
            "(SELECT max(id) FROM events)"
        ).fetchone()
        return dict(zip(("first_s", "last_s", "last_id"), values, strict=True))

    def newest(self, period: Period, limit: int, after: Row | None = None) -> list[Row]:
        """Newest first. To go on, give the last row as `after`."""
        rows = self._gathered(
            "time_s, id, record",
            "SELECT * FROM events WHERE time_s >= ? AND (time_s, id) < (?, ?) "
            "AND json_valid(record) "  # SQLite does not notice damage within a value
            "ORDER BY time_s DESC, id DESC LIMIT ?",
            period.since_s,
            *(after[:2] if after else (period.until_s, 0)),
            limit,
        )
        return sorted(map(Row._make, rows), reverse=True)

    def counts(self, period: Period, bins: int) -> list[int]:
        """The number of events in each of so many equal parts of the period."""
        width_s = (period.until_s - period.since_s) / bins
        edges_s = [*(period.since_s + n * width_s for n in range(bins)), period.until_s]
        count = "(SELECT count(*) FROM events WHERE time_s >= ?{} AND time_s < ?{})"
        columns = ", ".join(count.format(n + 1, n + 2) for n in range(bins))
        return list(self._sql.execute(f"SELECT {columns}", edges_s).fetchone())

    def cells(self, period: Period, side_m: float) -> list[Cell]:
        """The squares of the floor from which sound came for longest."""
        rows = self._gathered(
            "i, j, x, y, events, total_s",
            "SELECT CAST(round(x / ?1) AS INT) AS i, CAST(round(y / ?1) AS INT) AS j, "
            "avg(x) AS x, avg(y) AS y, count(*) AS events, sum(duration_s) AS total_s "
            "FROM events WHERE time_s >= ?2 AND time_s < ?3 AND x NOT NULL "
            "GROUP BY i, j ORDER BY total_s DESC LIMIT ?4",
            side_m,
            *period,
            MOST_CELLS,
        )
        return list(map(Cell._make, rows))

    def _gathered(self, columns: str, query: str, *values: float) -> list[list[object]]:
        gathering = f"SELECT json_group_array(json_array({columns})) FROM ({query})"
        rows: list[list[object]] = json.loads(self._sql.execute(gathering, values).fetchone()[0])
        return rows

    def _one(self, query: str) -> float:
        value: float = self._sql.execute(query).fetchone()[0]
        return value

    def _delete(self, clause: str, *values: float) -> bool:
        chosen = f"SELECT id FROM events {clause} LIMIT {DELETED_AT_ONCE}"
        return self._sql.execute(f"DELETE FROM events WHERE id IN ({chosen})", values).rowcount > 0


class History(Protocol):
    """A live site's store, or the results of a recording."""

    def reading(self) -> AbstractContextManager[EventTable]: ...

    def describe(self) -> Record: ...
