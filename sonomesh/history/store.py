"""Keeps a live site's events, from a thread of its own, so that no disk holds the center up."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from sonomesh.history.clock import CautiousClock
from sonomesh.history.file import EventFile, is_damage
from sonomesh.history.table import MOST_BYTES, EventTable
from sonomesh.outputs.records import Record, Update

log = logging.getLogger(__name__)

DAY_S = 86_400
MOST_WAITING = 5000  # events, while the file cannot be written; then the oldest go
INTERVAL_S = 10.0  # between looks for expired events, and between tries after a fault
STOP_WAIT_S = 3.0


class EventStore:
    """Writes while it is entered. `add` is a `Watcher`, and any thread may be `reading`.

    A reader sees only what is on the disk, so a kill loses nothing that was read.
    `keep_days` is asked again and again, as the site file may change.
    """

    def __init__(
        self, folder: Path, keep_days: Callable[[], float], most_bytes: int = MOST_BYTES
    ) -> None:
        self._file, self._keep_days, self._most_bytes = EventFile(folder), keep_days, most_bytes
        self._waiting: deque[Record] = deque(maxlen=MOST_WAITING)
        self._unwritten: deque[Record] = deque(maxlen=MOST_WAITING)  # the thread's own
        self._wakeup, self._stopping = threading.Event(), threading.Event()
        self._clock: CautiousClock | None = None
        self._uptime_origin_s: float | None = None
        self._problem: str | None = None
        self._damage: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._wakeup.set()
        self._thread.join(STOP_WAIT_S)

    def add(self, update: Update) -> None:
        if update.record["type"] == "event" and self._keep_days():
            self._waiting.append(update.record)
            self._wakeup.set()

    def describe(self) -> Record:
        return {"keep_days": self._keep_days(), "now_s": time.time(), "problem": self._problem}

    @contextmanager
    def reading(self) -> Iterator[EventTable]:
        try:
            with self._file.reading() as table:
                # An expired event stays on the disk while the clock is in doubt.
                table.hide(time.time() - self._keep_days() * DAY_S)
                yield table
        except sqlite3.Error as error:
            if is_damage(error):  # in a part that the writer may not come to for days
                self._damage = error
                self._wakeup.set()
            raise

    def _run(self) -> None:
        while True:
            is_last = self._stopping.is_set()
            self._wakeup.clear()
            try:
                self._tend()
                self._report(None)
            except (OSError, sqlite3.Error) as error:
                cause = getattr(error, "strerror", None) or error
                self._report(f"Cannot keep events in {self._file.path} ({cause}).")
            if is_last:
                return
            (self._stopping if self._problem else self._wakeup).wait(INTERVAL_S)

    def _tend(self) -> None:
        while self._waiting:
            self._unwritten.append(self._waiting.popleft())
        if not (keep_s := self._keep_days() * DAY_S):
            self._unwritten.clear()
            self._file.delete()
            return
        if not self._damage:
            try:
                self._write(keep_s)
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
                self._damage = error
        if self._damage:
            with suppress(FileNotFoundError):
                self._file.set_aside()
            log.warning(
                "%s is damaged (%s). It is now %s, and the history starts anew.",
                *(self._file.path, self._damage, self._file.damaged.name),
            )
            self._damage = None
            self._write(keep_s)

    def _write(self, keep_s: float) -> None:
        with self._file.writing() as table:
            self._clock = self._clock or CautiousClock(table.extent()["last_s"])
            expired_s = self._clock.now_s(time.time(), time.monotonic()) - keep_s
            with suppress(FileNotFoundError):
                if self._file.damaged.stat().st_mtime < expired_s:
                    self._file.damaged.unlink()
            # Running time goes on from run to run. It expires what a wrong clock dated far ahead.
            if self._uptime_origin_s is None:
                self._uptime_origin_s = time.monotonic() - table.last_uptime_s()
            uptime_s = time.monotonic() - self._uptime_origin_s
            if table.expire(expired_s, uptime_s - keep_s):
                self._wakeup.set()  # for the rest, in turns with new events
            if self._unwritten:
                table.add(self._unwritten, uptime_s)
                self._unwritten.clear()
            table.trim(self._most_bytes)

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.warning("%s Meanwhile the run goes on.", problem)
        elif self._problem and not problem:
            log.info("%s is in order again.", self._file.path)
        self._problem = problem
