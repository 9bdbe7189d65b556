"""Tells what a count of samples reads at any moment, from when its readings arrive."""

import math
import sys
import time

from protocol.codec.encoding import SAMPLE_RATE

SLOWEST = 300e-6  # a crystal runs no slower than this against another
STEP_S = 0.05  # readings that stay later than this are not held up: the count has lost samples
STEP_AFTER_S = 2.0


def steady_s() -> float:
    """This machine's crystal, in seconds. Unlike `time.monotonic`, no time server bends it."""
    if sys.platform == "win32":
        return time.perf_counter()  # the performance counter, which is as steady
    return time.clock_gettime(time.CLOCK_MONOTONIC_RAW)


class SampleClock:
    """A reading can come late but never early, so the promptest recent one counts.

    >>> clock = SampleClock()
    >>> for count, now_s in [(0, 10.03), (4800, 10.1), (9600, 10.24)]:
    ...     _ = clock.observe(7, count, now_s)
    >>> round(clock.count_at(11.0), -2)
    48000
    """

    def __init__(self) -> None:
        self.id: int | None = None
        self._origin_s = 0.0  # when the count was 0
        self._observed_s = self._prompt_s = 0.0  # of the last reading, and the last prompt one
        self._least_late_s = math.inf  # of the readings since then
        self._count = 0

    def observe(self, clock: int, count: int, now_s: float) -> float:
        """The count of this clock read so a moment ago. Gives how late the reading came."""
        origin_s = now_s - count / SAMPLE_RATE
        if clock != self.id or count < self._count:
            self.id, self._origin_s = clock, origin_s
        self._origin_s = min(self._origin_s + SLOWEST * abs(now_s - self._observed_s), origin_s)
        late_s = origin_s - self._origin_s
        # A pause between two readings is no sign of a step: a backlog may follow it.
        if late_s < STEP_S or now_s - self._observed_s > STEP_AFTER_S:
            self._prompt_s, self._least_late_s = now_s, math.inf
        else:
            self._least_late_s = min(self._least_late_s, late_s)
        if now_s - self._prompt_s > STEP_AFTER_S:
            self._origin_s += self._least_late_s
            self._prompt_s, self._least_late_s = now_s, math.inf
        self._count, self._observed_s = count, now_s
        return origin_s - self._origin_s

    def count_at(self, now_s: float) -> int:
        return round((now_s - self._origin_s) * SAMPLE_RATE)
