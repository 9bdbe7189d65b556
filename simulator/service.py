"""The simulator's sockets and clock: streams a scene in real time."""

import logging
import math
from collections.abc import Callable

import zmq

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.messages.packet import new_clock_id
from protocol.messages.sockets import Context, Socket, bind
from protocol.sample_clock import steady_s
from protocol.simulation import (
    CONTROL_PORT_OFFSET,
    TRUTH_PORT_OFFSET,
    AudioBlock,
    Truth,
    audio_topic,
)
from simulator.acoustics.renderer import BLOCK_SAMPLES, Renderer
from simulator.control import SceneController
from simulator.scene.config import Scene
from simulator.sound_cards import cards_of

QUEUED_BLOCKS = 64  # 5 s for each subscriber; one that reads no further loses the rest
LONGEST_CATCH_UP_S = 2.0  # further behind, as after a suspend, a burst would only flood the nodes
LONGEST_REQUEST_BYTES = 4096
UNSUBSCRIBED = b"\0"  # leads the notice that a topic has lost its last subscriber
LINGER_MS = 200  # for the last block to leave

log = logging.getLogger(__name__)


class SimulatorService:
    """Audio on `port`, truth and control on the next two. Closing `context` frees them."""

    def __init__(self, scene: Scene, context: zmq.Context[zmq.Socket[bytes]], host: str, port: int):
        self._renderer = Renderer(scene)
        self._run = new_clock_id()
        self._controller = SceneController(self._renderer, self._run)
        self._cards = dict(zip(scene.layout().names, cards_of(scene, self._run), strict=True))
        self._audio = _bind(context, zmq.XPUB, host, port)
        self._truth = _bind(context, zmq.PUB, host, port + TRUTH_PORT_OFFSET)
        self._control = _bind(context, zmq.REP, host, port + CONTROL_PORT_OFFSET)

    def stream(self, should_stop: Callable[[], bool], duration_s: float | None = None) -> None:
        """Send each block when its last sample would have been heard, until stopped or the end."""
        end_sample = math.inf if duration_s is None else duration_s * SAMPLE_RATE
        due_s = steady_s()
        while not should_stop() and self._renderer.sample < end_sample:
            self._controller.resume_if_due()
            self._reopen_unsubscribed_cards()
            messages = self._recorded(self._renderer.render())
            truth = self._truth_now().pack()
            due_s += BLOCK_SAMPLES / SAMPLE_RATE
            self._answer_until(due_s)
            for message in messages:
                self._audio.send_multipart(message)
            self._truth.send(truth)
            if (behind_s := steady_s() - due_s) > LONGEST_CATCH_UP_S:
                log.warning("The simulator fell %.1f s behind, and goes on from here.", behind_s)
                due_s += behind_s

    def _reopen_unsubscribed_cards(self) -> None:
        """A node that ends closes its device, and the next one finds another count and delay."""
        while self._audio.poll(0):
            notice = self._audio.recv()
            for name, card in self._cards.items():
                if notice == UNSUBSCRIBED + audio_topic(name):
                    card.reopen()

    def _recorded(self, block: Floats) -> list[list[bytes]]:
        messages = []
        for (name, card), samples in zip(self._cards.items(), block, strict=True):
            first_sample, heard = card.record(samples)
            if len(heard) and self._controller.is_on(name):  # an unheard card goes on counting
                audio = AudioBlock.of(heard, clock=card.clock, first_sample=first_sample)
                messages.append([audio_topic(name), audio.pack()])
        return messages

    def _truth_now(self) -> Truth:
        sample = self._renderer.sample
        sources = self._renderer.scene.truth_at(sample / SAMPLE_RATE)
        clocks = {name: (card.clock, card.count_at(sample)) for name, card in self._cards.items()}
        return Truth(run=self._run, sample=sample, sources=sources, clocks=clocks)

    def _answer_until(self, due_s: float) -> None:
        """Even when late, answer one request, so that a busy simulator passes its health check."""
        while self._control.poll(max(0, math.ceil((due_s - steady_s()) * 1000))):
            request, *_ = self._control.recv_multipart()
            self._control.send(self._controller.answer(request).pack())
            if steady_s() >= due_s:
                return


def _bind(context: Context, kind: int, host: str, port: int) -> Socket:
    socket = context.socket(kind)
    socket.hwm = QUEUED_BLOCKS
    socket.linger = LINGER_MS
    socket.maxmsgsize = LONGEST_REQUEST_BYTES
    bind(socket, host, port, "The simulator cannot listen", "choose another --bind or --port")
    return socket
