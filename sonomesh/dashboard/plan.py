"""`/api/plan`: the prediction for the site's microphones, and proposals for more."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from protocol.errors import InputError
from protocol.layout import Layout
from protocol.toml_files import explain
from sonomesh.outputs.records import Record


class Question(BaseModel):
    model_config = ConfigDict(frozen=True)

    nodes: int | None = None
    ceiling: bool = True


def plan_route(latest: Callable[[], Layout | None]) -> Route:
    one_at_a_time = asyncio.Lock()  # so that the fusion center keeps its share of the CPU

    async def endpoint(request: Request) -> Response:
        if (layout := latest()) is None:
            raise HTTPException(503, "The fusion center is starting: ask again in a second.")
        try:
            question = Question.model_validate(dict(request.query_params))
            async with one_at_a_time:
                if await request.is_disconnected():
                    return Response()
                return JSONResponse(await run_in_threadpool(_answer, layout, question))
        except ValidationError as error:
            raise HTTPException(422, f"The query is not valid: {explain(error)}") from None
        except InputError as error:
            raise HTTPException(422, str(error)) from None

    return Route("/api/plan", endpoint)


@lru_cache(maxsize=4)
def _answer(layout: Layout, question: Question) -> Record:
    # Late, as most runs never plan, and need not wait for scipy.stats at their start.
    from sonomesh.outputs.plan_report import plan_record
    from sonomesh.planning.coverage import plan

    if layout.room is None:
        raise InputError("A plan needs a room, and this site has none.")
    coverage = plan(
        layout.room,
        question.nodes,
        layout.known_positions,
        names=[name for name in layout.names if name not in layout.unplaced],
        height=layout.height,
        ceiling=question.ceiling,
    )
    return plan_record(coverage)
