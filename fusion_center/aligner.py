"""Gathers the nodes' packets into windows of the same frames. No I/O: time is an argument."""

import math
from collections.abc import Mapping
from statistics import median_high

from fusion_center.links import Link
from fusion_center.stages import Window
from protocol.encoding import SAMPLE_RATE, Encoding
from protocol.errors import ProtocolError
from protocol.packet import Packet
from protocol.tiles import Tiles, unpack_tiles

PATIENCE_S = 0.25  # how long a block waits for its last node: Wi-Fi's delays, and no more
EARLY_S = 1.0  # a packet this far ahead of the other nodes is not on their clock

Block = dict[int, tuple[Packet, Tiles]]  # by channel


def make_window(encoding: Encoding, blocks: Mapping[int, Block], span: range) -> Window:
    """Join a span of blocks. Of a node that restarted within it, the newest stream counts."""
    parts: dict[int, list[tuple[int, Tiles]]] = {}
    packets: dict[int, list[Packet]] = {}
    frames = encoding.block_frames
    for number in span:
        for channel, (packet, tiles) in blocks.get(number, {}).items():
            if channel not in packets or packets[channel][-1].stream != packet.stream:
                parts[channel], packets[channel] = [], []
            parts[channel].append(((number - span.start) * frames * encoding.bands, tiles))
            packets[channel].append(packet)
    joined = {channel: Tiles.join(parts[channel]) for channel in sorted(parts)}
    return Window(encoding, span.start * frames, len(span) * frames, joined, packets)


class Aligner:
    """Closes each block once every node has sent it, or has had the time to."""

    def __init__(self, encoding: Encoding, channels: int, *, epoch: int, span_blocks: int) -> None:
        self.links = [Link() for _ in range(channels)]
        self.dropped_windows = 0
        self.origin_s: float | None = None  # when sample 0 was captured, on the caller's clock
        self._encoding = encoding
        self._epoch = epoch
        self._span_blocks = span_blocks
        self._blocks: dict[int, Block] = {}
        self._closed = -1
        self._asked_s = math.inf

    def receive(self, channel: int, data: bytes, now_s: float) -> None:
        link = self.links[channel]
        try:
            packet, tiles = self._decode(data)
        except ProtocolError:
            link.rejected += 1
            return
        number = packet.first_sample // self._encoding.block_samples
        if not link.count(packet, now_s - self._end_s(number), now_s):
            return
        origin_s = self._follow_origin(now_s)
        if origin_s + self._end_s(number) > now_s + EARLY_S:
            link.rejected += 1
            return
        link.newest_block = max(link.newest_block, number)
        if number <= self._closed:
            link.late += 1
        if number > self._closed + 1 - self._span_blocks:  # late, it may serve the next window
            self._blocks.setdefault(number, {})[channel] = (packet, tiles)

    def window(self, now_s: float) -> Window | None:
        """The newest window that is due and not yet given. Older ones are dropped and counted."""
        away_s, self._asked_s = now_s - self._asked_s, now_s
        links = [link for link in self.links if link.is_up(now_s)]
        if self.origin_s is None or not links:
            return None
        overdue = int((now_s - PATIENCE_S - self.origin_s) // self._encoding.block_s) - 1
        newest = overdue
        if len(links) == sum(link.stream is not None for link in self.links) > 1:
            newest = max(overdue, min(link.newest_block for link in links))
        if newest <= self._closed:
            return None
        if away_s > self._encoding.block_s:  # else it was the nodes that were away
            self.dropped_windows += newest - self._closed - 1
        self._closed = newest
        span = range(newest + 1 - self._span_blocks, newest + 1)
        window = make_window(self._encoding, self._blocks, span)
        self._blocks = {n: block for n, block in self._blocks.items() if n > span.start}
        return window

    def _decode(self, data: bytes) -> tuple[Packet, Tiles]:
        packet = Packet.unpack(data)
        if packet.epoch != self._epoch:
            raise ProtocolError("the packet was made with other settings")
        if packet.first_sample % self._encoding.block_samples:
            raise ProtocolError("the packet does not start a block")
        return packet, unpack_tiles(packet.payload, self._encoding)

    def _end_s(self, block: int) -> float:
        return (block + 1) * self._encoding.block_samples / SAMPLE_RATE

    def _follow_origin(self, now_s: float) -> float:
        """Go by the median node, so that no single one can move the clock."""
        origins_s = [link.origin_s for link in self.links if link.is_up(now_s)]
        origin_s = median_high(origins_s)
        if self.origin_s is None or abs(origin_s - self.origin_s) > EARLY_S:
            # The count began anew, as after the simulator's restart.
            self._blocks.clear()
            self._closed = max(int((now_s - EARLY_S - origin_s) // self._encoding.block_s), 0) - 1
            for link in self.links:
                link.newest_block = -1
        self.origin_s = origin_s
        return origin_s
