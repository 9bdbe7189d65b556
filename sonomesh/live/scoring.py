"""Scores estimates against the simulator's truth. The estimator never sees that truth."""

import logging
import math
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import numpy as np
import zmq

from fusion_center.events.event import Event
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import ProtocolError
from protocol.sample_clock import SampleClock
from protocol.simulation import Point, Readings, Truth

log = logging.getLogger(__name__)

TRUTHS_KEPT = 1000  # messages: many seconds, where an estimate is about one second old
NEAR_S = 0.25  # a truth further from the estimate's sample says nothing about it
MAX_TRUTH_BYTES = 2**16


def pair_errors(found: Sequence[Point], true: Sequence[Point]) -> list[float | None]:
    """Each found position's distance in metres to its own true one; `None` where none is left.

    The pairing is the one with the least total distance.

    >>> pair_errors([(0, 0, 0), (5, 0, 0), (2, 0, 0)], [(2, 0, 1), (0, 0, 0)])
    [0.0, None, 1.0]
    """
    errors: list[float | None] = [None] * len(found)
    if len(found) == len(true) == 1:
        return [math.dist(found[0], true[0])]
    if found and true:
        # Late, as they are slow to load and a fusion center should restart quickly.
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        distances = cdist(found, true)
        for row, column in zip(*linear_sum_assignment(distances), strict=True):
            errors[row] = float(distances[row, column])
    return errors


class RunningMedian:
    """The median of any number of errors, in bounded memory.

    It counts values that are rounded to three digits and four decimals: at most 900 a decade.
    """

    def __init__(self) -> None:
        self.counts: Counter[float] = Counter()

    def add(self, value: float) -> None:
        self.counts[round(float(f"{value:.3g}"), 4)] += 1

    def median(self) -> float | None:
        if not self.counts:
            return None
        values, half = sorted(self.counts), self.counts.total() / 2
        ranks = list(accumulate(self.counts[value] for value in values))
        return round((values[bisect_left(ranks, half)] + values[bisect_right(ranks, half)]) / 2, 5)


class Scorer:
    """Remembers the recent truth, and the errors so far. No I/O."""

    def __init__(self) -> None:
        self.errors = RunningMedian()
        self.clock_errors_us = RunningMedian()
        self._clock = SampleClock()
        self.missed = 0  # sounding sources that an estimate lacked
        self.extra = 0  # positions beyond the sounding sources
        self._truths: deque[Truth] = deque(maxlen=TRUTHS_KEPT)

    @property
    def latest(self) -> Truth | None:
        return self._truths[-1] if self._truths else None

    def learn(self, truth: Truth, now_s: float) -> None:
        """Take a truth that came at this time on the estimates' timeline."""
        self._clock.observe(truth.run, truth.sample, now_s)
        if self._truths and truth.run != self._truths[-1].run:
            self._truths.clear()  # the simulator restarted, and so did its sample count
        self._truths.append(truth)

    def score_clocks(self, times_of: Callable[[Readings], list[float]]) -> None:
        """How far the estimator's times for one true instant scatter over the nodes."""
        if self._truths and len(times_s := times_of(self._truths[-1].clocks)) > 1:
            self.clock_errors_us.add(1e6 * float(np.std(times_s)))

    def score(self, time_s: float, found: Sequence[Point]) -> list[float | None]:
        """The errors of the positions found at a time; all `None` where its truth is unknown."""
        if (true := self._sounding(time_s)) is None:
            return [None] * len(found)
        self.missed += max(0, len(true) - len(found))
        self.extra += max(0, len(found) - len(true))
        errors = pair_errors(found, true)
        for error_m in errors:
            if error_m is not None:
                self.errors.add(error_m)
        return errors

    def score_event(self, event: Event, *, outdoors: bool) -> float | None:
        """Its distance to the nearest true source. Outdoors that is across, and is counted."""
        true, axes = self._sounding((event.start_s + event.end_s) / 2), 2 if outdoors else 3
        error_m = min(
            (math.dist(event.position[:axes], p[:axes]) for p in true or ()), default=None
        )
        if outdoors and error_m is not None:
            self.errors.add(error_m)
        return error_m

    def _sounding(self, time_s: float) -> list[Point] | None:
        sample = self._clock.count_at(time_s)
        truth = min(self._truths, key=lambda truth: abs(truth.sample - sample), default=None)
        if truth is None or abs(truth.sample - sample) > NEAR_S * SAMPLE_RATE:
            return None
        return [source.position for source in truth.sources if source.sounding]


class TruthSubscriber:
    """A subscription to the simulator's truth socket."""

    def __init__(self, host: str, port: int) -> None:
        self._address = f"tcp://{host}:{port}"
        self._warned = False
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.SUB)
        self._socket.rcvhwm = TRUTHS_KEPT
        self._socket.maxmsgsize = MAX_TRUTH_BYTES
        self._socket.subscribe(b"")
        self._socket.connect(self._address)

    def close(self) -> None:
        self._context.destroy(linger=0)

    def waiting(self) -> Iterator[Truth]:
        """The messages that have come."""
        for _ in range(TRUTHS_KEPT):
            if not self._socket.poll(0):
                return
            try:
                yield Truth.unpack(self._socket.recv())
            except ProtocolError:
                if not self._warned:
                    self._warned = True
                    log.warning(
                        "%s sends something other than the truth: give --truth the port after "
                        "the simulator's own.",
                        self._address,
                    )
