"""Each clock's offset and drift, and each node's capture delay, as states of a Kalman filter.

A sample with count n was captured at n / 48,000 + offset on the timeline, and reaches its node's
program a capture delay later. The offset moves by the drift, which is a random walk: the two-state
clock model (Zucca and Tavella 2005).
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fusion_center.sync.kalman import KalmanFilter, Key
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import TIMELINE

# Standard deviations.
DRIFT = 100e-6  # of cheap crystals
DELAY_S = 0.03  # of a capture delay
NEW_OFFSET_S = 1.0  # far wider than the first stamp, which then decides
WANDER = 0.03e-6  # of a drift in √s, as a room's temperature changes
DELAY_WANDER_S = 1e-6  # in √s: the two ways through a network do not stay alike
DRIFT_STEP = 30e-6  # of a clock that was found wrong: a board that warmed up
REOPENED_DRIFT = 3e-6  # of a card's drift about its last, as its board cooled meanwhile
STALL_S = 150e-6  # between the cards' losses in one stall; the network shows larger ones

JUMP_S = 0.04  # a change of offset this large is no drift
BLOCK_STEP = 48  # samples: a block offset moves by whole milliseconds, and phases take the rest
LARGEST_Z = 3.0  # a measurement further off counts for less, as if it had this z-score
KINDS = ("offset", "drift", "delay")  # of the states that the network measures


class Measurement(NamedTuple):
    """Of a node's clock offset plus capture delay, by the network."""

    time_s: float
    offset_s: float
    std_s: float


class Drift(NamedTuple):
    """Of a node's clock, by the network."""

    mean: float
    std: float


def clock_keys(clocks: Mapping[str, int]) -> list[Key]:
    """Each clock's offset and drift, and then each node's delay."""
    keys = [(kind, c) for c in dict.fromkeys(clocks.values()) for kind in KINDS[:2]]
    return [*keys, *(("delay", name) for name in clocks)]


