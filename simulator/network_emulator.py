"""A slow and lossy link between the nodes and the fusion center, as a relay of both TCP ports.

TCP repairs loss, and CURVE would end a connection that missed a byte. So a lost segment is what
its receiver would see of it: a stall until it is sent again, with all later ones waiting behind.
"""

import asyncio
import itertools
import math
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from protocol.errors import InputError

SEGMENT_BYTES = 1448
LEAST_TIMEOUT_S = 0.2  # Linux waits a round trip and this to send again, then twice as long
QUEUED_SEGMENTS = 256  # each way; then the sender waits, as for TCP's window
MOST_DELAY_MS = 200  # a handshake has four round trips, and 2 s
MOST_LOSS_PERCENT = 50
STOP_CHECK_S = 0.05

Address = tuple[str, int]


@dataclass(frozen=True)
class Impairment:
    """Applies in each direction. The jitter is the mean of a further exponential delay."""

    delay_ms: float = 0.0
    jitter_ms: float = 0.0
    loss_percent: float = 0.0

    def __post_init__(self) -> None:
        for option, value, most, unit in [
            ("--delay", self.delay_ms, MOST_DELAY_MS, "milliseconds"),
            ("--jitter", self.jitter_ms, MOST_DELAY_MS, "milliseconds"),
            ("--loss", self.loss_percent, MOST_LOSS_PERCENT, "percent"),
        ]:
            if not 0 <= value <= most:
                raise InputError(f"{option} is {value:g}: give 0 to {most} {unit}.")

    def transit_s(self, random: Random) -> float:
        """The time that one segment takes, with its retransmissions."""
        transit_s = (self.delay_ms + self.jitter_ms * random.expovariate(1)) / 1000
        timeout_s = LEAST_TIMEOUT_S + 2 * self.delay_ms / 1000
        while random.random() < self.loss_percent / 100:
            transit_s, timeout_s = transit_s + timeout_s, 2 * timeout_s
        return transit_s


class Relay:
    """Listens from its creation until `close`: on a port and the next, as a fusion center does."""

    def __init__(self, near: Address, far: Address, impairment: Impairment, seed: int = 0) -> None:
        self._far, self._impairment, self._seed = _resolved(far, "--to"), impairment, seed
        host, port = _resolved(near, "--bind")
        if host in (self._far[0], "0.0.0.0") and abs(port - far[1]) < 2:
            raise InputError(
                "The relay would take a port of the fusion center: give another --bind or --port."
            )
        with ExitStack() as stack:
            try:
                self._servers = [
                    stack.enter_context(socket.create_server((host, port + n))) for n in range(2)
                ]
            except OSError as error:
                raise InputError(
                    f"The relay cannot listen on {host}:{port} and the next port "
                    f"({error.strerror}): choose another --bind or --port."
                ) from None
            self._resources = stack.pop_all()
        self._connections = itertools.count()

    def close(self) -> None:
        self._resources.close()

    def run(self, should_stop: Callable[[], bool]) -> None:
        asyncio.run(self._serve(should_stop))

    async def _serve(self, should_stop: Callable[[], bool]) -> None:
        with ExitStack() as stack:
            for port, listener in enumerate(self._servers, start=self._far[1]):
                server = await asyncio.start_server(partial(self._join, port), sock=listener)
                stack.callback(server.close)
            while not should_stop():
                await asyncio.sleep(STOP_CHECK_S)

    async def _join(self, port: int, from_node: StreamReader, to_node: StreamWriter) -> None:
        """Forward both directions until either ends."""
        seed = f"{self._seed} {next(self._connections)}"
        with closing(to_node), suppress(OSError, asyncio.CancelledError):
            from_fusion, to_fusion = await asyncio.open_connection(self._far[0], port)
            with closing(to_fusion):
                await asyncio.gather(
                    self._forward(from_node, to_fusion, Random(f"{seed} up")),
                    self._forward(from_fusion, to_node, Random(f"{seed} down")),
                )

    async def _forward(self, reader: StreamReader, writer: StreamWriter, random: Random) -> None:
        now_s = asyncio.get_running_loop().time
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(QUEUED_SEGMENTS)

        async def receive() -> None:
            with suppress(OSError):
                while segment := await reader.read(SEGMENT_BYTES):
                    await in_flight.put((now_s() + self._impairment.transit_s(random), segment))
            await in_flight.put((-math.inf, b""))

        receiving = asyncio.create_task(receive())
        try:
            while (next_up := await in_flight.get())[1]:
                due_s, segment = next_up
                await asyncio.sleep(due_s - now_s())
                writer.write(segment)
                await writer.drain()
        finally:
            receiving.cancel()
            writer.close()  # which ends the other way too


def _resolved(address: Address, option: str) -> Address:
    host, port = address
    if not 0 < port < 2**16 - 1:
        raise InputError(f"The relay needs port {port} and the next: give one from 1 to 65534.")
    try:
        return socket.gethostbyname(host), port
    except (OSError, UnicodeError):
        raise InputError(f"There is no host {host!r}: check the name after {option}.") from None
