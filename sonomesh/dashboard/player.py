"""What the page's player is sent of a recording."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sonomesh.dashboard.history import PeriodQuery
from sonomesh.dashboard.results import Results


def player_route(results: Results) -> Route:
    async def frames(request: Request) -> Response:
        lines = await run_in_threadpool(results.frames, *PeriodQuery.of(request).period)
        return Response(lines, media_type="application/x-ndjson")

    return Route("/api/player", frames)
