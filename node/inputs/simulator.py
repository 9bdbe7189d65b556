"""Hears one microphone of the simulator."""

import logging
import math
import time
from collections.abc import Generator

import zmq

from node.inputs.blocks import WAIT_S, Block, Timeline
from protocol.errors import InputError, ProtocolError
from protocol.messages.sockets import KEEPALIVE_S, host_and_port
from protocol.simulation import AudioBlock, audio_topic

log = logging.getLogger(__name__)

QUEUE_BLOCKS = 256
PATIENCE_S = 15.0  # a simulator needs some seconds to compute its room


class SimulatorInput:
    def __init__(self, address: str, name: str) -> None:
        host_and_port(address, "--simulator")
        self._address, self._name = address, name

    def __call__(self, timeline: Timeline) -> Generator[Block | None, None, None]:
        with zmq.Context() as context, context.socket(zmq.SUB) as socket:
            socket.linger = 0
            socket.rcvhwm = QUEUE_BLOCKS
            socket.tcp_keepalive = 1  # a subscriber never writes, so it would miss a reboot
            socket.tcp_keepalive_idle = KEEPALIVE_S
            socket.subscribe(audio_topic(self._name))
            socket.connect(f"tcp://{self._address}")
            warn_at_s = time.monotonic() + PATIENCE_S
            while True:
                if socket.poll(round(WAIT_S * 1000)):
                    warn_at_s = time.monotonic() + PATIENCE_S
                    yield self._block(socket.recv_multipart()[-1])
                    continue
                if time.monotonic() > warn_at_s:
                    warn_at_s = math.inf
                    log.warning(
                        "%s: no sound from %s; check that a simulator runs there, with a "
                        "microphone of this name.",
                        self._name,
                        self._address,
                    )
                yield None

    def _block(self, message: bytes) -> Block:
        try:
            audio = AudioBlock.unpack(message)
        except ProtocolError as error:
            raise InputError(
                f"Cannot read the sound from {self._address} ({error}); give the audio port "
                "of a simulator of this version."
            ) from None
        return Block(audio.clock, audio.first_sample, audio.samples[None])