@dataclass(eq=False)
class ClockModel:
    """The states hold at `time_s`. `clocks` gives each node's present clock.

    `steps` counts how often each clock has been allowed a step.
    """

    filter: KalmanFilter = field(default_factory=KalmanFilter)
    time_s: float = 0.0
    clocks: dict[str, int] = field(default_factory=dict)
    steps: Counter[int] = field(default_factory=Counter)

    def of(self, names: Iterable[str]) -> Self:
        """A copy with these nodes' clocks and delays alone."""
        clocks = {name: self.clocks[name] for name in names if name in self.clocks}
        return type(self)(self.filter.marginal(clock_keys(clocks)), self.time_s, clocks)

    def without_acoustics(self, owners: Collection[str]) -> Self:
        """A copy that forgets what sound, not the network, told of these nodes or subarrays."""
        keys = (key for key in self.filter.keys if key[0] in KINDS or key[1] not in owners)
        model = type(self)(self.filter.marginal(keys), self.time_s, dict(self.clocks))
        for clock in {clock for name, clock in self.clocks.items() if name in owners}:
            model.forget_delay(clock)
        return model

    def block_offset(self, clock: int, time_s: float) -> int:
        """The count at which block 0 would start, at the clock's pace at this time."""
        return round(-self.offset_s(clock, time_s) * SAMPLE_RATE / BLOCK_STEP) * BLOCK_STEP

    def nodes_on(self, clock: int) -> list[str]:
        return [name for name, own in self.clocks.items() if own == clock]

    def drift(self, clock: int) -> float:
        return self.filter["drift", clock]

    def offset_s(self, clock: int, time_s: float) -> float:
        return self.filter["offset", clock] + self.drift(clock) * (time_s - self.time_s)

    def offsets_s(self, clocks: Iterable[int], time_s: float) -> Floats:
        return np.array([self.offset_s(clock, time_s) for clock in clocks])

    def offset_weights(self, clock: int, time_s: float) -> dict[Key, float]:
        """The weights of the states that add up to a clock's offset at this time."""
        return {("offset", clock): 1.0, ("drift", clock): time_s - self.time_s}

    def time_of(self, clock: int, count_s: float) -> float:
        """When the sample with this count, in seconds, was captured."""
        ahead_s = count_s + self.filter["offset", clock] - self.time_s
        return self.time_s + ahead_s / (1 - self.drift(clock))

    def relative_covariance(self, names: Sequence[str], kind: str = "offset") -> Floats:
        """Of these nodes' offsets or drifts, less their mean."""
        return self.filter.centred_covariance([(kind, self.clocks[name]) for name in names])

    def offset_stds_s(self, names: Sequence[str], against: Collection[str] = ()) -> Floats:
        """Of these nodes' offsets, less the mean of those of them that are `against`, or of all."""
        covariance = self.relative_covariance(names)
        chosen = np.array([not against or name in against for name in names], float)
        shared = covariance @ (weights := chosen / max(chosen.sum(), 1))
        return np.asarray(np.sqrt(np.abs(covariance.diagonal() - 2 * shared + weights @ shared)))

    def drift_stds(self, names: Sequence[str]) -> Floats:
        return np.sqrt(np.abs(self.relative_covariance(names, "drift").diagonal()))

    def attach(self, name: str, clock: int, offset_s: float, now_s: float) -> None:
        """A node counts on a clock that is new to it, with about this offset plus delay."""
        drift = self._next_drift(name)
        self.detach([name])
        self.advance(now_s)
        self.clocks[name] = clock
        self.filter.reset({("delay", name): (0, DELAY_S)})
        if self.nodes_on(clock) == [name]:
            self.filter.reset(
                {("offset", clock): (offset_s, NEW_OFFSET_S), ("drift", clock): drift}
            )
            self.update({name: Measurement(now_s, offset_s, JUMP_S / 2)})

    def _next_drift(self, name: str) -> tuple[float, float]:
        """The prior of a node's next clock. A card that reopens has the crystal that it had."""
        if self.clocks.get(name, TIMELINE) == TIMELINE:
            return 0, DRIFT
        old = self.filter.marginal([("drift", self.clocks[name])])
        return old.mean.item(), math.sqrt(old.covariance.item() + REOPENED_DRIFT**2)

    def detach(self, names: Iterable[str]) -> None:
        """Forget these nodes, and any clock that was theirs alone."""
        nodes = self.clocks.keys() & set(names)
        clocks = {self.clocks.pop(name) for name in nodes} - set(self.clocks.values())
        for clock in clocks:
            del self.steps[clock]
        if gone := {(kind, whose) for kind in KINDS for whose in (*nodes, *clocks)}:
            self.filter = self.filter.marginal(key for key in self.filter.keys if key not in gone)

    def advance(self, now_s: float) -> None:
        if now_s > self.time_s:
            self.move(now_s)

    def move(self, time_s: float) -> None:
        """The filter's prediction step. It may go back, to follow a recording from its start."""
        elapsed_s, self.time_s = time_s - self.time_s, time_s
        clocks, wander = set(self.clocks.values()), WANDER**2 * abs(elapsed_s)
        offsets, drifts = (self.filter.indices((kind, c) for c in clocks) for kind in KINDS[:2])
        delays = self.filter.indices(("delay", name) for name in self.clocks)
        mean, covariance = self.filter.mean, self.filter.covariance
        # x = F x and P = F P Fᵀ + Q, in place, as F is nearly the identity.
        mean[offsets] += elapsed_s * mean[drifts]
        covariance[offsets] += elapsed_s * covariance[drifts]
        covariance[:, offsets] += elapsed_s * covariance[:, drifts]
        covariance[offsets, offsets] += wander * elapsed_s**2 / 3
        covariance[offsets, drifts] += wander * elapsed_s / 2
        covariance[drifts, offsets] += wander * elapsed_s / 2
        covariance[drifts, drifts] += wander
        covariance[delays, delays] += DELAY_WANDER_S**2 * abs(elapsed_s)

    def innovation(self, name: str, measured: Measurement | Drift) -> tuple[float, float]:
        """A measurement's z − Hx, and the standard deviation of that."""
        weights = self._measured_weights(name, measured)
        own, row = self.filter.marginal(weights), np.array([*weights.values()])
        *_, value, std = measured
        return value - float(row @ own.mean), math.sqrt(row @ own.covariance @ row + std**2)

    def update(self, measured: Mapping[str, Measurement | Drift]) -> None:
        rows = self.filter.rows([self._measured_weights(*each) for each in measured.items()])
        innovations, stds = np.transpose([self.innovation(*each) for each in measured.items()])
        noise = np.square([std for *_, std in measured.values()])
        noise += np.maximum((innovations / LARGEST_Z) ** 2 - stds**2, 0)
        self.filter.update(rows, innovations, np.diag(noise))

    def shift_timeline(self, seconds: float, now_s: float) -> None:
        """The timeline has moved against all the clocks, as after a restart, suspend or stall."""
        moved = [("offset", clock) for clock in set(self.clocks.values()) - {TIMELINE}]
        self.filter.mean[self.filter.indices(moved)] += seconds
        self.filter.add_noise(dict.fromkeys(moved, JUMP_S))
        self.time_s += seconds
        if seconds > 0:  # the cards stood still, as in a stall, and no two for just as long
            for key in moved:
                self.filter.add_noise({key: STALL_S})
        if self.time_s > now_s:  # what was predicted over the stall did not happen
            self.move(now_s)

    def shift_capture(self, clock: int, seconds: float) -> None:
        """Guess that a clock's samples were captured so much later, with no more certainty."""
        self.filter.mean += self.filter.rows([self._capture_step(clock, seconds)])[0]

    def forget_delay(self, clock: int) -> None:
        """Forget how offset and delay share their sum, which is all that the network measures."""
        self.filter.add_noise(self._capture_step(clock, DELAY_S))

    def allow_step(self, clock: int, step_s: float = DELAY_S, drift: float = DRIFT_STEP) -> None:
        """Allow for a step of about this size in a clock's offset, and in its drift."""
        self.filter.add_noise({("offset", clock): step_s})
        self.filter.add_noise({("drift", clock): drift})
        self.steps[clock] += 1

    def _measured_weights(self, name: str, measured: Measurement | Drift) -> dict[Key, float]:
        if isinstance(measured, Drift):
            return {("drift", self.clocks[name]): 1.0}
        return self.offset_weights(self.clocks[name], measured.time_s) | {("delay", name): 1.0}

    def _capture_step(self, clock: int, seconds: float) -> dict[Key, float]:
        return {
            ("offset", clock): seconds,
            **{("delay", n): -seconds for n in self.nodes_on(clock)},
        }
