"""The fusion center's core: packets and the time go in, estimates come out. No I/O.

All times are on the timeline: seconds since the fusion center started.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from fusion_center.diagnostics import FaultTally, meter_faults, silent
from fusion_center.event_search.indoor import IndoorEvents
from fusion_center.event_search.outdoor import OutdoorEvents
from fusion_center.events.detection import Span
from fusion_center.events.event import Event as SoundEvent
from fusion_center.events.event import renumbered
from fusion_center.jitter_buffer import JitterBuffer
from fusion_center.journal import Calibrating, Changed, Event, Received, Solved, Surveying
from fusion_center.link_stats import LinkStats
from fusion_center.localization.array_geometry import unplaced_note
from fusion_center.localization.rooms import short_rooms, solve_rooms
from fusion_center.stages import Estimate, Finding, Method, PowerMap, Source, Window
from fusion_center.sync.claps import ClapFilter
from fusion_center.sync.storage import Calibration
from fusion_center.sync.synchronizer import DRIFTED, Synchronizer
from fusion_center.tracking.detections import Detection
from fusion_center.tracking.tracker import Tracker
from fusion_center.windowing import (
    MOVING_WINDOW_S,
    STILL_WINDOW_S,
    newest_sources,
    second_finds,
    still_sources,
)
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.control import Ping
from protocol.messages.packet import TIMELINE, Packet

REMINDER_S = 2.0  # how often to say that no node is there


class FusionCenter:
    """Jitter buffer, clock sync, frequency solver, spatial solver and tracker, in that order.

    The live service calls `receive` and `poll`. A replay or a recording knows which packets came
    in time, and calls `solve` itself. With `spans`, the events are those of these detections.
    """

    def __init__(
        self,
        layout: Layout,
        method: Method,
        calibration: Calibration | None = None,
        epoch: int = 0,
        spans: Sequence[Span] | None = None,
    ) -> None:
        self.layout, self.method = layout, method
        self.calibration = calibration  # as it was at the start
        self.journal: Callable[[Event], object] = lambda _: None
        self.epoch = epoch
        self._spans = spans
        self.synchronizer = Synchronizer(layout, calibration)
        self._tracker = Tracker()
        self._buffer = JitterBuffer(
            method.encoding, [LinkStats() for _ in layout.names], self.epoch
        )
        self._reported_s: float | None = None
        self._claps = ClapFilter()
        self._cut_short: tuple[SoundEvent, ...] = ()  # by a change, and not yet reported
        self._withheld = False  # whether the clocks were too poor for some source of this window
        self._begin()

    def change(self, layout: Layout, method: Method) -> None:
        """Go on with other nodes or settings. Nodes keep their counts and clocks by name."""
        self.journal(Changed(layout, method))
        names = self.layout.names
        channels = {old: layout.names.index(n) for old, n in enumerate(names) if n in layout.names}
        self._cut_short = tuple(renumbered(event, channels) for event in self.last_events())
        known = dict(zip(self.layout.names, self.links, strict=True))
        links = [known.get(name) or LinkStats() for name in layout.names]
        if method.encoding != self.method.encoding:
            self.epoch += 1
        self.layout, self.method = layout, method
        self._buffer = self._buffer.changed(method.encoding, links, self.epoch)
        self.synchronizer.rearrange(layout)
        self._begin()

    @property
    def links(self) -> list[LinkStats]:
        return self._buffer.links

    @property
    def dropped_windows(self) -> int:
        """Windows left unsolved because a newer one was already due."""
        return self._buffer.dropped_windows

    @property
    def still_blocks(self) -> int:
        """The most blocks that `solve_still` should be given at a time."""
        return math.ceil(STILL_WINDOW_S / self.method.encoding.block_s)

    def receive(self, channel: int, data: bytes, now_s: float) -> None:
        """Take a node's packet. A bad one is counted and never raises."""
        self.journal(Received(now_s, channel, data))
        if packet := self._buffer.receive(channel, data, now_s):
            stamp = packet.stamp(self.method.encoding.block_samples)
            self.synchronizer.add_stamp(self.layout.names[channel], stamp, now_s)

    def load(self, channel: int, packet: Packet) -> None:
        """Take a packet of a recording. It crossed no network, so its stamp times nothing."""
        self._buffer.load(channel, packet)
        if packet.clock == TIMELINE:
            stamp = packet.stamp(self.method.encoding.block_samples)
            self.synchronizer.add_stamp(self.layout.names[channel], stamp, 0.0)

    def calibrate(self, position: Sequence[float] | None) -> None:
        """Take claps to come from this position until enough agree; None gives that up."""
        self.journal(Calibrating(position))
        self.synchronizer.calibrate(position)

    def survey(self, begun: bool) -> None:
        """Gather arrivals anew for a survey, or end that."""
        self.journal(Surveying(begun))
        self.synchronizer.survey(begun)

    def ping(self, channel: int, now_s: float) -> Ping:
        clock, cut = self.synchronizer.block_offset(self.layout.names[channel], now_s)
        return Ping(epoch=self.epoch, sample=round(now_s * SAMPLE_RATE), clock=clock, cut=cut)

    def poll(self, now_s: float) -> Estimate | None:
        """Solve the newest window that is due, if there is one."""
        if self._reported_s is None:
            self._reported_s = now_s
        block = self._buffer.due(now_s, patient=self.layout.outdoors)
        if block is None and (now_s - self._reported_s < REMINDER_S or self._up(now_s)):
            return None
        self._reported_s = now_s
        self.journal(Solved(now_s, block, self.dropped_windows))
        return self.solve(block, now_s)

    def solve(self, block: int | None, now_s: float, up: Sequence[str] | None = None) -> Estimate:
        """What sounds in this block, by the packets so far from the nodes that are `up`.

        The estimate's time is that of its strongest source, which so needs no guess of motion.
        """
        up = self._up(now_s) if up is None else up
        estimate = self._solve(block, now_s, up)
        estimate = replace(estimate, events=(*self._cut_short, *estimate.events))
        self._cut_short = ()
        channel, sync = self.layout.names.index, self.synchronizer
        faults = {**estimate.faults, **{channel(n): fault for n, fault in sync.faults.items()}}
        found = {channel(name): position for name, position in sync.found.items()}
        return replace(
            estimate, faults=faults, found=found, room_notes=short_rooms(sync.layout, up)
        )

    def _solve(self, block: int | None, now_s: float, up: Sequence[str]) -> Estimate:
        if block is None:
            return Estimate(now_s, len(up), note=self._obstacle(None, up))
        if isinstance(self.events, OutdoorEvents):
            return self._solve_outdoors(self.events, block, up)
        window = self._buffer.close(
            block, math.ceil(MOVING_WINDOW_S / self.method.encoding.block_s)
        )
        frames_s = window.last_block.frame_times_s
        self._claps.follow(self.synchronizer.clap_calibration, frames_s[-1])
        if note := self._obstacle(window, up):
            return Estimate(float(frames_s.mean()), len(up), note=note)
        self._withheld = False
        expected = self._tracker.expected(float(frames_s.mean()))
        found = newest_sources(window, partial(self._locate, expected=expected))
        metered = meter_faults(window, self.layout, found.sources)
        self._tally.add({**found.faults, **metered}, found.sources)
        detections = [Detection.of(source, frames_s) for source in found.sources]
        detections = self._claps.without_claps(detections)
        time_s = detections[0].time_s if detections else float(frames_s.mean())
        sources = self._tracker.update(detections, time_s)
        note = f"Synchronising: {DRIFTED}." if self._withheld and not sources else None
        spectrum = self._recover(window.last_block).spectrum
        events, faults = tuple(self.events.add(window.last_block, sources)), self._tally.faults
        return Estimate(time_s, len(up), sources, found.map, spectrum, note, faults, events=events)

    def _solve_outdoors(self, finder: OutdoorEvents, block: int, up: Sequence[str]) -> Estimate:
        window = replace(self._buffer.close(block, 1), is_aligned=False)
        note = self._obstacle(window, up)
        spectra = self.synchronizer.compensate(window, self._recover(window))
        events = self._doubted(finder.add(spectra, window.first_frame))
        time_s, faults = float(window.frame_times_s.mean()), silent(self.links) | finder.faults
        return Estimate(time_s, len(up), (), None, spectra.spectrum, note, faults, events=events)

    def last_events(self) -> tuple[SoundEvent, ...]:
        """Those that are still open when a live run ends."""
        return (*self._cut_short, *self._doubted(self.events.finish()))

    def _doubted(self, found: Sequence[SoundEvent]) -> tuple[SoundEvent, ...]:
        return tuple(self.synchronizer.host_clocks.doubted(each, self.layout) for each in found)

    def solve_still(self, block: int, blocks: int, up: Sequence[str]) -> Estimate:
        """All that sounds in so many blocks up to this one, if nothing moves.

        The sources are not tracked, and one may be listed more than once.
        """
        window = self._buffer.close(block, blocks)
        time_s = float(window.frame_times_s.mean())
        if note := self._obstacle(window, up):
            return Estimate(time_s, len(up), note=note)
        spectrum = self._recover(window).spectrum
        whole, *parts = still_sources(window, self._locate)
        sources = (*whole.sources, *second_finds(parts))
        faults = {**whole.faults, **meter_faults(window, self.layout, sources)}
        return Estimate(time_s, len(up), sources, whole.map, spectrum, faults=faults)

    def _begin(self) -> None:
        """With this layout and method."""
        self._recover = lru_cache(2)(self.method.frequency_solver)  # for clocks and sources both
        self._tally = FaultTally(self.layout)
        self.events: IndoorEvents | OutdoorEvents = IndoorEvents(self.layout, self._spans)
        if self.layout.outdoors:
            self.events = OutdoorEvents(self.layout, self.method.encoding, self._spans)

    def _obstacle(self, window: Window | None, up: Sequence[str]) -> str | None:
        """Let the clocks learn from the window; then say why it can give no position, if so."""
        needed = self.layout.nodes_needed
        if window and len(up) >= needed:
            self.synchronizer.update(window, self._recover, up)
        unplaced = [name for name in up if name in self.synchronizer.layout.unplaced]
        if unplaced and len(up) - len(unplaced) < needed:
            return unplaced_note(unplaced)
        if window is None or len(up) < needed:
            return f"Too few nodes for a position: {len(up)} of the {needed} needed."
        reason = self.synchronizer.why_unsynchronized
        return reason and f"Synchronising: {reason}."

    def _locate(self, window: Window, expected: tuple[Source, ...] = ()) -> Finding:
        if sum(map(bool, window.tiles.values())) < self.layout.nodes_needed:
            return Finding((), PowerMap.empty(self.layout))
        spectra = self.synchronizer.compensate(window, self._recover(window))
        spectra = replace(spectra, expected=expected)
        found = solve_rooms(self.method.spatial_solver, spectra, self.synchronizer.layout)
        sources = self.synchronizer.review(window, found.sources)
        self._withheld |= len(sources) < len(found.sources)
        return replace(found, sources=sources)

    def _up(self, now_s: float) -> list[str]:
        links = zip(self.layout.names, self.links, strict=True)
        return [name for name, link in links if link.is_up(now_s)]
