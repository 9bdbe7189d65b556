"""Carries updates from the fusion center's loop, which never waits, to readers of any speed."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from pydantic_core import to_json

from sonomesh.dashboard.frames import frame_of
from sonomesh.dashboard.playground import Playground
from sonomesh.live.loop import Update
from sonomesh.outputs.report import Record

POSTS_KEPT = 32  # about ten seconds; a program that is further behind loses the older ones
HEARTBEAT_S = 2.0  # a slow or finished replay has no news, and a page would take it for lost


@dataclass(frozen=True, eq=False)
class Post:
    """An update and its lines, each made once, by its first reader."""

    number: int
    update: Update
    playground: Record | None

    @property
    def is_estimate(self) -> bool:
        return bool(self.update.record["type"] == "estimate")

    @cached_property
    def record_line(self) -> bytes:
        return _line(self.update.record)

    @cached_property
    def frame_line(self) -> bytes:
        return _line(frame_of(self.update) | {"playground": self.playground})


class Board:
    """`post` is for the fusion center's thread, and all else for the server's."""

    def __init__(self, playground: Playground | None) -> None:
        self.status: Record | None = None
        self.estimate: Record | None = None
        self._playground = playground
        self._posts: deque[Post] = deque(maxlen=POSTS_KEPT)
        self._numbers = count(1)
        self._bells: set[asyncio.Event] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    def post(self, update: Update) -> None:
        settings = self._playground.settings if self._playground else None
        post = Post(next(self._numbers), update, settings)
        self._posts.append(post)
        if post.is_estimate:
            self.estimate = update.record
        else:
            self.status = update.record
        if self._bells and self._loop:
            with suppress(RuntimeError):  # the server has just ended
                self._loop.call_soon_threadsafe(self._ring)

    @property
    def readers(self) -> int:
        return len(self._bells)

    def frames(self) -> AsyncIterator[bytes]:
        """For a page: the newest status and estimate, whenever it is ready for more."""

        def newest(posts: list[Post]) -> bytes:
            kept = {post.is_estimate: post for post in posts}.values()
            return b"".join(post.frame_line for post in posts if post in kept)

        return self._follow(newest, seen=0, heartbeat=b"\n")

    def estimates(self) -> AsyncIterator[bytes]:
        """For a program: each estimate from now on."""
        return self._follow(
            lambda posts: b"".join(post.record_line for post in posts if post.is_estimate),
            seen=self._posts[-1].number if self._posts else 0,
        )

    def close(self) -> None:
        self._closed = True
        self._ring()

    async def _follow(
        self, lines_of: Callable[[list[Post]], bytes], seen: int, heartbeat: bytes = b""
    ) -> AsyncIterator[bytes]:
        self._loop, bell = asyncio.get_running_loop(), asyncio.Event()
        self._bells.add(bell)
        try:
            while True:
                bell.clear()
                # A copy is made in one step, so the other thread cannot disturb it.
                if posts := [post for post in self._posts.copy() if post.number > seen]:
                    seen = posts[-1].number
                    if lines := lines_of(posts):
                        yield lines
                elif self._closed:
                    return
                else:
                    try:
                        async with asyncio.timeout(HEARTBEAT_S if heartbeat else None):
                            await bell.wait()
                    except TimeoutError:
                        yield heartbeat
        finally:
            self._bells.remove(bell)

    def _ring(self) -> None:
        for bell in self._bells:
            bell.set()


def _line(record: Record) -> bytes:
    return to_json(record, inf_nan_mode="null") + b"\n"
