"""The HTTP interface."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from protocol.descriptors import spare_connections
from protocol.errors import InputError, ProtocolError
from sonomesh.dashboard.address import Access
from sonomesh.dashboard.bodies import read_body
from sonomesh.dashboard.broadcast import Broadcaster
from sonomesh.dashboard.guard import PAGE_FILES, AccessMiddleware
from sonomesh.dashboard.history import history_routes
from sonomesh.dashboard.metrics import StatusCollector
from sonomesh.dashboard.plan import plan_route
from sonomesh.dashboard.player import player_route
from sonomesh.dashboard.playground import Change, Playground
from sonomesh.dashboard.results import Results
from sonomesh.dashboard.setup.routes import setup_routes
from sonomesh.dashboard.setup.site import Setup
from sonomesh.history.table import History
from sonomesh.outputs.records import Record

PAGE_FOLDER = Path(__file__).with_name("page")
MOST_STREAMS = 32
LONGEST_CHANGE_BYTES = 2048  # half of what the simulator takes, so that any fits once packed


def application(
    broadcaster: Broadcaster,
    access: Access,
    playground: Playground | None,
    history: History | None,
    setup: Setup | None,
    *,
    has_updates: bool,
) -> ASGIApp:
    most_streams = min(MOST_STREAMS, spare_connections() // 2)

    def latest_status() -> Record:
        if broadcaster.status is None:
            raise HTTPException(503, "The fusion center is starting: ask again in a second.")
        return broadcaster.status

    async def page(_: Request) -> Response:
        return FileResponse(PAGE_FOLDER / "index.html")

    async def status(_: Request) -> Response:
        return JSONResponse(latest_status() | {"estimate": broadcaster.estimate})

    async def metrics(_: Request) -> Response:
        text = generate_latest(StatusCollector(latest_status()))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def stream(path: str, lines: Callable[[], AsyncIterator[bytes]]) -> Route:
        async def endpoint(request: Request) -> Response:
            if len(broadcaster.readers) >= most_streams:
                raise HTTPException(503, f"{most_streams} streams are open already: close one.")
            request.state.connection.is_stream = True
            return StreamingResponse(lines(), media_type="application/x-ndjson")

        return Route(path, endpoint)

    live_routes = [
        Route("/api/status", status),
        Route("/metrics", metrics),
        stream("/api/estimates", broadcaster.estimates),
    ]
    if not has_updates:
        live_routes = [Route(route.path, _no_live_status) for route in live_routes]
    results = history if isinstance(history, Results) else None
    frames = partial(broadcaster.changes, results.describe) if results else broadcaster.frames
    routes = [
        Route("/", page),
        *live_routes,
        plan_route(lambda: broadcaster.layout or (results.layout if results else None)),
        stream("/api/frames", frames),
        Mount(PAGE_FILES, StaticFiles(directory=PAGE_FOLDER)),
    ]
    if history:
        routes += history_routes(history)
    if results:
        routes.append(player_route(results))
    if playground:
        routes.append(_playground_route(playground))
    if setup:
        routes += setup_routes(setup)
    return AccessMiddleware(Starlette(routes=routes), access)


async def _no_live_status(_: Request) -> Response:
    raise HTTPException(404, "A recording's results have no live status: see /api/events.")


def _playground_route(playground: Playground) -> Route:
    one_at_a_time = asyncio.Lock()

    async def endpoint(request: Request) -> Response:
        change = Change()
        if request.method == "POST":
            change = await read_body(request, Change, LONGEST_CHANGE_BYTES)
        try:
            async with one_at_a_time:
                refusal = await run_in_threadpool(playground.change, change)
        except InputError as error:
            refusal = str(error)
        except (TimeoutError, ProtocolError):
            raise HTTPException(504, "The simulator does not answer: check that it runs.") from None
        if refusal:
            raise HTTPException(422, refusal)
        return JSONResponse(
            playground.settings | change.model_dump(include={"budget"}, exclude_none=True)
        )

    return Route("/api/playground", endpoint, methods=["GET", "POST"])
