"""Runs a recording's events through a new fusion center."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fusion_center.center import FusionCenter
from fusion_center.journal import Calibrating, Changed, Received, Solved, Surveying
from fusion_center.network.status import Status, status_of
from fusion_center.network.traffic import ByteCounter
from fusion_center.stages import Estimate, Method
from protocol.errors import InputError
from sonomesh.live.recording import Entry, Header, TruthSeen, WallClock
from sonomesh.presets import Preset


class Replay:
    """As fast as it can. With `solvers`, it solves by those and not by the recorded ones."""

    def __init__(
        self,
        header: Header,
        entries: Iterator[Entry],
        path: Path,
        solvers: Preset | None = None,
    ) -> None:
        self._path, self._solvers = path, solvers
        self._entries = entries
        layout, method = header.setup.change(path)
        self.center = FusionCenter(layout, self._method(method), header.calibration, header.epoch)
        self.origin_unix_s = self._now_s = 0.0
        self._next = next(self._entries, None)
        self._counters: dict[str, ByteCounter] = defaultdict(ByteCounter)
        self._dropped_windows = 0
        self._first_s: float | None = None

    @property
    def is_over(self) -> bool:
        return self._next is None

    @property
    def played_s(self) -> float:
        """Since its first packet, which is late in the run if earlier parts are gone."""
        return self._now_s - (self._first_s or 0.0)

    def now_s(self) -> float:
        return self._now_s

    def status(self) -> Status:
        counters = [self._counters[name] for name in self.center.layout.names]
        status = status_of(self.center, counters, self._now_s)
        return replace(status, dropped_windows=self._dropped_windows)

    def truths(self) -> Iterator[TruthSeen]:
        while isinstance(self._next, TruthSeen):
            yield self._next
            self._next = next(self._entries, None)

    def step(self) -> Estimate | None:
        """Carry out the next event."""
        entry = self._next
        if entry is None or isinstance(entry, TruthSeen):
            return None
        if isinstance(entry, Received | Solved):
            if self._first_s is None:
                self._first_s = entry.time_s
            self._now_s = entry.time_s
        self._next = next(self._entries, None)
        return self._carry_out(entry)

    def _carry_out(self, entry: Entry) -> Estimate | None:
        match entry:
            case Received(time_s, channel, packet) if channel < len(self.center.links):
                self._counters[self.center.layout.names[channel]].count_message(len(packet), time_s)
                self.center.receive(channel, packet, time_s)
            case Solved(time_s, block, dropped):
                self._dropped_windows = dropped
                return self.center.solve(block, time_s)
            case Calibrating(position):
                self.center.calibrate(position)
            case Surveying(begun):
                self.center.survey(begun)
            case Changed(layout, method):
                self.center.change(layout, self._method(method))
            case WallClock(origin_s):
                self.origin_unix_s = origin_s
        return None

    def _method(self, recorded: Method) -> Method:
        """The packets are as they were sent, so only the solvers can change."""
        if self._solvers is None:
            return recorded
        if self._solvers.encoding.tiling != recorded.encoding.tiling:
            raise InputError(
                f"The preset {self._solvers.name} cannot read the {recorded.encoding.tiling} in "
                f"{self._path}: give a preset with the same base as the recording's."
            )
        return replace(self._solvers, encoding=recorded.encoding)
