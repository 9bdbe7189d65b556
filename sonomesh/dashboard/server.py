"""Runs uvicorn on a socket that is already bound, until another thread asks it to stop.

Left alone, uvicorn accepts any number of connections and waits for ever for a first request. They
would take the descriptors that the nodes need, so the accepting is done here.
"""

import asyncio
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from protocol.descriptors import spare_connections

REQUEST_S = 15.0  # to send a request and read its answer; the playground's may take 10 s
LONGEST_HEAD_BYTES = 2**15  # of a request; browsers send along all cookies of localhost
GRACE_S = 0.3  # for the streams' last lines; then whoever has not read them is cut off
RETRY_S = 0.1


class Connection(H11Protocol):
    """A route finds it in `request.state`, and sets `is_stream` to keep it open."""

    def __init__(self, config: uvicorn.Config, state: ServerState) -> None:
        super().__init__(config, state, {"connection": self})
        self.is_stream = False
        self.answered_s = time.monotonic()  # or accepted

    def on_response_complete(self) -> None:
        self.is_stream, self.answered_s = False, time.monotonic()
        super().on_response_complete()


class Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, stopping: threading.Event, end_streams: Callable[[], None]
    ) -> None:
        super().__init__(config)
        self._stopping, self._end_streams = stopping, end_streams

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._accepting = [asyncio.create_task(self._accept(each)) for each in sockets or ()]

    async def on_tick(self, counter: int) -> bool:
        for connection in self._expendable():
            if time.monotonic() - connection.answered_s > REQUEST_S:
                connection.transport.abort()
        return self._stopping.is_set() or await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._accepting:
            task.cancel()
        self._end_streams()
        asyncio.get_running_loop().call_later(GRACE_S, self._cut_off)
        await super().shutdown()

    async def _accept(self, listener: socket.socket) -> None:
        """One at a time. At the limit, the connection that has waited longest gives way."""
        loop, most = asyncio.get_running_loop(), spare_connections()
        listener.setblocking(False)
        while True:
            try:
                accepted, _ = await loop.sock_accept(listener)
                # Else each answer's body waits 40 ms for its head to be acknowledged.
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.connect_accepted_socket(self._connection, accepted)
            except OSError:  # the caller has gone, or no descriptor is free
                await asyncio.sleep(RETRY_S)
            if len(self.server_state.connections) > most:
                with suppress(ValueError):  # all are streams
                    min(self._expendable(), key=lambda each: each.answered_s).transport.abort()

    def _connection(self) -> Connection:
        return Connection(self.config, self.server_state)

    def _expendable(self) -> list[Connection]:
        connections = self.server_state.connections
        return [each for each in connections if isinstance(each, Connection) and not each.is_stream]

    def _cut_off(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def serve(
    app: ASGIApp,
    listener: socket.socket,
    stopping: threading.Event,
    end_streams: Callable[[], None],
) -> None:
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
        h11_max_incomplete_event_size=LONGEST_HEAD_BYTES,
    )
    Server(config, stopping, end_streams).run([listener])
