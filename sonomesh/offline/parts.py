"""Cuts a long recording into parts that are solved apart, and joins what they give.

A part's nodes and fusion center start a lead-in early. By the cut they have the budgets and the
tracks that one pass would have, and the lead-in tells which track is which.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice, pairwise
from operator import add
from threading import get_ident

from fusion_center.events.event import Event
from fusion_center.stages import Estimate, Source
from fusion_center.tracking.tracker import FORGET_S
from fusion_center.windowing import STILL_WINDOW_S
from protocol.layout import Layout
from protocol.sound_files import reader
from sonomesh.offline.nodes import OfflineNodes, SentBlock, SentBytes
from sonomesh.offline.pipeline import OfflineRun, Result, Solved, Summary, within
from sonomesh.presets import Preset

log = logging.getLogger(__name__)

PART_LEADS = 8  # a part's length in lead-ins: over four minutes, for an eighth more work

Read = Callable[[OfflineNodes], Iterator[SentBlock]]
"""Plays a recording to these nodes, from their `start_s` on."""


@dataclass(frozen=True, eq=False)
class Part:
    """What a worker sends back.

    Attributes:
        lead_in: The windows before the cut.
        own: Those from the cut on. The last holds the sum of their maps and spectra.
        sent: The bytes from the cut on, and how far the recording was read.
        is_last: Whether the sound ended here, as it does early in a damaged file.
        warnings: Of such damage.
        last_events: Those that were still open at its end.
    """

    lead_in: list[Solved]
    own: list[Solved]
    sent: SentBytes
    is_last: bool
    warnings: list[str]
    last_events: Sequence[Event] = ()


class PartedRun:
    """Gives what an `OfflineRun` does, from the parts that its `tasks` make."""

    def __init__(self, layout: Layout, preset: Preset, *, still: bool) -> None:
        self._layout, self._preset, self._still = layout, preset, still
        block_s = preset.encoding.block_s
        window = math.ceil(STILL_WINDOW_S / block_s)
        self._lead_blocks = window * math.ceil(FORGET_S / (window * block_s))
        self._summary = Summary(layout, preset.encoding, still=still)
        self._sent = OfflineNodes(layout, preset).sent
        self.last_events: Sequence[Event] = ()

    def tasks(self, read: Read, duration_s: float) -> list[Callable[[], Part]]:
        """They may run anywhere, and in any order."""
        size = PART_LEADS * self._lead_blocks
        parts = max(round(duration_s / (size * self._preset.encoding.block_s)), 1)
        solve = partial(_solve, read, self._layout, self._preset, self._still, self._lead_blocks)
        cuts = [*range(0, parts * size, size), None]
        return [partial(solve, first or 0, stop) for first, stop in pairwise(cuts)]

    def estimates(self, parts: Iterable[Part]) -> Iterator[Estimate]:
        """From the parts in their order."""
        ids, warned = _TrackIds(self._lead_blocks), set[str]()
        for part in parts:
            for warning in part.warnings:
                if warning not in warned:
                    warned.add(warning)
                    log.warning("%s", warning)
            self._sent = _joined(self._sent, part.sent)
            for solved in part.own if self._still else ids.relabelled(part):
                self._summary.add(solved)
                yield within(solved.estimate, self._sent)
            if part.is_last:
                self.last_events = part.last_events
                return

    @property
    def result(self) -> Result:
        return self._summary.result(self._sent)


def _solve(
    read: Read, layout: Layout, preset: Preset, still: bool, lead: int, first: int, stop: int | None
) -> Part:
    """Blocks `first` to `stop`, after so many of lead-in."""
    block_s = preset.encoding.block_s
    run = OfflineRun(layout, preset, still=still, start_s=int(max(first - lead, 0) * block_s))
    nodes, summary = run.nodes, Summary(layout, preset.encoding, still=still)
    with _reader_warnings() as warnings:
        blocks = read(nodes)
        lead_in = [*map(_without_map, run.solved(islice(blocks, first - nodes.first_block)))]
        nodes.sent.wire_bytes = [0] * len(layout.names)
        nodes.sent.payload_bytes = [0] * len(layout.names)
        own = []
        for solved in run.solved(islice(blocks, stop and stop - first)):
            summary.add(solved)
            own.append(_without_map(solved))
    if own:
        sums = summary.result(nodes.sent)
        estimate = replace(own[-1].estimate, map=sums.map, spectrum=sums.spectrum)
        own[-1] = own[-1]._replace(estimate=estimate)
    is_last = stop is None or not own or own[-1].end_s < stop * block_s
    return Part(lead_in, own, nodes.sent, is_last, warnings, run.center.last_events())


def _joined(earlier: SentBytes, later: SentBytes) -> SentBytes:
    return replace(
        later,
        wire_bytes=[*map(add, earlier.wire_bytes, later.wire_bytes)],
        payload_bytes=[*map(add, earlier.payload_bytes, later.payload_bytes)],
    )


def _without_map(solved: Solved) -> Solved:
    return solved._replace(estimate=replace(solved.estimate, map=None, spectrum=None))


@contextmanager
def _reader_warnings() -> Iterator[list[str]]:
    """Collects this thread's, since the user does not see a worker's log."""
    warnings, thread = [], get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            warnings.append(record.getMessage())
        return True

    reader.log.addFilter(collect)
    try:
        yield warnings
    finally:
        reader.log.removeFilter(collect)


class _TrackIds:
    """Gives each part's tracks the ids that they had before its cut, and new ones the next."""

    def __init__(self, lead_blocks: int) -> None:
        self._latest: deque[Sequence[Source]] = deque(maxlen=lead_blocks)  # by block
        self._new = count(1)

    def relabelled(self, part: Part) -> Iterator[Solved]:
        ids = self._matched(part.lead_in)
        for solved in part.own:
            for source in solved.estimate.sources:
                if source.id not in ids:
                    ids[source.id] = next(self._new)
            sources = tuple(replace(s, id=ids[s.id]) for s in solved.estimate.sources)
            self._latest.append(sources)
            yield solved._replace(estimate=replace(solved.estimate, sources=sources))

    def _matched(self, lead_in: Sequence[Solved]) -> dict[int, int]:
        """Two tracks are one if both parts put them at one position at once. The latest counts."""
        ids: dict[int, int] = {}
        for solved, known in zip(reversed(lead_in), reversed(self._latest), strict=False):
            pairs = sorted(
                (distance_m, new.id, old.id)
                for new in solved.estimate.sources
                for old in known
                if (distance_m := math.dist(new.position, old.position)) < old.radius_m
            )
            for _, new_id, old_id in pairs:
                if old_id not in ids.values():
                    ids.setdefault(new_id, old_id)
        return ids
