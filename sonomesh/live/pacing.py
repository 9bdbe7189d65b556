"""Hands on a replay's records at the pace at which they first came."""

import json
import time
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from protocol.layout import Layout
from sonomesh.outputs.records import Update, Watcher

LONGEST_PAUSE_S = 0.05  # so that a paced replay stops promptly


class Held(NamedTuple):
    at_s: float
    record: bytes  # compressed JSON
    layout: Layout

    def update(self) -> Update:
        return Update(json.loads(zlib.decompress(self.record)), self.layout)


class Pacer:
    """Lets the solver run ahead by up to `lead_bytes` of records. Leaving it waits for the rest."""

    def __init__(
        self,
        watchers: Sequence[Watcher],
        speed: float,
        should_stop: Callable[[], bool],
        lead_bytes: int = 0,
    ) -> None:
        self._watchers, self._speed, self._should_stop = watchers, speed, should_stop
        self._lead_bytes = lead_bytes
        self._held: deque[Held] = deque()
        self._bytes = 0

    def __enter__(self) -> Self:
        self._began_s = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self._release(0)
        while self._held:  # it was stopped: the next status counts what was shown, and no more
            update = self._held.popleft().update()
            if update.record["type"] in ("status", "summary"):
                update.record["type"] = "summary"
                self._held.clear()
            self._show(update)

    def add(self, update: Update, at_s: float) -> None:
        """`at_s` counts from the start of the recording."""
        record = zlib.compress(json.dumps(update.record).encode(), 1)
        self._held.append(Held(at_s, record, update.layout))
        self._bytes += len(record)
        self._release(self._lead_bytes)

    def _release(self, most_bytes: int) -> None:
        """Hand on what is due, and wait for more to come due while too much is held."""
        while self._held and not self._should_stop():
            early_s = self._began_s + self._held[0].at_s / self._speed - time.monotonic()
            if early_s <= 0:
                self._bytes -= len(self._held[0].record)
                self._show(self._held.popleft().update())
            elif self._bytes > most_bytes:
                time.sleep(min(early_s, LONGEST_PAUSE_S))
            else:
                return

    def _show(self, update: Update) -> None:
        for watcher in self._watchers:
            watcher(update)
