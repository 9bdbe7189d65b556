"""Gathers the nodes' packets into windows of the same frames. No I/O: time is an argument."""

import math
from statistics import median_high

from fusion_center.link_stats import LinkStats
from fusion_center.stages import Window
from protocol.codec.encoding import Encoding
from protocol.codec.tiles import Tiles, unpack_tiles
from protocol.errors import ProtocolError
from protocol.messages.packet import Packet

PATIENCE_S = 0.25  # how long a block waits for its last node: Wi-Fi's delays, and no more
RADIO_PATIENCE_S = 1.5  # the same for events, which are in no hurry and may come by slow radio
EARLY_S = 0.5  # a packet that comes this long before its block has ended is not on the timeline
LOOK_S = 1e-4  # for each node, between two looks at them all: else each packet would cause one
MOST_LAG_S = 3.0  # of a slow link; older sound is of no use live

Block = dict[int, tuple[Packet, Tiles]]  # by channel


class JitterBuffer:
    """Closes each block once every node has sent it, or has had the time to."""

    def __init__(self, encoding: Encoding, links: list[LinkStats], epoch: int) -> None:
        self.links = links
        self.dropped_windows = 0
        self._encoding = encoding
        self._epoch = epoch
        self._blocks: dict[int, Block] = {}
        self._closed: int | None = None
        self._asked_s = math.inf

    def changed(self, encoding: Encoding, links: list[LinkStats], epoch: int) -> "JitterBuffer":
        """A buffer that goes on from this one, with the blocks that still serve."""
        buffer = JitterBuffer(encoding, links, epoch)
        buffer.dropped_windows = self.dropped_windows
        if epoch != self._epoch:
            for link in links:
                link.newest_block = -1
            return buffer
        old = {id(link): channel for channel, link in enumerate(self.links)}
        channels = {old[id(link)]: new for new, link in enumerate(links) if id(link) in old}
        buffer._closed = self._closed
        buffer._blocks = {
            number: {channels[c]: part for c, part in block.items() if c in channels}
            for number, block in self._blocks.items()
        }
        return buffer

    def receive(self, channel: int, data: bytes, now_s: float) -> Packet | None:
        """Keep a packet for its window. Gives it back if it is valid and new."""
        link = self.links[channel]
        try:
            packet, tiles = self._decode(data)
        except ProtocolError:
            link.rejected += 1
            return None
        lag_s = now_s - (packet.block + 1) * self._encoding.block_s
        if not link.count(packet, now_s):
            return None
        if lag_s < -EARLY_S:
            link.rejected += 1
            return packet
        link.lags_s.append(lag_s)
        link.newest_block = max(link.newest_block, packet.block)
        if self._closed is not None and packet.block <= self._closed:
            link.late += 1
        if lag_s < MOST_LAG_S:  # late, it may still serve the next window
            self._blocks.setdefault(packet.block, {})[channel] = (packet, tiles)
        return packet

    def load(self, channel: int, packet: Packet) -> None:
        """Keep a packet of a recording, which cannot be late, lost or repeated."""
        tiles = unpack_tiles(packet.payload, self._encoding)
        self._blocks.setdefault(packet.block, {})[channel] = (packet, tiles)

    def due(self, now_s: float, *, patient: bool = False) -> int | None:
        """The newest block that is due and not yet closed. Older ones are dropped and counted.

        If `patient`, it waits longer, and gives each block in turn unless it is far behind.
        """
        if 0 < now_s - self._asked_s < LOOK_S * len(self.links):
            return None
        away_s, self._asked_s = now_s - self._asked_s, now_s
        links = [link for link in self.links if link.is_up(now_s) and link.lags_s]
        if not links:
            return None
        # By the median node, so that no single one can hurry the others or hold them up.
        lag_s = min(max(median_high(min(link.lags_s) for link in links), 0), MOST_LAG_S)
        patience_s = RADIO_PATIENCE_S if patient else PATIENCE_S
        newest = int((now_s - lag_s - patience_s) // self._encoding.block_s) - 1
        if self._closed is None:
            self._closed = min([newest + 1, *self._blocks]) - 1
        joined = sum(link.stream is not None for link in self.links)
        if len(links) == joined > 1:  # a block that all have sent need not wait
            newest = max(newest, min(link.newest_block for link in links))
        if newest <= self._closed:
            return None
        if patient and (newest - self._closed) * self._encoding.block_s < 2 * MOST_LAG_S:
            return self._closed + 1
        if away_s > self._encoding.block_s:  # else it was the nodes that were away
            self.dropped_windows += newest - self._closed - 1
        return newest

    def close(self, block: int, blocks: int) -> Window:
        """The window of so many blocks that ends with this one.

        Of a node that restarted within it, the newest part counts.
        """
        self._closed, start, encoding = block, block + 1 - blocks, self._encoding
        frames = encoding.block_frames
        parts: dict[int, list[tuple[int, Tiles]]] = {}
        packets: dict[int, list[Packet]] = {}
        for number in range(start, block + 1):
            for channel, (packet, tiles) in self._blocks.get(number, {}).items():
                last = packets[channel][-1] if channel in packets else None
                if last is None or (last.stream, last.clock) != (packet.stream, packet.clock):
                    parts[channel], packets[channel] = [], []
                parts[channel].append(((number - start) * frames * encoding.bands, tiles))
                packets[channel].append(packet)
        self._blocks = {number: held for number, held in self._blocks.items() if number > start}
        joined = {channel: Tiles.join(parts[channel]) for channel in sorted(parts)}
        return Window(encoding, start * frames, blocks * frames, joined, packets)

    def _decode(self, data: bytes) -> tuple[Packet, Tiles]:
        packet = Packet.unpack(data)
        if packet.epoch != self._epoch:
            raise ProtocolError("the packet was made with other settings")
        return packet, unpack_tiles(packet.payload, self._encoding)
