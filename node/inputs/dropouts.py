"""Counts the sound that a node lost before encoding it, and says so without flooding the log."""

import logging
import math

from node.inputs.blocks import Block
from protocol.codec.encoding import SAMPLE_RATE

log = logging.getLogger(__name__)

REPORT_EVERY_S = 30.0


class DropoutCounter:
    """A gap has a known length and keeps the clock. A break has not, and starts another."""

    def __init__(self) -> None:
        self.gaps = self.gap_samples = self.breaks = 0
        self._last: Block | None = None
        self._reported = 0
        self._quiet_until_s = -math.inf

    def follow(self, block: Block) -> None:
        last, self._last = self._last, block
        if last and block.clock != last.clock:
            self.breaks += 1
        elif last and block.first_sample > last.end_sample:
            self.gaps += 1
            self.gap_samples += block.first_sample - last.end_sample
        if block.arrived_s >= self._quiet_until_s and self.report():
            self._quiet_until_s = block.arrived_s + REPORT_EVERY_S

    def report(self) -> bool:
        """Log the totals if they have grown, and say whether they had."""
        if self._reported == self.gaps + self.breaks:
            return False
        self._reported = self.gaps + self.breaks
        log.warning(
            "Sound lost so far: %d gap(s) of %.2f s in all, and %d overflow(s) or reopening(s), "
            "each with a new clock. If this goes on, check the card's cable and this machine's "
            "load.",
            self.gaps,
            self.gap_samples / SAMPLE_RATE,
            self.breaks,
        )
        return True
