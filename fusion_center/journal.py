"""All that befalls a fusion center. The same events in the same order give the same estimates."""

from collections.abc import Sequence
from typing import NamedTuple

from fusion_center.stages import Method
from protocol.layout import Layout


class Received(NamedTuple):
    time_s: float
    channel: int
    packet: bytes


class Solved(NamedTuple):
    """A block was closed, or none for lack of nodes; so many had been dropped by then."""

    time_s: float
    block: int | None
    dropped_windows: int


class Calibrating(NamedTuple):
    position: Sequence[float] | None


class Surveying(NamedTuple):
    begun: bool


class Changed(NamedTuple):
    layout: Layout
    method: Method


Event = Received | Solved | Calibrating | Surveying | Changed
