"""Turns a sound card's buffers into blocks at 48 kHz, on a count that never slips. No I/O."""

import numpy as np
import soxr

from node.inputs.blocks import Block
from node.inputs.rate_meter import RateMeter
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import new_clock_id
from protocol.sample_clock import STEP_AFTER_S, STEP_S, SampleClock

# A count that stays late has lost samples. That must show before `SampleClock` steps to follow it.
BEHIND_S = STEP_AFTER_S / 2


class SampleCounter:
    """Starts a new clock wherever an unknown number of samples may be missing.

    So it does when the card proves to run at another `rate`, and then resamples from that.
    """

    def __init__(self, rate: int, channels: int) -> None:
        self.rate: float = rate
        self._channels = channels
        self._meter = RateMeter(rate)
        self._pace = SampleClock()
        self._on_time_s = 0.0
        self._restart()

    def _restart(self) -> None:
        self._clock = new_clock_id()
        self._taken = self._given = 0
        self._held: list[Block] = []
        self._resampler = soxr.ResampleStream(self.rate, SAMPLE_RATE, self._channels, np.float32)

    def count(self, frames: Floats, arrived_s: float, *, overflowed: bool = False) -> list[Block]:
        """Take the card's next `(n, channels)`, and give the blocks whose index is now certain.

        Samples can go missing unreported, and then all later ones seem late. So late blocks wait
        until one on time shows that they were only held up.
        """
        if true_rate := self._meter.observe(len(frames), arrived_s):
            self.rate, self._meter = true_rate, RateMeter(true_rate)
        if true_rate or overflowed or (self._held and arrived_s - self._on_time_s > BEHIND_S):
            self._restart()
        self._taken += len(frames)
        samples = self._resampler.resample_chunk(frames) if self.rate != SAMPLE_RATE else frames
        first, self._given = self._given, self._given + len(samples)
        # The resampler holds back a varying amount; date the block by its own last sample.
        ended_s = arrived_s - (self._taken / self.rate - self._given / SAMPLE_RATE)
        if len(samples):
            self._held.append(Block(self._clock, first, samples.T, ended_s))
        if self._pace.observe(self._clock, self._given, ended_s) >= STEP_S:
            return []
        ready, self._held, self._on_time_s = self._held, [], arrived_s
        return ready
