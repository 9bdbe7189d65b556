"""What was found in a recording, kept for the page's player and its History tab."""

import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter

from fusion_center.events.event import Event
from fusion_center.stages import Estimate
from protocol.layout import Layout
from sonomesh.dashboard.frame_log import FrameLog
from sonomesh.dashboard.frames import frame_of, json_line
from sonomesh.history.table import MOST_BYTES, EventTable, time_of
from sonomesh.outputs.events_record import event_record
from sonomesh.outputs.records import Record, Update, estimate_record
from sonomesh.outputs.views import summary_sentences


class Results:
    """A `History` in memory. The command's thread adds to it while the server's reads.

    Each page plays it by itself, so nothing here waits for a browser.
    Give the `site` if there will be events alone, and no frames to play.
    """

    def __init__(self, title: str, site: Layout | None = None) -> None:
        self._id = secrets.token_hex(8)  # by which a page knows that another has taken its address
        self._title = title
        self.layout = site  # the latest
        self._frames = {kind: FrameLog() for kind in ("status", "estimate", "event")}
        self._table, self._lock = EventTable.in_memory(), threading.Lock()
        self._started_s: float | None = None
        self._duration_s = 0.0
        self._summary: list[str] = []
        self._is_whole = self._is_dated = False
        self._has_frames = site is None
        if site:  # a frame from before the start brings the map
            blank = Update(estimate_record(Estimate(0, 0), site.names), site)
            self._frames["estimate"].add(-1, json_line(frame_of(blank) | {"at_s": -1}))

    def add(self, update: Update, at_s: float) -> None:
        """`at_s` is when the player shows it, in seconds from the start."""
        record, at_s = update.record, max(at_s, self._duration_s)
        self.layout = update.layout
        kind = "status" if record["type"] == "summary" else record["type"]
        if self._started_s is None and at_s and kind == "status":
            self._started_s = time_of(record) - at_s
        if record["type"] == "summary":
            self.sum_up([" ".join(summary_sentences(record))])
        if kind == "event":
            self.add_event(record | {"at_s": round(at_s, 3)})
        if kind != "event" or update.layout.outdoors:  # indoors, the estimates show as much
            self._frames[kind].add(at_s, json_line(frame_of(update) | {"at_s": at_s}))
        self._duration_s = at_s

    def add_event(self, record: Record) -> None:
        """Takes any record of `sonomesh events`, and keeps those that have a position."""
        if record["type"] == "event":
            self._is_dated = "time" in record
            with self._lock:
                self._table.add([record])
                self._table.trim(MOST_BYTES)

    def add_found(self, events: Iterable[Event], layout: Layout) -> None:
        """The events that have ended by the latest frame, in a recording with no date."""
        for event in events:
            self.add(Update(event_record(event, layout.names), layout), self._duration_s)

    def sum_up(self, sentences: Iterable[str]) -> None:
        self._summary = [*self._summary, *sentences]

    def finish(self) -> None:
        self._is_whole = True

    def frames(self, since_s: float, until_s: float) -> bytes:
        """As JSON Lines in their order, with the last status and estimate before them."""
        found = (
            frame
            for kind, log in self._frames.items()
            for frame in log.between(since_s, until_s, lead=int(kind != "event"))
        )
        return b"".join(line for _, line in sorted(found, key=itemgetter(0)))

    def describe(self) -> Record:
        recording = {
            "id": self._id,
            "is_whole": self._is_whole,  # read first, so that what follows is whole too
            "title": self._title,
            "has_frames": self._has_frames,
            "is_dated": self._is_dated or self._started_s is not None,
            "started_s": self._started_s,
            "duration_s": self._duration_s,
            "summary": self._summary,
        }
        return {"recording": recording}

    @contextmanager
    def reading(self) -> Iterator[EventTable]:
        with self._lock:
            yield self._table
