"""Standard output and logging that never make the fusion center wait for a slow reader."""

import logging
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Generic, TextIO, TypeVar

from protocol.errors import InputError
from sonomesh.outputs.records import Record
from sonomesh.outputs.views import LiveView, view_for

log = logging.getLogger(__name__)

Item = TypeVar("Item")

CAPACITY = 64  # items; about 20 s of a fusion center's output
CLOSE_WAIT_S = 2.0  # for a reader to take the last items; a container is killed after 10 s


class BackgroundWriter(Generic[Item]):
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

    def write(self, item: Item) -> None:
        if self._waiting.qsize() >= CAPACITY:
            with suppress(queue.Empty):
                self._waiting.get_nowait()
                self.dropped += 1
        self._waiting.put(item)

    def close(self) -> None:
        """Deliver what waits, if the reader takes it within `CLOSE_WAIT_S`."""
        self._waiting.put(None)
        self._thread.join(CLOSE_WAIT_S)
        self.stalled = self._thread.is_alive()

    def _run(self) -> None:
        try:
            while (item := self._waiting.get()) is not None:
                self._deliver(item)
        except OSError as error:
            self.error = error


def reopen(stream: TextIO) -> TextIO:
    """A line-buffered twin of a standard stream, for a background thread.

    Python flushes `sys.stdout` as it exits, and aborts if a stalled thread holds its lock.
    """
    return open(
        stream.fileno(), "w", buffering=1, encoding=stream.encoding, errors="replace", closefd=False
    )


@contextmanager
def standard_output(*, as_json: bool) -> Iterator[BackgroundWriter[Record]]:
    """A writer to the view that suits standard output. Meanwhile, logging never blocks either."""
    out, errors = reopen(sys.stdout), reopen(sys.stderr)
    view = view_for(out, as_json=as_json)

    def write_log(line: str) -> None:
        if isinstance(view, LiveView) and errors.isatty():
            view.console.print(line, end="")  # above the live view, not through it
        else:
            errors.write(line)

    root, logs = logging.getLogger(), BackgroundWriter(write_log)
    handlers, root.handlers = root.handlers, [logging.StreamHandler(logs)]
    try:
        with closing(BackgroundWriter(view.show)) as output:
            yield output
        if output.stalled:
            log.warning("Nobody read the output, so its last lines and the summary are lost.")
    finally:
        root.handlers = handlers
        logs.close()
    # A reader such as `head` closes the pipe once it has enough, which is no fault.
    if output.error and not isinstance(output.error, BrokenPipeError):
        raise InputError(f"Cannot write the output ({output.error.strerror}); send it elsewhere.")
