"""The simulator's sockets and clock: streams a scene in real time."""

import logging
import math
import secrets
import time
from collections.abc import Callable
from socket import gethostbyname

import zmq

from protocol.arrays import Floats
from protocol.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.simulation import (
    CONTROL_PORT_OFFSET,
    TRUTH_PORT_OFFSET,
    AudioBlock,
    Truth,
    audio_topic,
)
from simulator.control import answer
from simulator.renderer import BLOCK_SAMPLES, Renderer
from simulator.scene import Scene

QUEUED_BLOCKS = 64  # 5 s for each subscriber; one that reads no further loses the rest
LONGEST_CATCH_UP_S = 2.0  # further behind, as after a suspend, a burst would only flood the nodes
LONGEST_REQUEST_BYTES = 4096
LINGER_MS = 200  # for the last block to leave

log = logging.getLogger(__name__)


class SimulatorService:
    """Audio on `port`, truth and control on the next two. Closing `context` frees them."""

    def __init__(self, scene: Scene, context: zmq.Context[zmq.Socket[bytes]], host: str, port: int):
        self._renderer = Renderer(scene)
        self._topics = [audio_topic(name) for name in scene.layout().names]
        self._run = secrets.randbits(32)
        self._audio = _bind(context, zmq.PUB, host, port)
        self._truth = _bind(context, zmq.PUB, host, port + TRUTH_PORT_OFFSET)
        self._control = _bind(context, zmq.REP, host, port + CONTROL_PORT_OFFSET)

    def stream(self, should_stop: Callable[[], bool], duration_s: float | None = None) -> None:
        """Send each block when its last sample would have been heard, until stopped or the end."""
        end_sample = math.inf if duration_s is None else duration_s * SAMPLE_RATE
        due_s = time.monotonic()
        while not should_stop() and (first_sample := self._renderer.sample) < end_sample:
            block = self._renderer.render()
            middle = first_sample + BLOCK_SAMPLES // 2
            sources = self._renderer.scene.truth_at(middle / SAMPLE_RATE)
            due_s += BLOCK_SAMPLES / SAMPLE_RATE
            self._answer_until(due_s)
            self._truth.send(Truth(run=self._run, sample=middle, sources=sources).pack())
            self._publish(block, first_sample)
            if (behind_s := time.monotonic() - due_s) > LONGEST_CATCH_UP_S:
                log.warning("The simulator fell %.1f s behind, and goes on from here.", behind_s)
                due_s += behind_s

    def _publish(self, block: Floats, first_sample: int) -> None:
        for topic, samples in zip(self._topics, block, strict=True):
            message = AudioBlock.of(samples, run=self._run, first_sample=first_sample)
            self._audio.send_multipart([topic, message.pack()])

    def _answer_until(self, due_s: float) -> None:
        """Even when late, answer one request, so that a busy simulator still shows life."""
        while self._control.poll(max(0, math.ceil((due_s - time.monotonic()) * 1000))):
            request, *_ = self._control.recv_multipart()
            self._control.send(answer(request, self._renderer, self._run).pack())
            if time.monotonic() >= due_s:
                return


def _bind(
    context: zmq.Context[zmq.Socket[bytes]], kind: int, host: str, port: int
) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.hwm = QUEUED_BLOCKS
    socket.linger = LINGER_MS
    socket.maxmsgsize = LONGEST_REQUEST_BYTES
    try:
        socket.bind(f"tcp://{gethostbyname(host)}:{port}")
    except (OSError, UnicodeError, zmq.ZMQError) as error:
        socket.close()
        raise InputError(
            f"The simulator cannot listen on {host}:{port} ({error}): "
            "choose another --bind or --port."
        ) from error
    return socket
