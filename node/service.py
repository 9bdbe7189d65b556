"""A node's loop: join the fusion center, encode what the input hears, publish, and join again."""

import logging
import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import zmq

from node.inputs.blocks import MAX_BACKLOG_S, WAIT_S, Block, Input
from node.inputs.dropouts import DropoutCounter
from node.inputs.thread import InputThread
from node.network.timestamping import Packetizer
from node.network.uplink import DESCRIPTORS, SOCKETS, LinkLostError, Uplink
from protocol import descriptors
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.control import Welcome
from protocol.messages.keys import Token
from protocol.messages.sockets import Context
from protocol.sample_clock import SampleClock, steady_s

log = logging.getLogger(__name__)

REJOIN_S = 0.5  # a pause, so that a peer that keeps failing costs few handshakes
PROCESS_ID_BITS = 32


class NodeClient:
    """One token's connection, renewed when lost. It never waits, so several can share a loop."""

    def __init__(self, token: Token, card: SampleClock, context: Context) -> None:
        self.uplink: Uplink | None = None
        self._token, self._context = token, context
        self._process = secrets.randbits(PROCESS_ID_BITS)
        self._card, self._fusion = card, SampleClock()
        self._packetizer: Packetizer | None = None
        self._connect_at_s = 0.0
        self._last_error = ""
        log.info("%s: waiting for the fusion center at %s:%d.", token.name, token.host, token.port)

    def timeline(self) -> float | None:
        known = self._fusion.id is not None
        return self._fusion.count_at(steady_s()) / SAMPLE_RATE if known else None

    def poll(self) -> None:
        """Connect, say hello and take what the fusion center has sent."""
        if self.uplink is None and steady_s() >= self._connect_at_s:
            self.uplink = Uplink(self._token, self._process, self._context)
        try:
            if self.uplink:
                self._listen(self.uplink)
        except LinkLostError as error:
            self.close()
            self._connect_at_s = steady_s() + REJOIN_S
            if str(error) != self._last_error:
                self._last_error = str(error)
                log.warning("%s: %s. Trying again.", self._token.name, error)

    def send(self, block: Block, samples: Floats, on_packet: Callable[[], object]) -> None:
        if self.uplink and self._packetizer and self.uplink.subscribed:
            for packet in self._packetizer.encode(block, samples):
                self.uplink.publish(self._packetizer.stamped(packet, steady_s()))
                on_packet()

    def close(self) -> None:
        if self.uplink:
            self.uplink.close()
        self.uplink = self._packetizer = None

    def _listen(self, uplink: Uplink) -> None:
        for message, now_s in uplink.messages():
            self._fusion.observe(uplink.stream, message.sample, now_s)
            if isinstance(message, Welcome):
                self._packetizer = Packetizer(message, uplink.stream, self._card, self._fusion)
                self._last_error = ""
                log.info("%s: joined the fusion center.", self._token.name)
            elif self._packetizer:
                self._packetizer.take(message, now_s)


def run_nodes(
    tokens: Sequence[Token],
    hear: Input,
    should_stop: Callable[[], bool],
    on_packet: Callable[[], object] = lambda: None,
) -> None:
    """Publish each row of the input under its token, until told to stop.

    Raises `InputError` if the fusion center will not have one of them.
    """
    card, dropouts = SampleClock(), DropoutCounter()
    descriptors.require(DESCRIPTORS * len(tokens), len(tokens))
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        context.max_sockets = 2 * SOCKETS * len(tokens)  # a closed one counts while it lingers
        clients = [
            stack.enter_context(closing(NodeClient(token, card, context))) for token in tokens
        ]
        source = stack.enter_context(InputThread(hear, clients[0].timeline))
        stack.callback(dropouts.report)
        while not should_stop():
            sockets = [socket for m in clients if m.uplink for socket in m.uplink.sockets]
            zmq.select([source.wakeup, *sockets], [], [], WAIT_S)
            for client in clients:
                client.poll()
            for block in source.take():
                card.observe(block.clock, block.end_sample, block.arrived_s)
                if card.count_at(steady_s()) - block.end_sample < MAX_BACKLOG_S * SAMPLE_RATE:
                    dropouts.follow(block)
                    for client, samples in zip(clients, block.samples, strict=True):
                        client.send(block, samples, on_packet)
