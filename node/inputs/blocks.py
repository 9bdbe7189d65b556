"""What a node hears: blocks at 48 kHz, each with its index in a clock's count of samples."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field

from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.sample_clock import steady_s

WAIT_S = 0.05  # the longest that an input keeps the node from stopping
MAX_BACKLOG_S = 1.0  # a node that stalled drops older sound: it is late, and would burst the budget


@dataclass(frozen=True, eq=False)
class Block:
    """Samples `(channels, n)`, one row for each node of the process.

    `clock` names the count: it is new whenever the count no longer follows the sound exactly.
    """

    clock: int
    first_sample: int
    samples: Floats
    arrived_s: float = field(default_factory=steady_s)  # when its last sample came

    @property
    def end_sample(self) -> int:
        return self.first_sample + int(self.samples.shape[1])


Timeline = Callable[[], float | None]
"""The seconds since the fusion center started, once it has told them."""

Input = Callable[[Timeline], Generator[Block | None, None, None]]
"""Opened once. Yields blocks in real time, and None after `WAIT_S` without one."""


def check_channels(channels: Sequence[int], available: int, owner: str) -> None:
    if not channels or min(channels) < 1 or max(channels) > available:
        raise InputError(
            f"{owner} has {available} channel(s); give --channel from 1 to {available}."
        )
