"""A node's loop: join the fusion center, encode what the input hears, publish, and join again."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import closing

from node.encoder import Encoder
from node.inputs import WAIT_S, Block, Input
from node.uplink import LinkLostError, Uplink
from protocol.control import Welcome
from protocol.keys import Token

log = logging.getLogger(__name__)

REJOIN_S = 0.5  # a pause, so that a peer that keeps failing costs few handshakes
STREAM_ID_BITS = 32


class Streams:
    """Encodes blocks. A gap stays within a stream; a new sample count starts a new one."""

    def __init__(self, welcome: Welcome) -> None:
        self._welcome = welcome
        self._encoder: Encoder | None = None
        self._run = self._next_sample = 0

    def encode(self, block: Block) -> list[bytes]:
        gap, packets = block.first_sample - self._next_sample, []
        if self._encoder is None or block.run != self._run or gap < 0:
            self._encoder = Encoder(
                self._welcome.encoding,
                stream=secrets.randbits(STREAM_ID_BITS),
                epoch=self._welcome.epoch,
                first_sample=block.first_sample,
            )
        elif gap:
            packets = self._encoder.skip(gap)
        self._run, self._next_sample = block.run, block.first_sample + len(block.samples)
        return packets + self._encoder.push(block.samples)


def run_node(
    token: Token,
    hear: Input,
    should_stop: Callable[[], bool],
    on_packet: Callable[[], object] = lambda: None,
) -> None:
    """Publish until told to stop. Raises `InputError` if the fusion center will not have it."""
    log.info("%s: waiting for the fusion center at %s:%d.", token.name, token.host, token.port)
    complaint = ""
    while not should_stop():
        try:
            with Uplink(token) as uplink:
                while (welcome := uplink.join(WAIT_S)) is None:
                    if should_stop():
                        return
                log.info("%s: joined the fusion center.", token.name)
                complaint = ""
                _publish(uplink, welcome, hear, should_stop, on_packet)
        except LinkLostError as error:
            if str(error) != complaint:
                complaint = str(error)
                log.warning("%s: %s. Trying again.", token.name, complaint)
            time.sleep(REJOIN_S)


def _publish(
    uplink: Uplink,
    welcome: Welcome,
    hear: Input,
    should_stop: Callable[[], bool],
    on_packet: Callable[[], object],
) -> None:
    origin_s = time.monotonic() - welcome.time_s
    streams = Streams(welcome)
    with closing(hear(lambda: time.monotonic() - origin_s)) as blocks:
        for block in blocks:
            if should_stop():
                return
            uplink.check()
            for packet in streams.encode(block) if block else ():
                uplink.publish(packet)
                on_packet()
