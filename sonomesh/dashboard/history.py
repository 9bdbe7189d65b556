"""The routes that tell what happened: the events, as JSON or CSV, and the History tab's figures."""

import asyncio
import json
import math
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Self, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from sonomesh.dashboard.queries import Query
from sonomesh.files.spreadsheets import csv_line
from sonomesh.history.places import places
from sonomesh.history.table import EventTable, History, Period, Row
from sonomesh.outputs.events_record import flat_fields

T = TypeVar("T")

DEFAULT_LIMIT = 1000
READ_AT_ONCE = 500  # events: the writer waits for a read, but never for a slow download
LATEST_S = 1e11  # the year 5138; a later time was given in milliseconds
COLUMNS = (
    *("time", "start_s", "end_s", "x", "y", "z", "latitude", "longitude", "room", "confidence"),
    *("radius_m", "bearing_deg", "has_range", "low_hz", "high_hz", "microphones", "doubt", "label"),
)


def seconds_of(text: str) -> float:
    """Unix time, from itself or from ISO 8601, which is in UTC unless it says otherwise.

    >>> seconds_of("60.5"), seconds_of("1970-01-02"), seconds_of("1970-01-01T02:00:00 01:00")
    (60.5, 86400.0, 3600.0)
    """
    with suppress(ValueError):
        if abs(float(text)) <= LATEST_S:
            return float(text)
    with suppress(ValueError):
        # In a URL, a plus sign that was not escaped arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (?=\d\d(:?\d\d)?$)", r"\1+", text))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise ValueError("give a time like 2026-05-01T06:00:00Z, or Unix time in seconds")


Time = Annotated[float, BeforeValidator(seconds_of)]


class PeriodQuery(Query):
    since: Time = -LATEST_S
    until: Time = LATEST_S

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.since > self.until:
            raise ValueError("since is later than until: swap them")
        return self

    @property
    def period(self) -> Period:
        return Period(self.since, self.until)


class EventsQuery(PeriodQuery):
    limit: NonNegativeInt | None = None


class TimelineQuery(PeriodQuery):
    bins: int = Field(100, ge=1, le=400)


class PlacesQuery(PeriodQuery):
    cell_m: float = Field(0.25, ge=0.01, le=1e5)


def history_routes(history: History) -> list[Route]:
    one_at_a_time = asyncio.Lock()  # so that many readers take one core at most

    async def ask(question: Callable[[EventTable], T]) -> T:
        def answer() -> T:
            with history.reading() as table:
                return question(table)

        try:
            async with one_at_a_time:
                return await run_in_threadpool(answer)
        except (OSError, sqlite3.Error) as error:
            raise HTTPException(503, f"The history cannot be read ({error}).") from None

    async def batches(request: Request, default_limit: float) -> AsyncIterator[list[Row]]:
        """The first is read at once, while a fault can still be told by the status."""
        query = EventsQuery.of(request)

        async def read(left: float, after: Row | None = None) -> list[Row]:
            count = int(min(left, READ_AT_ONCE))
            return await ask(lambda table: table.newest(query.period, count, after))

        async def all_from(rows: list[Row], left: float) -> AsyncIterator[list[Row]]:
            while rows:
                yield rows
                request.state.connection.answered_s = time.monotonic()  # it is still being read
                left -= len(rows)
                rows = await read(left, rows[-1])

        limit = default_limit if query.limit is None else min(query.limit, 2**63)
        return all_from(await read(limit), limit)

    async def events(request: Request) -> Response:
        parts = _as_json(await batches(request, DEFAULT_LIMIT))
        return StreamingResponse(parts, media_type="application/json")

    async def events_csv(request: Request) -> Response:
        headers = {"content-disposition": 'attachment; filename="events.csv"'}
        return StreamingResponse(
            _as_csv(await batches(request, math.inf)), 200, headers, "text/csv"
        )

    async def state(_: Request) -> Response:
        return JSONResponse(history.describe() | await ask(EventTable.extent))

    async def timeline(request: Request) -> Response:
        query = TimelineQuery.of(request)
        return JSONResponse(await ask(lambda table: table.counts(query.period, query.bins)))

    async def main_places(request: Request) -> Response:
        query = PlacesQuery.of(request)
        return JSONResponse(
            places(await ask(lambda table: table.cells(query.period, query.cell_m)))
        )

    return [
        Route("/api/events", events),
        Route("/api/events.csv", events_csv),
        Route("/api/history", state),
        Route("/api/history/timeline", timeline),
        Route("/api/history/places", main_places),
    ]


async def _as_json(batches: AsyncIterator[list[Row]]) -> AsyncIterator[str]:
    yield '{"events":['
    separator = ""
    async for rows in batches:
        yield separator + ",".join(row.record for row in rows)
        separator = ","
    yield "]}"


async def _as_csv(batches: AsyncIterator[list[Row]]) -> AsyncIterator[str]:
    yield csv_line(COLUMNS)
    async for rows in batches:
        yield _csv_lines(rows)


def _csv_lines(rows: Sequence[Row]) -> str:
    events = (flat_fields(json.loads(row.record)) for row in rows)
    return "".join(csv_line(map(event.get, COLUMNS)) for event in events)
