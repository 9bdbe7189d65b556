"""A node's loop: join the fusion center, encode what the input hears, publish, and join again."""

import logging
import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import zmq

from node.inputs.blocks import MAX_BACKLOG_S, WAIT_S, Block, Input
from node.inputs.dropouts import DropoutCounter
from node.inputs.thread import InputThread
from node.network.send_limit import SendLimit
from node.network.timestamping import Packetizer
from node.network.uplink import DESCRIPTORS, SOCKETS, LinkLostError, Uplink
from protocol import descriptors
from protocol.arrays import Floats
from protocol.codec.ceiling import DEFAULT_CEILING, objection
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.control import Welcome
from protocol.messages.keys import Token
from protocol.messages.sockets import Context
from protocol.sample_clock import SampleClock, steady_s
from protocol.wire import wire_bytes

log = logging.getLogger(__name__)

REJOIN_S = 0.5  # a pause, so that a peer that keeps failing costs few handshakes
PROCESS_ID_BITS = 32


class NodeClient:
    """One token's connection, renewed when lost. It never waits, so several can share a loop."""

    def __init__(self, token: Token, card: SampleClock, context: Context, ceiling: int) -> None:
        self.uplink: Uplink | None = None
        self._token, self._context = token, context
        self._ceiling, self._limit = ceiling, SendLimit(ceiling)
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
            self.uplink = Uplink(self._token, self._process, self._context, self._ceiling)
        try:
            if self.uplink:
                self._listen(self.uplink)
        except LinkLostError as error:
            self.close()
            self._connect_at_s = steady_s() + REJOIN_S
            self._warn(f"{self._token.name}: {error}. Trying again.")

    def send(self, block: Block, samples: Floats, on_packet: Callable[[], object]) -> None:
        if self.uplink and self._packetizer and self.uplink.subscribed:
            for packet in self._packetizer.encode(block, samples):
                if self._limit.admits(wire_bytes(len(packet)), now_s := steady_s()):
                    self.uplink.publish(self._packetizer.stamped(packet, now_s))
                    on_packet()

    def close(self) -> None:
        if self.uplink:
            self.uplink.close()
        self.uplink = self._packetizer = None

    def _listen(self, uplink: Uplink) -> None:
        for message, now_s in uplink.messages():
            self._fusion.observe(uplink.stream, message.sample, now_s)
            if isinstance(message, Welcome):
                self._join(message, uplink.stream)
            elif self._packetizer:
                self._packetizer.take(message, now_s)

    def _join(self, welcome: Welcome, stream: int) -> None:
        """After a refusal the connection stays, as its pings tell when the settings change."""
        if reason := objection(welcome.encoding, self._ceiling):
            self._packetizer = None
            self._warn(f"{self._token.name} refuses to send: {reason}.")
        else:
            self._packetizer = Packetizer(welcome, stream, self._card, self._fusion)
            self._last_error = ""
            log.info("%s: joined the fusion center.", self._token.name)

    def _warn(self, sentence: str) -> None:
        if sentence != self._last_error:
            self._last_error = sentence
            log.warning("%s", sentence)


def run_nodes(
    tokens: Sequence[Token],
    hear: Input,
    should_stop: Callable[[], bool],
    on_packet: Callable[[], object] = lambda: None,
    ceiling: int = DEFAULT_CEILING,
) -> None:
    """Publish each row of the input under its token, at most `ceiling` B/s each, until stopped.

    Raises `InputError` if the fusion center will not have one of them.
    """
    card, dropouts = SampleClock(), DropoutCounter()
    descriptors.require(DESCRIPTORS * len(tokens), len(tokens))
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        context.max_sockets = 2 * SOCKETS * len(tokens)  # a closed one counts while it lingers
        clients = [
            stack.enter_context(closing(NodeClient(token, card, context, ceiling)))
            for token in tokens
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
