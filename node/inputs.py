"""What a node hears: blocks of one channel at 48 kHz, each with its place in the sample count."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from protocol.arrays import Floats

WAIT_S = 0.05  # the longest that an input keeps the node from its sockets and signals
MAX_BACKLOG_S = 1.0  # a node that stalled drops older sound: it is late, and would burst the budget


@dataclass(frozen=True, eq=False)
class Block:
    first_sample: int
    samples: Floats
    run: int = 0  # changes when the input starts a new sample count


Clock = Callable[[], float]
"""The seconds since the fusion center started."""

Input = Callable[[Clock], Generator[Block | None, None, None]]
"""Opened for each connection. Yields blocks in real time, and None after `WAIT_S` without one."""
