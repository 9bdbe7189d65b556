"""Feeds a recording's packets to a fusion center, and sums up its estimates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fusion_center.center import FusionCenter
from fusion_center.diagnostics import FaultHistory
from fusion_center.localization.rooms import short_rooms
from fusion_center.stages import Estimate, PowerMap, Source, Spectrum
from fusion_center.tracking.clustering import StillSummary, TrackSummary
from protocol.arrays import Floats
from protocol.codec.encoding import Encoding
from protocol.layout import Layout
from sonomesh.offline.nodes import OfflineNodes, SentBlock, SentBytes
from sonomesh.presets import Preset


@dataclass(frozen=True, eq=False)
class Result:
    """What was found in a whole recording.

    Attributes:
        sources: The sources, strongest first. There are none if nothing was heard.
        map: The source power over the search region.
        spectrum: The power that the frequency solver recovered.
        faults: A description of each faulty microphone, by channel counted from 0.
        traffic: The bytes that each node would have sent.
        note: Why there is no source, if the sound lies above the nodes' band.
        room_notes: Why a room can give no position, by its name.
    """

    sources: Sequence[Source]
    map: PowerMap
    spectrum: Spectrum
    faults: Mapping[int, str]
    traffic: SentBytes
    note: str | None = None
    room_notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def bytes_per_node_s(self) -> float:
        """The mean over the nodes of the bytes a second on the wire."""
        return self.traffic.bytes_per_node_s


class Solved(NamedTuple):
    """An estimate, and the stretch of the recording that it is of."""

    estimate: Estimate
    start_s: float
    end_s: float


class Summary:
    """Sums up a recording's estimates, in memory that does not grow with its length."""

    def __init__(self, layout: Layout, encoding: Encoding, *, still: bool) -> None:
        self._sources = StillSummary() if still else TrackSummary()
        self._faults = FaultHistory()
        self._map = PowerMap.empty(layout)
        self._encoding, self._room_notes = encoding, short_rooms(layout, layout.names)
        self._spectrum: Spectrum | None = None

    def add(self, solved: Solved) -> None:
        estimate = solved.estimate
        if estimate.note is None:  # else nothing was judged, as when most recorders have stopped
            self._faults.add(estimate.faults, solved.start_s, solved.end_s)
        for source in estimate.sources:
            self._sources.add(source)
        if estimate.map:
            self._map = _added(self._map, estimate.map)
        if spectrum := estimate.spectrum:
            earlier = self._spectrum.power if self._spectrum else 0
            self._spectrum = replace(spectrum, power=spectrum.power + earlier)

    def result(self, sent: SentBytes) -> Result:
        frequencies_hz = self._encoding.frequencies_hz
        spectrum = self._spectrum or Spectrum(frequencies_hz, np.zeros(len(frequencies_hz)))
        sources, faults = self._sources.sources, self._faults.lasting()
        return Result(sources, self._map, spectrum, faults, sent, room_notes=self._room_notes)


class OfflineRun:
    """One pass over a recording, by its own nodes and fusion center; `result` sums it up.

    With `still`, the sources are taken not to move, and the center solves long windows. The audio
    that it is given begins `start_s` into the recording.
    """

    def __init__(
        self, layout: Layout, preset: Preset, *, still: bool = False, start_s: int = 0
    ) -> None:
        self.nodes = OfflineNodes(layout, preset, start_s)
        self.center = FusionCenter(layout, preset)
        self._still = still
        self._summary = Summary(layout, preset.encoding, still=still)

    def estimates(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[Estimate]:
        """From chunks `(channels, samples)` of channels that share a clock."""
        return self.estimates_of(self.nodes.on_one_clock(audio, sample_rate))

    def estimates_of(self, blocks: Iterable[SentBlock]) -> Iterator[Estimate]:
        """From what this run's nodes send on one clock."""
        return (within(estimate, self.nodes.sent) for estimate in self.feed(blocks))

    def feed(self, blocks: Iterable[SentBlock]) -> Iterator[Estimate]:
        """The estimates that these blocks give, each added to the result."""
        for solved in self.solved(blocks):
            self._summary.add(solved)
            yield solved.estimate

    def solved(self, blocks: Iterable[SentBlock]) -> Iterator[Solved]:
        """Load each block into the center, and have it solve each window that is complete."""
        size = self.center.still_blocks if self._still else 1
        held: list[SentBlock] = []
        for block in blocks:
            if held and block.up != held[-1].up:  # else one that has stopped would seem deaf
                yield self._solve(held)
                held = []
            for channel, packet in block.packets:
                self.center.load(channel, packet)
            held.append(block)
            if (block.number + 1) % size == 0:  # the same windows, wherever the pass began
                yield self._solve(held)
                held = []
        if held:
            yield self._solve(held)

    @property
    def result(self) -> Result:
        return self._summary.result(self.nodes.sent)

    def _solve(self, blocks: Sequence[SentBlock]) -> Solved:
        last, block_s = blocks[-1], self.center.method.encoding.block_s
        start_s, end_s = blocks[0].number * block_s, (last.number + 1) * block_s
        if self._still:
            return Solved(
                self.center.solve_still(last.number, len(blocks), last.up), start_s, end_s
            )
        return Solved(self.center.solve(last.number, end_s, last.up), start_s, end_s)


def locate_blocks(
    audio: Iterable[Floats], sample_rate: float, layout: Layout, preset: Preset
) -> Result:
    """Locate still sources in a recording that comes in chunks `(channels, samples)`."""
    run = OfflineRun(layout, preset, still=True)
    for _ in run.estimates(audio, sample_rate):
        pass
    return run.result


def within(estimate: Estimate, sent: SentBytes) -> Estimate:
    """With a time inside the recording, whose last block may be short."""
    return replace(estimate, time_s=min(estimate.time_s, sent.duration_s))


def _added(one: PowerMap, other: PowerMap) -> PowerMap:
    """The grid follows the number of channels heard; where two differ, the finer one stays."""
    if one.power.shape == other.power.shape:
        return replace(other, power=one.power + other.power)
    return max(one, other, key=lambda candidate: candidate.power.size)
