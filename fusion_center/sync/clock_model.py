"""The clocks as states of a Kalman filter, and what the network says of them.

A sample with count n was captured at n / 48,000 + offset on the timeline, and the offset moves
by the drift. The sample reaches its node's program a capture delay later.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fusion_center.sync.kalman import Gaussian, Key
from fusion_center.sync.two_way_time import JUMP_S, Reading
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import TIMELINE

# Deviations, before anything is known.
DRIFT = 100e-6  # cheap crystals
DELAY_S = 0.03
NEW_OFFSET_S = 1.0  # far wider than the first stamp, which then decides
WANDER = 0.03e-6  # of a drift in √s, as a room's temperature changes
DELAY_WANDER_S = 1e-6  # in √s: the two ways through a network do not stay alike
DRIFT_STEP = 30e-6  # of a clock that was found wrong: a board that warmed up
CUT_STEP = 48  # samples: a cut moves by whole milliseconds, and phases take the rest
UNUSUAL = 3.0  # deviations: a reading further off counts as if it were this far
KINDS = ("offset", "drift", "delay")  # of the states that the network tells of


@dataclass(eq=False)
class ClockModel:
    """The states hold at `time_s`. `clocks` gives each node's present clock."""

    state: Gaussian = field(default_factory=Gaussian)
    time_s: float = 0.0
    clocks: dict[str, int] = field(default_factory=dict)

    def unlocked(self) -> Self:
        """A copy that keeps what the network has told, and doubts what the sound has."""
        kept = [key for key in self.state.keys if key[0] in KINDS]
        model = type(self)(self.state.only(kept), self.time_s, dict(self.clocks))
        for clock in set(self.clocks.values()):
            model.forget_delay(clock)
        return model

    def block_offset(self, clock: int, time_s: float) -> int:
        """The count at which block 0 would start, at the clock's pace at this time."""
        return round(-self.offset_s(clock, time_s) * SAMPLE_RATE / CUT_STEP) * CUT_STEP

    def nodes_on(self, clock: int) -> list[str]:
        return [name for name, own in self.clocks.items() if own == clock]

    def count_clocks(self, names: Iterable[str]) -> int:
        """How many different clocks these nodes are known to count on."""
        return len({self.clocks[name] for name in names if name in self.clocks})

    def drift(self, clock: int) -> float:
        return self.state["drift", clock]

    def delay_s(self, name: str) -> float:
        return self.state["delay", name]

    def attach(self, name: str, clock: int, offset_s: float, now_s: float) -> None:
        """A node counts on a clock that is new to it, with about this offset plus delay."""
        self.detach([name])
        self.advance(now_s)
        if not self.nodes_on(clock):
            self.state.reset(("offset", clock), offset_s, NEW_OFFSET_S)
            self.state.reset(("drift", clock), 0, DRIFT)
        self.clocks[name] = clock
        self.state.reset(("delay", name), 0, DELAY_S)
        if len(self.nodes_on(clock)) == 1:
            self.read(name, Reading(now_s, offset_s, JUMP_S / 2, 0))

    def detach(self, names: Iterable[str]) -> None:
        """Forget these nodes, and any clock that was theirs alone."""
        nodes = self.clocks.keys() & set(names)
        clocks = {self.clocks.pop(name) for name in nodes} - set(self.clocks.values())
        gone: set[str | int] = {*nodes, *clocks}
        if gone:
            theirs = {(kind, who) for kind in KINDS for who in gone}
            self.state = self.state.only([key for key in self.state.keys if key not in theirs])

    def advance(self, now_s: float) -> None:
        if now_s > self.time_s:
            self.move(now_s)

    def move(self, time_s: float) -> None:
        """To any time: a recording's clocks are followed from its start once they are known."""
        elapsed_s, self.time_s = time_s - self.time_s, time_s
        wander = WANDER**2 * abs(elapsed_s)
        offsets, drifts = (self._indices(kind) for kind in ("offset", "drift"))
        mean, covariance = self.state.mean, self.state.covariance
        # The transition, in place, and then the noise of a drift that walks at random.
        mean[offsets] += elapsed_s * mean[drifts]
        covariance[offsets] += elapsed_s * covariance[drifts]
        covariance[:, offsets] += elapsed_s * covariance[:, drifts]
        covariance[offsets, offsets] += wander * elapsed_s**2 / 3
        covariance[offsets, drifts] += wander * elapsed_s / 2
        covariance[drifts, offsets] += wander * elapsed_s / 2
        covariance[drifts, drifts] += wander
        delays = self.state.at(("delay", name) for name in self.clocks)
        covariance[delays, delays] += DELAY_WANDER_S**2 * abs(elapsed_s)

    def shift(self, seconds: float, now_s: float) -> None:
        """The timeline itself has moved, as after a restart or a suspend; the clocks have not."""
        moved = [("offset", clock) for clock in set(self.clocks.values()) - {TIMELINE}]
        self.state.mean[self.state.at(moved)] += seconds
        self.state.loosen(dict.fromkeys(moved, JUMP_S))
        self.time_s = min(self.time_s + seconds, now_s)

    def nudge(self, clock: int, seconds: float) -> None:
        """Guess that a clock's samples were captured so much later, with no more certainty."""
        self.state.mean[self.state.keys["offset", clock]] += seconds
        self.state.mean[self.state.at(("delay", name) for name in self.nodes_on(clock))] -= seconds

    def forget_delay(self, clock: int) -> None:
        """Doubt how offset and delay share their sum, which is all that the network tells."""
        delays: dict[Key, float] = {("delay", n): -DELAY_S for n in self.nodes_on(clock)}
        self.state.loosen({("offset", clock): DELAY_S, **delays})

    def reopen(self, clock: int) -> None:
        """Doubt all of a clock that the sound has shown to be wrong."""
        self.forget_delay(clock)
        self.allow_clock_step(clock, DELAY_S, DRIFT_STEP)

    def allow_delay_step(self, name: str, step_s: float) -> None:
        self.state.loosen({("delay", name): step_s})

    def allow_clock_step(self, clock: int, step_s: float, drift_step: float) -> None:
        self.state.loosen({("offset", clock): step_s})
        self.state.loosen({("drift", clock): drift_step})

    def offset_sum(self, clock: int, time_s: float) -> dict[Key, float]:
        """The weights of the states that add up to a clock's offset at this time."""
        return {("offset", clock): 1.0, ("drift", clock): time_s - self.time_s}

    def offset_s(self, clock: int, time_s: float) -> float:
        return self.state["offset", clock] + self.drift(clock) * (time_s - self.time_s)

    def offsets_s(self, clocks: Iterable[int], time_s: float) -> Floats:
        return np.array([self.offset_s(clock, time_s) for clock in clocks])

    def time_of(self, clock: int, count_s: float) -> float:
        """When the sample with this count, in seconds, was captured."""
        ahead_s = count_s + self.state["offset", clock] - self.time_s
        return self.time_s + ahead_s / (1 - self.drift(clock))

    def relative_covariance(self, names: Sequence[str]) -> Floats:
        """Of these nodes' offsets, less their mean."""
        return self.state.about_mean([("offset", self.clocks[name]) for name in names])

    def drift_covariance(self, names: Sequence[str]) -> Floats:
        """Of these nodes' drifts, less their mean."""
        return self.state.about_mean([("drift", self.clocks[name]) for name in names])

    def surprise(self, name: str, reading: Reading) -> tuple[float, float]:
        """How far a reading lies from what was expected, and the deviation of that."""
        [row] = self._reading_row(name, reading)
        variance = row @ self.state.covariance @ row + reading.error_s**2
        return reading.offset_s - float(row @ self.state.mean), math.sqrt(variance)

    def read(self, name: str, reading: Reading) -> None:
        miss_s, deviation_s = self.surprise(name, reading)
        noise = reading.error_s**2 + max((miss_s / UNUSUAL) ** 2 - deviation_s**2, 0)
        rows = self._reading_row(name, reading)
        self.state.update(rows, np.array([reading.offset_s]), np.array([[noise]]))

    def _reading_row(self, name: str, reading: Reading) -> Floats:
        offset = self.offset_sum(self.clocks[name], reading.time_s)
        return self.state.rows([{**offset, ("delay", name): 1.0}])

    def _indices(self, kind: str) -> list[int]:
        return [self.state.keys[kind, clock] for clock in dict.fromkeys(self.clocks.values())]
