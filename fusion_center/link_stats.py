"""One node's packet counts (received, lost, late, repeated) and its liveness."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from protocol.messages.packet import Packet

DEAD_AFTER_S = 5.0  # two heartbeats missed
SILENT_AFTER_S = 2.5  # longer than the longest block
REMEMBERED_PACKETS = 64  # how far back a duplicate is told from a reordered packet
TIMED_PACKETS = 8  # enough that one of them was hardly delayed, few enough to follow a slower link

State = Literal["waiting", "live", "silent", "dead"]


@dataclass
class LinkStats:
    packets: int = 0
    lost: int = 0
    late: int = 0
    repeated: int = 0
    rejected: int = 0
    payload_bytes: int = 0
    level_db: int | None = None  # of the latest packet's block, against full scale
    stream: int | None = None
    newest_block: int = -1
    # How long after its block's end each of the latest packets came.
    lags_s: deque[float] = field(default_factory=lambda: deque(maxlen=TIMED_PACKETS))
    _first_number: int = 0
    _next_number: int = 0
    _heard_s: float | None = None
    _sounded_s: float = -float("inf")
    _numbers: deque[int] = field(default_factory=lambda: deque(maxlen=REMEMBERED_PACKETS))

    def state(self, now_s: float) -> State:
        if self._heard_s is None:
            return "waiting"
        if now_s - self._heard_s > DEAD_AFTER_S:
            return "dead"
        return "live" if now_s - self._sounded_s <= SILENT_AFTER_S else "silent"

    def is_up(self, now_s: float) -> bool:
        return self.state(now_s) in ("live", "silent")

    def count(self, packet: Packet, now_s: float) -> bool:
        """Count a packet, and say whether it is new."""
        if packet.stream != self.stream:
            self.stream, self.newest_block = packet.stream, -1
            self._first_number = self._next_number = packet.number
            self._numbers.clear()
            self.lags_s.clear()
        if packet.number in self._numbers:
            self.repeated += 1
            return False
        if packet.number >= self._next_number:
            self.lost += packet.number - self._next_number
            self._next_number = packet.number + 1
        elif packet.number >= max(self._first_number, self._next_number - REMEMBERED_PACKETS):
            self.lost -= 1  # it was only overtaken
        self._numbers.append(packet.number)
        self.packets += 1
        self.payload_bytes += len(packet.payload)
        self._heard_s, self.level_db = now_s, packet.level_db
        if packet.payload:
            self._sounded_s = now_s
        return True
