"""The events of a recording of any length, from what its nodes would have sent."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from fusion_center.center import FusionCenter
from fusion_center.diagnostics import FaultHistory
from fusion_center.event_search.locating import Locator
from fusion_center.events.detection import Span
from fusion_center.events.event import Event
from node.selection.cues import Cue
from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.layout import Layout
from sonomesh.offline.nodes import OfflineNodes, SentBytes
from sonomesh.presets import Preset


class EventRun:
    """One pass over a recording. Iterate over it once, and then read `traffic` and `faults`.

    Without spans it gives each event soon after its end. With spans it gives one item for each,
    in their order: its event, or None if too few microphones heard one.
    """

    def __init__(
        self,
        chunks: Iterable[Floats],
        sample_rate: float,
        layout: Layout,
        preset: Preset,
        spans: Sequence[Span] | None = None,
    ) -> None:
        for channel in {c for span in spans or () for c in span.channels or ()}:
            if not 0 <= channel < (count := len(layout.names)):
                raise InputError(f"A detection names channel {channel}: give 0 to {count - 1}.")
        self._center = FusionCenter(layout.sufficient(), preset, spans=spans)
        self._nodes = OfflineNodes(layout, preset)
        if spans is not None and layout.outdoors:
            self._nodes.listen_for(_cues(spans, layout, preset))
        self._blocks = self._nodes.with_gaps(chunks, sample_rate)
        self._faults, self._spans = FaultHistory(), spans

    def __iter__(self) -> Iterator[Event | None]:
        if self._spans is None:
            yield from self._events()
            return
        found: dict[int | None, Event] = {event.span: event for event in self._events()}
        yield from map(found.get, range(len(self._spans)))

    @property
    def traffic(self) -> SentBytes:
        """The bytes that each node would have sent."""
        return self._nodes.sent

    @property
    def faults(self) -> Mapping[int, str]:
        """A description of each faulty microphone or clock, by channel counted from 0."""
        return {**self._faults.lasting(), **self._center.events.faults}

    def _events(self) -> Iterator[Event]:
        center, block_s = self._center, self._center.method.encoding.block_s
        for block in self._blocks:
            for channel, packet in block.packets:
                center.load(channel, packet)
            end_s = (block.number + 1) * block_s
            estimate = center.solve(block.number, end_s, block.up)
            if estimate.note is None and not center.layout.outdoors:
                self._faults.add(estimate.faults, end_s - block_s, end_s)
            yield from estimate.events
        yield from center.events.finish()


def _cues(spans: Sequence[Span], layout: Layout, preset: Preset) -> list[list[Cue]]:
    """For each channel, when it may hear each of the detections that it is to locate."""
    locator = Locator(layout, preset.encoding)
    cues: list[list[Cue]] = [[] for _ in layout.names]
    for span in spans:
        channels = span.channels or ()
        reach_s = locator.reach_among(channels)
        for channel in channels if len(channels) >= layout.nodes_needed else range(len(cues)):
            cues[channel].append(Cue(span.start_s - reach_s, span.end_s + reach_s, span.band_hz))
    return cues


def find_events(
    chunks: Iterable[Floats],
    sample_rate: float,
    layout: Layout,
    preset: Preset,
    spans: Sequence[Span] | None = None,
) -> EventRun:
    """From chunks `(channels, samples)` on one timeline, with NaN where a recorder has no sound."""
    return EventRun(chunks, sample_rate, layout, preset, spans)
