"""Runs uvicorn on a socket that is already bound, until another thread asks it to stop."""

import asyncio
import socket
import threading
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

MOST_CONNECTIONS = 128
LONGEST_HEAD_BYTES = 2**15  # of a request; browsers send along all cookies of localhost
GRACE_S = 0.3  # for the streams' last lines; then whoever has not read them is cut off


def serve(
    app: ASGIApp,
    listener: socket.socket,
    stopping: threading.Event,
    end_streams: Callable[[], None],
) -> None:
    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return stopping.is_set() or await super().on_tick(counter)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            end_streams()
            asyncio.get_running_loop().call_later(GRACE_S, self.cut_off)
            await super().shutdown(sockets)

        def cut_off(self) -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

    config = uvicorn.Config(
        app,
        loop="asyncio",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,  # a link holds the token
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MOST_CONNECTIONS,
        h11_max_incomplete_event_size=LONGEST_HEAD_BYTES,
    )
    Server(config).run([listener])
