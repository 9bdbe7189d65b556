"""Resamples a card's sound to the host's clock, so that sample n is at n / 48,000 s of Unix time.

Hosts that follow GPS or PTP then count on one clock, however far apart they are.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from statistics import median

import numpy as np

from node.inputs.blocks import Block, Input, Timeline
from protocol.codec.encoding import SAMPLE_RATE
from protocol.delay_line import TAPS, DelayLine
from protocol.messages.packet import HOST_CLOCK, HOST_SETTLING_S
from protocol.sample_clock import SLOWEST, steady_s

log = logging.getLogger(__name__)

DRIFT_SECONDS = 60  # of readings give the card's drift, to a few ppm
OFFSET_SECONDS = 8  # and its offset: with more, samples that it loses would show too late
STEP_S = 0.002  # between two blocks, no clock that is disciplined moves by this much
SLEW_S = 1.0  # a smaller error of the resampling is made up over this long, with no click


class CardTimes:
    """When a card captured each sample. A block can come late but never early.

    So each second's least delayed block is kept. Their Theil-Sen slope is the card's drift, and the
    line with that slope is laid under the latest of them.
    """

    def __init__(self) -> None:
        self.drift = 0.0  # the host's seconds in one of the card's, less 1
        self._least: deque[tuple[float, float]] = deque(maxlen=DRIFT_SECONDS)  # count and offset

    @property
    def is_settled(self) -> bool:
        return len(self._least) > HOST_SETTLING_S + 1

    def observe(self, count: int, host_s: float) -> None:
        count_s = count / SAMPLE_RATE
        reading = count_s, host_s - count_s
        if not self._least or int(count_s) != int(self._least[-1][0]):
            self._fit_drift()
            self._least.append(reading)
        elif reading[1] < self._least[-1][1]:
            self._least[-1] = reading

    def count_at(self, host_s: float) -> float:
        latest = [*self._least][-OFFSET_SECONDS:]
        counts_s = (
            at_s + (host_s - offset_s - at_s) / (1 + self.drift) for at_s, offset_s in latest
        )
        return max(counts_s) * SAMPLE_RATE

    def host_s(self, count: float) -> float:
        count_s, latest = count / SAMPLE_RATE, [*self._least][-OFFSET_SECONDS:]
        return count_s + min(offset_s + self.drift * (count_s - at_s) for at_s, offset_s in latest)

    def _fit_drift(self) -> None:
        if len(self._least) > 2:
            counts_s, offsets_s = np.transpose(self._least)
            a, b = np.triu_indices(len(counts_s), k=1)
            slope = median((offsets_s[b] - offsets_s[a]) / (counts_s[b] - counts_s[a]))
            self.drift = float(np.clip(slope, -SLOWEST, SLOWEST))


class HostResampler:
    """Turns a card's blocks into blocks on the host's clock. No I/O: the time is an argument.

    `delay_s` is the card's capture delay. After a start, a loss of samples or a step of the host's
    clock, it gives nothing for `HOST_SETTLING_S`.
    """

    def __init__(self, delay_s: float = 0.0) -> None:
        self._delay_s = delay_s
        self._last: Block | None = None
        self._ahead_s = 0.0

    def resampled(self, block: Block, ahead_s: float) -> Block | None:
        """`ahead_s` is the host's Unix time less `steady_s()`, as the block came."""
        last, step_s = self._last, ahead_s - self._ahead_s
        self._last, self._ahead_s = block, ahead_s
        if last and abs(step_s) > STEP_S and self._times.is_settled:
            log.warning("This machine's clock stepped by %+.3f s: check its GPS or PTP.", step_s)
        follows = last and (last.clock, last.end_sample) == (block.clock, block.first_sample)
        if not follows or abs(step_s) > STEP_S:
            self._start_over(block)
        for line, samples in zip(self._lines, block.samples, strict=True):
            line.write(samples)
        self._times.observe(block.end_sample, block.arrived_s + ahead_s - self._delay_s)
        return self._read(block) if self._times.is_settled else None

    def _start_over(self, block: Block) -> None:
        self._times, self._origin = CardTimes(), block.first_sample
        self._lines = [DelayLine(4 * TAPS) for _ in block.samples]
        self._next = 0  # of the host's count
        self._position = -math.inf  # of that sample, in the card's count

    def _read(self, block: Block) -> Block | None:
        error = self._times.count_at(self._next / SAMPLE_RATE) - self._position
        if not abs(error) < STEP_S * SAMPLE_RATE:
            self._next = math.ceil(self._times.host_s(block.first_sample) * SAMPLE_RATE)
            self._position, error = self._times.count_at(self._next / SAMPLE_RATE), 0.0
        step = 1 / (1 + self._times.drift) + error / (SLEW_S * SAMPLE_RATE)
        if (count := int((block.end_sample - TAPS - self._position) / step)) < 1:
            return None
        rows = [line.read(self._position - self._origin, step, count) for line in self._lines]
        first, self._next = self._next, self._next + count
        self._position += count * step
        # Dated by its capture, so that the packets' stamps show the host's clock itself.
        return Block(HOST_CLOCK, first, np.array(rows), self._next / SAMPLE_RATE - self._ahead_s)


class HostClockInput:
    """Another input, on the host's clock."""

    def __init__(self, card: Input, delay_s: float = 0.0) -> None:
        self._card, self._resampler = card, HostResampler(delay_s)

    def __call__(self, timeline: Timeline) -> Generator[Block | None, None, None]:
        with closing(self._card(timeline)) as blocks:
            for block in blocks:
                yield block and self._resampler.resampled(block, _host_ahead_s())


def _host_ahead_s() -> float:
    """The middle one of three readings, as the thread may be held up within one."""
    return median(time.time() - steady_s() for _ in range(3))
