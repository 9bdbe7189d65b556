"""Runs an input on a thread of its own, so that waiting for sound never holds up a ping."""

import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Self

from node.inputs.blocks import Block, Input, Timeline

QUEUE_BLOCKS = 128  # some seconds; what falls out is a gap in the count
STOP_WAIT_S = 2.0  # a sound card that was pulled out may never let go


class InputThread:
    """`wakeup` is readable while blocks wait. An input's error is raised where they are taken."""

    def __init__(self, hear: Input, timeline: Timeline) -> None:
        self._blocks = hear(timeline)
        self._waiting: deque[Block] = deque(maxlen=QUEUE_BLOCKS)
        self._error: Exception | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self.wakeup, self._notifier = socket.socketpair()
        self.wakeup.setblocking(False)
        self._notifier.setblocking(False)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._thread.join(STOP_WAIT_S)
        self.wakeup.close()
        self._notifier.close()

    def take(self) -> Iterator[Block]:
        with suppress(BlockingIOError):
            self.wakeup.recv(QUEUE_BLOCKS)
        for _ in range(len(self._waiting)):
            yield self._waiting.popleft()
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            with closing(self._blocks):
                for block in self._blocks:
                    if self._stopping:
                        return
                    if block:
                        self._waiting.append(block)
                        with suppress(BlockingIOError):
                            self._notifier.send(b"!")
        except Exception as error:
            self._error = error
