"""Encodes a node's blocks at the offset that it is told, and timestamps each packet. No I/O."""

from collections.abc import Callable

from node.encoder import Encoder
from node.inputs.blocks import Block
from protocol.arrays import Floats
from protocol.messages.control import Ping, Welcome
from protocol.messages.packet import HOST_CLOCK, STAMP_BYTES, TIMELINE, Stamp
from protocol.sample_clock import SampleClock


class Packetizer:
    """`card` follows the input's count and `fusion` the timeline; the caller keeps both fed."""

    def __init__(
        self,
        welcome: Welcome,
        stream: int,
        card: SampleClock,
        fusion: SampleClock,
        encoder: Callable[..., Encoder] = Encoder,
    ) -> None:
        self._encoder = encoder(welcome.encoding, stream=stream, epoch=welcome.epoch)
        self._card, self._fusion = card, fusion
        self._clock: int | None = None
        self._least_delayed: tuple[int, int] | None = None  # that ping's lead and arrival count

    def take(self, ping: Ping, now_s: float) -> None:
        """Adopt its block offset. As in NTP, the least delayed ping is the one to report."""
        if self._clock != self._card.id or self._clock is None:
            return
        if ping.clock == self._clock:
            self._encoder.cut = ping.cut
        count = self._card.count_at(now_s)
        heard = count - ping.sample, count
        self._least_delayed = min(heard, self._least_delayed or heard)

    def encode(self, block: Block, samples: Floats) -> list[bytes]:
        """The packets that these samples of the block complete. Each still needs its stamp."""
        gap, packets = block.first_sample - self._encoder.next_sample, []
        if block.clock != self._clock or gap < 0:
            # A first block offset, which ignores the delays of the network and the sound card.
            start = self._card.count_at(block.arrived_s) - self._fusion.count_at(block.arrived_s)
            self._encoder.restart(block.first_sample, 0 if block.clock == TIMELINE else start)
            self._clock, self._least_delayed = block.clock, None
        elif gap:
            packets = self._encoder.skip(gap)
            if block.clock == HOST_CLOCK:  # it may have stepped since that ping
                self._least_delayed = None
        return packets + self._encoder.push(samples)

    def stamped(self, packet: bytes, now_s: float) -> bytes:
        """Call this at the last moment: any wait after it counts as the network's delay."""
        if not self._clock:
            return packet
        stamp = Stamp(self._clock, sent := self._card.count_at(now_s))
        if self._least_delayed:
            (lead, count), self._least_delayed = self._least_delayed, None
            stamp = Stamp(self._clock, sent, lead, max(sent - count, 0))
        return packet[:-STAMP_BYTES] + stamp.pack()
