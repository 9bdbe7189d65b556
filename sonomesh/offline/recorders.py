"""Channels from separate recorders, which started apart and drift, as nodes on their own clocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from fusion_center.jitter_buffer import JitterBuffer
from fusion_center.stages import Estimate
from fusion_center.sync.clock_model import ClockModel
from fusion_center.sync.clock_offsets import find_clocks, from_solution
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.observations import OLDEST_S, ObservationClusters
from fusion_center.tdoa.onset_alignment import rough_starts
from protocol.errors import InputError
from protocol.layout import Layout
from sonomesh.offline.nodes import OfflineNodes, SentBlock
from sonomesh.offline.pipeline import OfflineRun
from sonomesh.offline.resampling import Channel
from sonomesh.presets import Preset

MATCHED_S = 180.0  # of each channel's start; recorders may begin about half of this apart
CHECKED_S = 40.0  # the same, for channels that are said to share a clock
ONSET_ERROR_S = 0.06  # of a start that is found from onsets: two frames


class UnmatchedError(InputError):
    """Some recorder shares no sound with the others."""


@dataclass(frozen=True)
class RecorderClock:
    """When a recorder started, and how much faster it runs, against the first."""

    offset_s: float
    drift_ppm: float


class Recorders:
    """The timeline is the first channel's time. Channel n counts on clock n + 1."""

    def __init__(self, channels: Sequence[Channel], layout: Layout, preset: Preset) -> None:
        if not preset.encoding.scheme.marks_onsets:
            raise InputError(f"The preset {preset.name} cannot time a sound: use the default one.")
        self._channels, self._layout, self._preset = channels, layout, preset
        self.clocks: dict[str, RecorderClock] = {}  # by name, once `estimates` has aligned them

    def check_together(self) -> None:
        """Raise if the sound shows that they did not start together."""
        starts_s = self._starts_s(CHECKED_S)
        middle_s = np.median(list(starts_s.values()) or [0])
        reach_s = math.dist(*self._layout.bounds) / self._layout.speed_of_sound + ONSET_ERROR_S
        for channel, start_s in starts_s.items():
            if abs(start_s - middle_s) > reach_s:
                raise InputError(
                    f"The recording of {self._layout.names[channel]} seems to start "
                    f"{abs(start_s - middle_s):.1f} s apart from the others: for separate "
                    "recorders, add --track --free-clocks."
                )

    def observations(self) -> Iterator[tuple[ObservationClusters, SyncState]]:
        """The sounds so far and the rough clocks: after each `OLDEST_S`, and at the end."""
        starts_s, names = self._starts_s(MATCHED_S), self._layout.names
        if strangers := [name for channel, name in enumerate(names) if channel not in starts_s]:
            whose = ", ".join(strangers) if len(starts_s) > 1 else "any microphone"
            raise UnmatchedError(
                f"In the first {MATCHED_S:g} s, no sound of {whose} matches the others': give "
                "recordings of one event, started within a minute, and none silent or cut short."
            )
        # With no positions, the center only gathers observations.
        run = OfflineRun(replace(self._layout, unplaced=frozenset(names)), self._preset)
        synchronizer, due_s = run.center.synchronizer, OLDEST_S
        model = synchronizer.state.model
        for channel, name in enumerate(names):
            model.attach(name, channel + 1, starts_s[channel] - starts_s[0], 0)
        model.move(min(starts_s.values()) - starts_s[0])
        for _ in run.feed(self._blocks(run)):
            if model.time_s > due_s:
                due_s += OLDEST_S
                yield synchronizer.observations, synchronizer.state
        yield synchronizer.observations, synchronizer.state

    def estimates(self, run: OfflineRun) -> Iterator[Estimate]:
        """Align the recorders, and then feed a new run with them from the timeline's start."""
        synchronizer = run.center.synchronizer
        synchronizer.state = self._aligned()
        for estimate in run.feed(block for block in self._blocks(run) if block.number >= 0):
            if estimate.time_s < OLDEST_S:  # they improve with the sound, until they wander
                self.clocks = _recorder_clocks(synchronizer.state.model)
            yield estimate

    def _aligned(self) -> SyncState:
        """The clocks at the timeline's start, from the first stretch of sound that tells them."""
        need = None
        for observed, rough in self.observations():
            names = observed.best_heard(rough.model, self._layout.names)
            try:
                solved = find_clocks(observed.arrivals(rough.model, names), self._layout)
            except NotEnoughError as error:
                need = error
                continue
            state = from_solution(rough, *solved)
            state.model.move(0)
            return state
        raise InputError(f"Cannot align the recorders: {need}.")

    def _blocks(self, run: OfflineRun) -> Iterator[SentBlock]:
        """Each is cut by the clocks as the run's center then has them."""
        sync = run.center.synchronizer
        return run.nodes.on_own_clocks(
            self._channels, lambda clock, time_s: sync.state.model.block_offset(clock, time_s)
        )

    def _starts_s(self, until_s: float) -> dict[int, float]:
        encoding, nodes = self._preset.encoding, OfflineNodes(self._layout, self._preset)
        buffer, last = JitterBuffer(encoding, [], 0), 0
        blocks = nodes.on_own_clocks(self._channels, lambda *_: 0)
        for block in islice(blocks, math.ceil(until_s / encoding.block_s) + 1):
            last = block.number
            for channel, packet in block.packets:
                buffer.load(channel, packet)
        return rough_starts(buffer.close(last, last + 1))


def _recorder_clocks(model: ClockModel) -> dict[str, RecorderClock]:
    starts_s = [model.time_of(clock, 0) for clock in model.clocks.values()]
    drifts = [model.drift(clock) for clock in model.clocks.values()]
    return {
        name: RecorderClock(start_s - starts_s[0], 1e6 * (drifts[0] - drift))
        for name, start_s, drift in zip(model.clocks, starts_s, drifts, strict=True)
    }
