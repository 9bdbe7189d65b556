"""Output that never makes its writer wait."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from typing import Generic, TextIO, TypeVar

Item = TypeVar("Item")

CAPACITY = 64  # items; about 20 s of a fusion center's output
PATIENCE_S = 2.0  # for a reader to take the last items; a container is killed after 10 s


class Outlet(Generic[Item]):
    """Hands items to `deliver` on a thread. While that blocks, the oldest are dropped and counted.

    The first `OSError`, such as that of a closed pipe, ends delivery and is kept in `error`.
    """

    def __init__(self, deliver: Callable[[Item], None]) -> None:
        self.dropped = 0
        self.stalled = False  # whether `close` gave up on the reader
        self.error: OSError | None = None
        self._deliver = deliver
        self._waiting: queue.Queue[Item | None] = queue.Queue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def put(self, item: Item) -> None:
        if self._waiting.qsize() >= CAPACITY:
            with contextlib.suppress(queue.Empty):
                self._waiting.get_nowait()
                self.dropped += 1
        self._waiting.put(item)

    def close(self) -> None:
        """Deliver what waits, if the reader takes it within `PATIENCE_S`."""
        self._waiting.put(None)
        self._thread.join(PATIENCE_S)
        self.stalled = self._thread.is_alive()

    def _run(self) -> None:
        try:
            while (item := self._waiting.get()) is not None:
                self._deliver(item)
        except OSError as error:
            self.error = error


class OutletHandler(logging.Handler):
    """Sends log lines through an outlet, as standard error can stall too."""

    def __init__(self, outlet: Outlet[str]) -> None:
        super().__init__()
        self._outlet = outlet

    def emit(self, record: logging.LogRecord) -> None:
        self._outlet.put(self.format(record))


def reopen(stream: TextIO) -> TextIO:
    """A line-buffered twin of a standard stream, for an outlet's thread.

    Python flushes `sys.stdout` as it exits, and aborts if a stalled thread holds its lock.
    """
    return open(
        stream.fileno(), "w", buffering=1, encoding=stream.encoding, errors="replace", closefd=False
    )
