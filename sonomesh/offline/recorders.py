"""Channels from separate recorders, which started apart and drift, as nodes on their own clocks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count

import numpy as np

from fusion_center.follower import span_blocks
from fusion_center.jitter_buffer import Block, make_window
from fusion_center.stages import Window
from fusion_center.sync.calibration import from_solution
from fusion_center.sync.clock_model import ClockModel
from fusion_center.sync.clock_offsets import find_clocks
from fusion_center.sync.coarse_alignment import CoarseAlignment
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.observations import OLDEST_S, ObservationClusters
from fusion_center.tdoa.onset_alignment import rough_starts
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.messages.packet import Stamp
from sonomesh.offline.pipeline import Channel, Mesh
from sonomesh.presets import Preset

MATCHED_S = 180.0  # of each channel's start; recorders may begin about half of this apart
CHECKED_S = 40.0  # the same, for channels that are said to share a clock
ONSET_ERROR_S = 0.06  # of a start that is found from onsets: two frames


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
        self.mesh = Mesh(layout, preset)  # of the latest pass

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

    def places(self) -> Iterator[tuple[ObservationClusters, SyncState]]:
        """The sounds so far and the rough clocks: after each `OLDEST_S`, and at the end."""
        starts_s, names = self._starts_s(MATCHED_S), self._layout.names
        if strangers := [name for channel, name in enumerate(names) if channel not in starts_s]:
            whose = ", ".join(strangers) if len(starts_s) > 1 else "any microphone"
            raise InputError(
                f"In the first {MATCHED_S:g} s, no sound of {whose} matches the others': give "
                "recordings of one event, started within a minute, and none silent or cut short."
            )
        lock, places, catcher = SyncState(), ObservationClusters(), CoarseAlignment()
        for channel, name in enumerate(names):
            lock.model.attach(name, channel + 1, starts_s[channel] - starts_s[0], 0)
        recover, due_s = lru_cache(2)(self._preset.frequency_solver), OLDEST_S
        for window, _ in self.windows(lambda: lock.model, early=True):
            lock.model.move(window.frame_times_s[-1])
            if sound := catcher.observe(lock, self._layout, window, recover):
                places.add(sound, lock.model)
            if lock.model.time_s > due_s:
                due_s += OLDEST_S
                yield places, lock
        yield places, lock

    def lock(self) -> SyncState:
        """The clocks at the timeline's start, from the first stretch of sound that tells them."""
        need = None
        for places, rough in self.places():
            arrivals = places.arrivals(
                rough.model, places.best_heard(rough.model, self._layout.names)
            )
            try:
                lock = from_solution(rough, *find_clocks(arrivals, self._layout))
            except NotEnoughError as error:
                need = error
                continue
            lock.model.move(0)
            return lock
        raise InputError(f"Cannot align the recorders: {need}.")

    def clocks(self, model: ClockModel) -> dict[str, RecorderClock]:
        starts_s = [model.time_of(clock, 0) for clock in model.clocks.values()]
        drifts = [model.state["drift", clock] for clock in model.clocks.values()]
        return {
            name: RecorderClock(start_s - starts_s[0], 1e6 * (drifts[0] - drift))
            for name, start_s, drift in zip(model.clocks, starts_s, drifts, strict=True)
        }

    def windows(
        self, model: Callable[[], ClockModel], *, early: bool = False
    ) -> Iterator[tuple[Window, list[str]]]:
        """Each window and who was recording, cut by the model as it then is.

        With `early`, also those from before the first channel began.
        """
        encoding, span = self._preset.encoding, span_blocks(self._preset.encoding)
        held: dict[int, Block] = {}
        for number, block, running in self._blocks(
            lambda c, time_s: model().block_offset(c + 1, time_s)
        ):
            held[number] = block
            held.pop(number - span, None)
            if early or number >= 0:
                window = make_window(encoding, held, range(number + 1 - span, number + 1))
                yield window, [self._layout.names[channel] for channel in running]

    def _starts_s(self, until_s: float) -> dict[int, float]:
        blocks = {}
        for number, block, _ in self._blocks(lambda *_: 0):
            blocks[number] = block
            if number * self._preset.encoding.block_s > until_s:
                break
        return rough_starts(make_window(self._preset.encoding, blocks, range(len(blocks))))

    def _blocks(
        self, cut_of: Callable[[int, float], int]
    ) -> Iterator[tuple[int, Block, list[int]]]:
        """Each block's number, its packets, and the channels that cover it."""
        mesh = self.mesh = Mesh(self._layout, self._preset)
        block_s = self._preset.encoding.block_s
        sources = [_Reader(channel()) for channel in self._channels]
        for channel, encoder in enumerate(mesh.encoders):
            encoder.restart(0, cut_of(channel, 0))
        for number in count(min(encoder.block for encoder in mesh.encoders)):
            packets: list[list[bytes]] = [[] for _ in sources]
            running = []
            for channel, (encoder, source) in enumerate(zip(mesh.encoders, sources, strict=True)):
                if encoder.block <= number and not source.has_ended:
                    running.append(channel)
                    encoder.cut = cut_of(channel, (number + 1) * block_s)
                    packets[channel] = encoder.push(source.take(encoder.missing))
                    packets[channel] += encoder.finish() if source.has_ended else []
            if all(source.has_ended for source in sources) and not running:
                return
            mesh.traffic.duration_s = (
                sum(e.next_sample for e in mesh.encoders) / len(sources) / SAMPLE_RATE
            )
            block = {
                channel: (replace(packet, packed_stamp=Stamp(channel + 1).pack()), tiles)
                for channel, (packet, tiles) in mesh.unpacked(packets).items()
                if packet.block == number
            }
            yield number, block, running


class _Reader:
    def __init__(self, pieces: Iterator[Floats]) -> None:
        self.has_ended = False
        self._pieces, self._held = pieces, np.zeros(0, np.float32)

    def take(self, samples: int) -> Floats:
        while len(self._held) < samples and not self.has_ended:
            piece = next(self._pieces, None)
            self.has_ended = piece is None
            self._held = self._held if piece is None else np.concatenate([self._held, piece])
        taken, self._held = self._held[:samples], self._held[samples:]
        return taken
