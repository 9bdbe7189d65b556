"""Follows the sources through a recording, block by block, as the live fusion center would."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from fusion_center.follower import Estimate, Follower, span_blocks
from fusion_center.jitter_buffer import Block, make_window
from fusion_center.stages import Finding, PowerMap, Source, Spectrum
from fusion_center.sync.synchronizer import Synchronizer
from fusion_center.tdoa.observations import OLDEST_S
from fusion_center.timed_follower import TimedFollower
from fusion_center.tracking.clustering import Summary
from protocol.arrays import Floats
from protocol.layout import Layout
from sonomesh.offline.pipeline import Mesh, Result
from sonomesh.offline.recorders import RecorderClock, Recorders
from sonomesh.presets import Preset

MOST_SUMMED_UP = 1000  # tracks in the result; past this, the least heard is left out


class TrackedRun:
    """Read `estimates` once; `result` then sums them up. Its memory does not grow with time."""

    def __init__(self, layout: Layout, preset: Preset) -> None:
        self._layout = layout
        self._preset, self._encoding = preset, preset.encoding
        self.clocks: dict[str, RecorderClock] = {}
        self._mesh = Mesh(layout, preset)
        self._follower = Follower(layout, preset.frequency_solver, preset.spatial_solver)
        self._places: dict[int, Source] = {}
        self._weights: dict[int, float] = {}
        self._faults: dict[int, str] = {}
        self._pictures: Summary | None = None

    def estimates(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[Estimate]:
        """From chunks `(channels, samples)`, of which it reads no more than it needs."""
        held: dict[int, Block] = {}
        for number, block in enumerate(self._mesh.blocks(audio, sample_rate)):
            span = range(number + 1 - span_blocks(self._encoding), number + 1)
            held[number] = block
            window = make_window(self._encoding, held, span)
            held.pop(span.start, None)
            estimate = self._follower.estimate(window, len(self._layout.names))
            if estimate.time_s > (end_s := self._mesh.traffic.duration_s):  # a short last block
                estimate = replace(estimate, time_s=end_s)
            self._remember(estimate)
            yield estimate

    def free_estimates(self, recorders: Recorders) -> Iterator[Estimate]:
        """From separate recorders, which it first aligns; `clocks` then tells how."""
        synchronizer = Synchronizer(self._layout)
        synchronizer.state = recorders.lock()
        follower = TimedFollower(self._layout, self._preset, synchronizer)
        for window, running in recorders.windows(lambda: synchronizer.state.model):
            self._mesh = recorders.mesh
            self._remember(estimate := follower.estimate(window, running, 0))
            if estimate.time_s < OLDEST_S:  # they improve with the sound, until they wander
                self.clocks = recorders.clocks(synchronizer.state.model)
            yield estimate

    @property
    def result(self) -> Result:
        """Each track's last place, the most heard first, and the faults as last judged."""
        ids = sorted(self._weights, key=self._weights.__getitem__, reverse=True)
        frequencies_hz = self._encoding.frequencies_hz
        silence = Spectrum(frequencies_hz, np.zeros(len(frequencies_hz)))
        pictures = self._pictures or Summary(Finding((), PowerMap.empty(self._layout)), silence)
        sources = [self._places[number] for number in ids]
        return Result(sources, pictures.map, pictures.spectrum, self._faults, self._mesh.traffic)

    def _remember(self, estimate: Estimate) -> None:
        if estimate.note is None:  # else nothing was judged, as when most recorders have stopped
            self._faults = dict(estimate.faults)
        for source in estimate.sources:
            if source.id not in self._places and len(self._places) == MOST_SUMMED_UP:
                least = min(self._weights, key=self._weights.__getitem__)
                del self._places[least], self._weights[least]
            self._places[source.id] = source
            self._weights[source.id] = self._weights.get(source.id, 0) + source.confidence
        if estimate.map and estimate.spectrum:
            found = Finding((), estimate.map)
            if self._pictures:
                self._pictures.add(found, estimate.spectrum)
            else:
                self._pictures = Summary(found, estimate.spectrum)
