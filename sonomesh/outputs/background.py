"""Standard output and logging that never make the fusion center wait for a slow reader."""

import json
import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TextIO, TypeVar

from protocol.errors import InputError
from sonomesh.outputs.records import Record
from sonomesh.outputs.views import LiveView, view_for

log = logging.getLogger(__name__)

Item = TypeVar("Item")

CAPACITY = 64  # items; about 20 s of a fusion center's output
JSON_CAPACITY_BYTES = 2**24  # a program needs every line; this is over an hour of five nodes'
CLOSE_WAIT_S = 2.0  # for a reader to take one more item; a container is killed after 10 s


class BackgroundWriter(Generic[Item]):
    """Hands items to `deliver` on a thread. While that blocks, they wait.

    Once their sizes add up to over `capacity`, the oldest are dropped and counted.
    The first `OSError`, such as that of a closed pipe, ends delivery and is kept in `error`.
    """

    def __init__(
        self,
        deliver: Callable[[Item], None],
        capacity: int = CAPACITY,
        size: Callable[[Item], int] = lambda _: 1,
    ) -> None:
        self.dropped = 0
        self.stalled = False  # whether `close` gave up on the reader
        self.error: OSError | None = None
        self._deliver, self._room, self._size = deliver, capacity, size
        self._waiting: deque[tuple[Item, int]] = deque()
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def write(self, item: Item) -> None:
        size = self._size(item)
        with self._changed:
            while self._waiting and size > self._room:
                self._take()
                self.dropped += 1
            self._waiting.append((item, size))
            self._room -= size
            self._changed.notify()

    def close(self, may_give_up: Callable[[], bool] = lambda: True) -> None:
        """Deliver what waits. Give up only on a reader that takes nothing for `CLOSE_WAIT_S`."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        while self._thread.is_alive() and not self.stalled:
            left = len(self._waiting)
            self._thread.join(CLOSE_WAIT_S)
            self.stalled = self._thread.is_alive() and len(self._waiting) == left and may_give_up()

    def _take(self) -> Item:
        item, size = self._waiting.popleft()
        self._room += size
        return item

    def _run(self) -> None:
        while not self.error:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
                item = self._take()
            try:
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
def standard_output(
    is_signalled: Callable[[], bool], *, as_json: bool
) -> Iterator[BackgroundWriter[Record]]:
    """A writer to the view that suits standard output. Meanwhile, logging never blocks either.

    At the end it waits for the reader of JSON to take every line, unless a signal says to stop.
    """
    out, errors = reopen(sys.stdout), reopen(sys.stderr)
    view = view_for(out, as_json=as_json)

    def write_log(line: str) -> None:
        if isinstance(view, LiveView) and errors.isatty():
            view.console.print(line, end="")  # above the live view, not through it
        else:
            errors.write(line)

    output = (
        BackgroundWriter(view.show, JSON_CAPACITY_BYTES, lambda record: len(json.dumps(record)))
        if as_json
        else BackgroundWriter(view.show)
    )
    root, logs = logging.getLogger(), BackgroundWriter(write_log)
    handlers, root.handlers = root.handlers, [logging.StreamHandler(logs)]
    try:
        try:
            yield output
        finally:
            output.close(lambda: is_signalled() or not as_json)
        if output.stalled:
            log.warning("Nobody read the output, so its last lines and the summary are lost.")
    finally:
        root.handlers = handlers
        logs.close()
    # A reader such as `head` closes the pipe once it has enough, which is no fault.
    if output.error and not isinstance(output.error, BrokenPipeError):
        raise InputError(f"Cannot write the output ({output.error.strerror}); send it elsewhere.")
