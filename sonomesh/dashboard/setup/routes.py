"""The routes of the Set up tab. The guard asks for the token on all below `SETUP_CHANGES`."""

import asyncio
from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from protocol.errors import InputError
from sonomesh.dashboard.bodies import Model, read_body
from sonomesh.dashboard.guard import SETUP_CHANGES
from sonomesh.dashboard.setup.changes import LineRequest, SiteChange, TaskRequest
from sonomesh.dashboard.setup.site import Setup
from sonomesh.outputs.records import Record

LONGEST_BODY_BYTES = 2**16  # a move of 512 nodes, or a floor plan of some thousand corners


def setup_routes(setup: Setup) -> list[Route]:
    one_at_a_time = asyncio.Lock()

    async def state(request: Request) -> Response:
        return JSONResponse(setup.state() | {"has_token": request.state.has_token})

    def post(name: str, model: type[Model], act: Callable[[Model], Record | None]) -> Route:
        async def endpoint(request: Request) -> Response:
            body = await read_body(request, model, LONGEST_BODY_BYTES)
            try:
                async with one_at_a_time:
                    return JSONResponse(await run_in_threadpool(act, body) or {})
            except InputError as error:
                raise HTTPException(422, str(error)) from None

        return Route(SETUP_CHANGES + name, endpoint, methods=["POST"])

    return [
        Route("/api/setup", state),
        post("site", SiteChange, setup.change),
        post("line", LineRequest, setup.line),
        post("task", TaskRequest, setup.start),
    ]
