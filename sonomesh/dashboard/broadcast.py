"""Broadcasts updates from the fusion center's loop, which never waits, to readers of any speed."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from protocol.layout import Layout
from sonomesh.dashboard.frames import frame_of, json_line
from sonomesh.dashboard.playground import Playground
from sonomesh.outputs.records import Record, Update

ITEMS_KEPT = 32  # about ten seconds; a program that is further behind loses the older ones
HEARTBEAT_S = 2.0  # without news, a page would take the server for lost
LOOK_S = 0.25


@dataclass(frozen=True, eq=False)
class Item:
    """An update and its lines, each made once, by its first reader."""

    number: int
    update: Update
    additions: Record  # to its frame

    @property
    def is_estimate(self) -> bool:
        return bool(self.update.record["type"] == "estimate")

    @property
    def is_event(self) -> bool:
        return bool(self.update.record["type"] == "event")

    @cached_property
    def record_line(self) -> bytes:
        return json_line(self.update.record)

    @cached_property
    def frame_line(self) -> bytes:
        return json_line(frame_of(self.update) | self.additions)


class Broadcaster:
    """`publish` is for the fusion center's thread, and all else for the server's."""

    def __init__(
        self, playground: Playground | None, additions: Callable[[], Record] = dict
    ) -> None:
        self.status: Record | None = None
        self.estimate: Record | None = None
        self.layout: Layout | None = None
        self._playground, self._additions = playground, additions
        self._items: deque[Item] = deque(maxlen=ITEMS_KEPT)
        self._numbers = count(1)
        self.readers: set[asyncio.Event] = set()  # each one's wake-up
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    def publish(self, update: Update) -> None:
        settings = self._playground.settings if self._playground else None
        item = Item(next(self._numbers), update, {"playground": settings} | self._additions())
        if item.is_event and not update.layout.outdoors:  # the page has its sources already
            return
        self._items.append(item)
        self.layout = update.layout
        if item.is_estimate:
            self.estimate = update.record
        elif not item.is_event:
            self.status = update.record
        if self.readers and self._loop:
            with suppress(RuntimeError):  # the server has just ended
                self._loop.call_soon_threadsafe(self._wake_readers)

    def frames(self) -> AsyncIterator[bytes]:
        """For a page: each event and the newest status and estimate, when it is ready for more."""

        def newest(items: list[Item]) -> bytes:
            kept = {item.is_estimate: item for item in items if not item.is_event}.values()
            return b"".join(item.frame_line for item in items if item.is_event or item in kept)

        return self._follow(newest, seen=0, heartbeat=b"\n")

    def estimates(self) -> AsyncIterator[bytes]:
        """For a program: each estimate from now on."""
        return self._follow(
            lambda items: b"".join(item.record_line for item in items if item.is_estimate),
            seen=self._items[-1].number if self._items else 0,
        )

    async def changes(self, state: Callable[[], Record]) -> AsyncIterator[bytes]:
        """For a page that fetches its own frames: this state, whenever it has changed."""
        self.readers.add(reader := asyncio.Event())
        try:
            sent = b""
            while not self._closed:
                line = json_line(state())
                yield b"\n" if line == sent else line
                sent = line
                await asyncio.sleep(LOOK_S)
        finally:
            self.readers.remove(reader)

    def close(self) -> None:
        self._closed = True
        self._wake_readers()

    async def _follow(
        self, lines_of: Callable[[list[Item]], bytes], seen: int, heartbeat: bytes = b""
    ) -> AsyncIterator[bytes]:
        self._loop, wakeup = asyncio.get_running_loop(), asyncio.Event()
        self.readers.add(wakeup)
        try:
            while True:
                wakeup.clear()
                # A copy is made in one step, so the other thread cannot disturb it.
                if items := [item for item in self._items.copy() if item.number > seen]:
                    seen = items[-1].number
                    if lines := lines_of(items):
                        yield lines
                elif self._closed:
                    return
                else:
                    try:
                        async with asyncio.timeout(HEARTBEAT_S if heartbeat else None):
                            await wakeup.wait()
                    except TimeoutError:
                        yield heartbeat
        finally:
            self.readers.remove(wakeup)

    def _wake_readers(self) -> None:
        for wakeup in self.readers:
            wakeup.set()
