"""A node's ceiling, against a fusion center of the test's own that says what it likes."""

import os
from contextlib import closing

import numpy as np
import pytest
import zmq
from support.free_field import bursts
from support.network import Network, wait_for

from node.encoder import MOST_OVERLAP, Encoder
from node.inputs.blocks import Block
from node.network.uplink import JOIN_WAIT_S
from node.service import REJOIN_S, NodeClient
from protocol.codec.ceiling import DEFAULT_CEILING, ceiling_needed
from protocol.codec.encoding import DEFAULT_ENCODING, PAPER_ENCODING, SAMPLE_RATE
from protocol.codec.matrix import fingerprint
from protocol.messages.control import Ping, Welcome, unpack_control
from protocol.sample_clock import SampleClock
from protocol.site.config import load_fusion_key, token_file
from protocol.wire import wire_bytes
from sonomesh.dashboard.playground import Change, Playground
from sonomesh.presets import resolve_preset

TINY_BLOCKS = DEFAULT_ENCODING.changed(block_samples=6144)
SOUND = bursts(2.048)
CLOCK, STEP = 7, 6144


class Rig:
    """A real node's connection to a bare pair of sockets, on simulated time."""

    def __init__(self, network, monkeypatch, ceiling=DEFAULT_CEILING):
        self.now_s, self.sample, self.sent = 0.0, 0, []
        for module in ("node.service", "node.network.uplink"):
            monkeypatch.setattr(f"{module}.steady_s", lambda: self.now_s)
        context = network.enter_context(zmq.Context())
        self.data, self.control = map(context.socket, (zmq.SUB, zmq.ROUTER))
        for port, socket in enumerate((self.data, self.control), start=network.site.port):
            network.enter_context(socket)
            socket.curve_server, socket.linger = True, 0
            socket.curve_secretkey = load_fusion_key(network.folder).encode()
            socket.bind(f"tcp://127.0.0.1:{port}")
        self.data.subscribe(b"")
        self.card = SampleClock()
        self.node = network.enter_context(
            closing(NodeClient(network.token(), self.card, context, ceiling))
        )

    def hello(self):
        def is_connected():
            self.data.poll(1)
            return self.control.poll(0) and self.node.uplink.subscribed

        wait_for(is_connected, self.node.poll)
        self.route, data = self.control.recv_multipart()
        return unpack_control(data)

    def say(self, message):
        self.control.send_multipart([self.route, message.pack()])
        assert self.node.uplink.sockets[0].poll(30_000)
        self.node.poll()

    def welcome(self, encoding):
        self.say(Welcome(encoding=encoding, epoch=0, fingerprint=fingerprint(encoding), sample=0))

    def hear(self, steps, speed=1):
        for _ in range(steps):
            self.now_s += STEP / SAMPLE_RATE / speed
            samples = SOUND.take(self.sample + np.arange(STEP), mode="wrap")
            block = Block(CLOCK, self.sample, samples[None], self.now_s)
            self.card.observe(CLOCK, block.end_sample, self.now_s)
            self.sample += STEP
            self.node.send(block, samples, self._receive)

    def _receive(self):
        assert self.data.poll(30_000)
        self.sent.append((self.now_s, wire_bytes(len(self.data.recv()))))

    def peak_bytes_per_s(self):
        times_s, sizes = np.transpose(self.sent)
        return max(sizes[(times_s >= s) & (times_s <= s + 10)].sum() for s in times_s) / 10


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


@pytest.mark.parametrize(
    ("encoding", "asked"),
    [
        (DEFAULT_ENCODING.changed(budget=961), "a budget of 961 B/s"),
        (DEFAULT_ENCODING.changed(budget=None), "sound with no budget"),
        (PAPER_ENCODING, "whole frames"),
        (PAPER_ENCODING.changed(bits=2, budget=900), "whole frames"),
    ],
)
def test_a_welcome_that_asks_for_more_is_refused(network, monkeypatch, caplog, encoding, asked):
    rig = Rig(network, monkeypatch)
    assert rig.hello().ceiling == 960
    rig.welcome(DEFAULT_ENCODING)  # which must not open the way for the next
    rig.welcome(encoding)
    rig.hear(20)
    assert not rig.sent
    assert f"mic1 refuses to send: the fusion center asks for {asked}" in caplog.text
    assert f"--ceiling {ceiling_needed(encoding)}," in caplog.text


@pytest.mark.parametrize(
    "encoding", [DEFAULT_ENCODING, PAPER_ENCODING, DEFAULT_ENCODING.changed(budget=None)]
)
def test_no_packet_is_held_back_under_the_ceiling_that_is_named(network, monkeypatch, encoding):
    rig = Rig(network, monkeypatch, ceiling_needed(encoding))
    rig.hello()
    rig.welcome(encoding)
    rig.hear(100)
    assert len(rig.sent) >= 24


@pytest.mark.parametrize("trick", ["welcome", "reconnect"])
def test_joining_again_does_not_refill_the_allowance(network, monkeypatch, trick):
    rig = Rig(network, monkeypatch)
    rig.hello()
    for _ in range(4):
        rig.welcome(TINY_BLOCKS)
        rig.hear(60, speed=4)  # as a file's node does, if the center hurries the timeline
        if trick == "reconnect":
            rig.say(Ping(epoch=1, sample=0))
            rig.now_s += REJOIN_S
            rig.hello()
    assert 900 < rig.peak_bytes_per_s() <= 960


def test_sound_that_block_offsets_repeat_earns_no_bytes_twice():
    encoder, sent = Encoder(TINY_BLOCKS), 0
    for _ in range(60):
        encoder.cut -= MOST_OVERLAP - 1
        samples = SOUND.take(encoder.next_sample + np.arange(encoder.missing), mode="wrap")
        sent += sum(wire_bytes(len(packet)) for packet in encoder.push(samples))
    assert encoder.next_sample < 0.7 * 60 * TINY_BLOCKS.block_samples
    assert 600 < sent / (encoder.next_sample / SAMPLE_RATE) <= 960


def test_a_node_that_gets_no_welcome_connects_again(network, monkeypatch, caplog):
    rig = Rig(network, monkeypatch)
    first = rig.hello()
    rig.now_s += JOIN_WAIT_S + 1
    rig.say(Ping(epoch=0, sample=0))
    assert "sent no welcome in 10 s. Trying again." in caplog.text
    rig.now_s += REJOIN_S
    assert rig.hello().process == first.process
    rig.welcome(DEFAULT_ENCODING)
    rig.hear(8)
    assert rig.sent


def test_the_center_names_a_node_that_refuses_and_gets_it_back_with_less(network, caplog):
    with network.fusion(budget=4000) as fusion:
        token = token_file(network.folder, "mic1")
        network.process("--token-file", token, env=os.environ | {"SONOMESH_CEILING": "2000"})
        wait_for(lambda: fusion.status().refused, fusion.step)
        assert "mic1: the fusion center asks for a budget of 4,000 B/s" in caplog.text
        assert "ceiling is 2,000 B/s" in caplog.text

        playground = Playground(
            "127.0.0.1", network.ports[4], type("Live", (), {"service": fusion})
        )
        assert "ceiling is 2,000 B/s" in playground.change(Change(budget=2040))

        fusion.change(network.site, resolve_preset("default", 2000))
        wait_for(lambda: fusion.center.received[0], fusion.step)
        assert {packet.epoch for packet in fusion.center.packets()} == {1}
