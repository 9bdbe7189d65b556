"""Counts the bytes of each node's connections. docs/network.md defines the figures."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from protocol.wire import wire_bytes

# What ZMTP 3.1 with CURVE writes before the first message, up and down, for each socket.
# Up: greeting, HELLO and INITIATE. Down: greeting, WELCOME, READY and the subscription.
HANDSHAKE_BYTES = {"data": (552, 330), "control": (567, 301)}
HANDSHAKE_SEGMENTS = 8  # TCP's opening, the greeting in parts, two commands, acknowledgements
HEADER_BYTES = 52  # IPv4, and TCP with timestamps
SEGMENT_BYTES = 1448  # what Ethernet's 1500 bytes leave
RECENT_S = 10.0
RECENT_SLOT_S = 0.1  # messages this close share a slot, so that a flood takes no memory
HEAP_S = 0.25  # messages that come closer together than blocks do were held up on their way
OUTAGE_S = 5.0  # even a silent node sends every 2 s, so after this its recent rate is 0


@dataclass(frozen=True)
class Traffic:
    """The bytes of one node, or the sum over several. Only `total_bytes` has the handshakes."""

    total_bytes: int = 0
    handshake_bytes: int = 0
    payload_bytes: int = 0
    downlink_bytes: int = 0
    with_headers_bytes: int = 0  # an estimate: `total_bytes` and the TCP/IP headers
    bytes_per_s: float = 0.0
    recent_bytes_per_s: float = 0.0


def summed(parts: Iterable[Traffic]) -> Traffic:
    return Traffic(*map(sum, zip(*map(astuple, parts), strict=True)))


class ByteCounter:
    """One node's counters.

    A rate is the bytes of some messages over the time that led up to them. So the first message
    after a hello, which has no such time, counts in the total alone.
    """

    def __init__(self) -> None:
        self._total = self._handshake = self._downlink = self._segments = 0
        self._timed_bytes, self._timed_s = 0, 0.0
        self._last_s = -math.inf
        self._recent: deque[tuple[float, int]] = deque(maxlen=round(2 * RECENT_S / RECENT_SLOT_S))

    def count_handshake(self, socket: str) -> None:
        up, down = HANDSHAKE_BYTES[socket]
        self._total += up
        self._handshake += up
        self._downlink += down
        self._segments += HANDSHAKE_SEGMENTS

    def count_hello(self, length: int) -> None:
        self._handshake += self._count(length)
        self._recent.clear()
        self._last_s = -math.inf

    def count_reply(self, length: int) -> None:
        self._downlink += wire_bytes(length)

    def count_message(self, length: int, now_s: float) -> None:
        size = self._count(length)
        if math.isfinite(self._last_s):
            self._timed_bytes += size
            self._timed_s += now_s - self._last_s
        self._last_s = now_s
        if self._recent and now_s - self._recent[-1][0] < RECENT_SLOT_S:
            now_s, earlier = self._recent.pop()
            size += earlier
        self._recent.append((now_s, size))

    def traffic(self, now_s: float, payload_bytes: int) -> Traffic:
        return Traffic(
            total_bytes=self._total,
            handshake_bytes=self._handshake,
            payload_bytes=payload_bytes,
            downlink_bytes=self._downlink,
            with_headers_bytes=self._total + self._segments * HEADER_BYTES,
            bytes_per_s=self._timed_bytes / self._timed_s if self._timed_s > RECENT_SLOT_S else 0.0,
            recent_bytes_per_s=self._recent_rate(now_s),
        )

    def _count(self, length: int) -> int:
        size = wire_bytes(length)
        self._total += size
        self._segments += math.ceil(size / SEGMENT_BYTES)
        return size

    def _recent_rate(self, now_s: float) -> float:
        slots = list(self._recent)
        if len(slots) < 2 or now_s - self._last_s > OUTAGE_S:
            return 0.0
        start = max(sum(now_s - time_s >= RECENT_S for time_s, _ in slots) - 1, 0)
        # A heap counts only together with the stall in which it was sent.
        while start and slots[start + 1][0] - slots[start][0] < HEAP_S:
            start -= 1
        return sum(size for _, size in slots[start + 1 :]) / (slots[-1][0] - slots[start][0])
