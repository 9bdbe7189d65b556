"""What one node's stamps say of its count, from the promptest packets and pings of each round.

An offset here is the time at which a sample reaches the node's program, less its count in seconds.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import Stamp

SHORTEST_ROUND_S = 4.0
LONGEST_ROUND_S = 64.0  # the promptest of more is prompter, but the crystals wander meanwhile
ROUND_SHARE = 0.6  # of the time so far: the first rounds must show the drift soon
FEWEST_TRIPS = 3  # each way, to judge their scatter
FLOOR_S = 25e-6  # of a round's error: whole samples, and the node's own reading of its count
FIRST_SCATTER_S = 100e-6  # a busy board hands its samples over unevenly
JUMP_S = 0.04  # an offset this far beyond what a trip allows is no drift


@dataclass(frozen=True)
class Reading:
    time_s: float
    offset_s: float
    error_s: float
    span_s: float


class _Bound(NamedTuple):
    time_s: float
    offset_s: float
    error_s: float


class Exchange:
    """`jump_s` is how far the latest trips put the offset from where it was expected, or 0."""

    def __init__(self, now_s: float) -> None:
        self.jump_s = self._miss_s = 0.0
        self.scatter_s = FIRST_SCATTER_S  # of the rounds, beyond what their own trips show
        self.heard_s = self.fitted_s = now_s
        self.start_over()

    def start_over(self) -> None:
        """Forget this round's trips, and go back to short rounds."""
        self._round_s, self._age_s = SHORTEST_ROUND_S, 0.0
        self._ups: list[tuple[float, float]] = []  # each a time, and an offset that is too high
        self._downs: list[tuple[float, float]] = []  # and too low

    def shift(self, seconds: float) -> None:
        """The timeline has moved by this much, which explains as much of the jump."""
        self.start_over()
        left_s = self.jump_s - seconds
        self.jump_s = left_s if abs(left_s) > JUMP_S else 0.0

    def add(self, stamp: Stamp, now_s: float, expected_s: float) -> None:
        """Take the stamp of a packet that came now, when the offset was expected to be this."""
        self.heard_s = now_s
        high_s = now_s - stamp.sent / SAMPLE_RATE
        low_s = -math.inf if stamp.ping_age is None else -stamp.ping_lead / SAMPLE_RATE
        # A trip may take any time, but never less than none.
        if high_s < expected_s - JUMP_S:
            self.jump_s = high_s - expected_s
        elif low_s > expected_s + JUMP_S:
            self.jump_s = low_s - expected_s
        elif stamp.ping_age is not None or self.jump_s < 0:
            self.jump_s = 0.0
        if not self.jump_s:
            self.fitted_s = now_s
            self._ups.append((now_s, high_s))
            if stamp.ping_age is not None:
                pinged_s = (stamp.sent - stamp.ping_age) / SAMPLE_RATE + low_s
                self._downs.append((pinged_s, low_s))

    def note(self, miss_s: float, deviation_s: float) -> float:
        """Learn the scatter from how far a round fell from the expected; give the last one's miss.

        A step misses alike twice running, and so adds nothing.
        """
        last_s, self._miss_s = self._miss_s, miss_s
        noise_s = 2 * min(abs(miss_s), abs(last_s), abs(miss_s - last_s))
        unforeseen = noise_s**2 - (2 * deviation_s) ** 2 + self.scatter_s**2
        self.scatter_s = math.sqrt((self.scatter_s**2 + max(unforeseen, 0)) / 2)
        return last_s

    def reading(self, drift: float) -> Reading | None:
        """The round's result once it is over: midway between the two ways' bounds."""
        if len(self._downs) < FEWEST_TRIPS:
            return None
        span_s = self._ups[-1][0] - self._ups[0][0]
        if span_s < self._round_s:
            return None
        up, down = _bound(self._ups, drift, 1), _bound(self._downs, drift, -1)
        time_s, offset_s = (up.time_s + down.time_s) / 2, (up.offset_s + down.offset_s) / 2
        error_s = math.hypot(up.error_s, down.error_s) / 2
        self._ups, self._downs = [], []
        self._age_s += span_s
        if error_s > FLOOR_S:
            self._round_s = min(max(ROUND_SHARE * self._age_s, SHORTEST_ROUND_S), LONGEST_ROUND_S)
        return Reading(time_s, offset_s, math.hypot(error_s, FLOOR_S), span_s)


def _bound(trips: list[tuple[float, float]], drift: float, side: int) -> _Bound:
    """The promptest trip's time, its offset less the wait it likely had, and the error of that.

    The next promptest trips are spaced by about that wait.
    """
    times_s, offsets_s = np.array(trips).T
    waits_s = side * (offsets_s - drift * (times_s - times_s[0]))
    order = waits_s.argsort()
    ranks = np.array([FEWEST_TRIPS - 1, max(len(order) // 4, FEWEST_TRIPS - 1)])
    spacings_s = (waits_s[order[ranks]] - waits_s[order[0]]) / ranks
    error_s = spacings_s.max() * (1 + FEWEST_TRIPS / len(order))
    return _Bound(times_s[order[0]], offsets_s[order[0]] - side * spacings_s[1], error_s)
