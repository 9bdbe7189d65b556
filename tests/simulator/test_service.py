"""The simulator as a real process, through its three sockets."""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import zmq

from protocol.errors import ProtocolError
from protocol.simulation import (
    CONTROL_PORT_OFFSET,
    TRUTH_PORT_OFFSET,
    AudioBlock,
    Reply,
    Request,
    Truth,
    ask,
    audio_topic,
)
from simulator.offline import simulate
from simulator.scene.config import load_scene
from sonomesh.launcher import LOOPBACK, free_ports

PATIENCE_S = 90


class Bench(ExitStack):
    """Simulators and their clients on free ports. All that it starts ends with it."""

    def __init__(self):
        super().__init__()
        self.port = self.enter_context(free_ports())[0]
        self.context = self.enter_context(zmq.Context())

    def start(self, *arguments):
        command = [sys.executable, "-m", "sonomesh", "simulator", "--port", str(self.port)]
        process = subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def connect(self, kind, offset=0, topic=b""):
        socket = self.enter_context(self.context.socket(kind))
        socket.linger, socket.rcvtimeo = 0, PATIENCE_S * 1000
        if kind == zmq.SUB:
            socket.subscribe(topic)
        socket.connect(f"tcp://{LOOPBACK}:{self.port + offset}")
        return socket

    def ask(self, **fields):
        return ask(LOOPBACK, self.port, Request(**fields), timeout_s=PATIENCE_S)


@pytest.fixture
def bench():
    with Bench() as bench:
        yield bench


def test_a_node_hears_its_own_channel_without_a_seam_and_never_early(bench):
    bench.start("--nodes", "12")
    audio = bench.connect(zmq.SUB, topic=audio_topic("mic1"))
    asked_s = time.monotonic()
    blocks = [AudioBlock.unpack(audio.recv_multipart()[1]) for _ in range(24)]
    heard, first = np.concatenate([block.samples for block in blocks]), blocks[0].first_sample
    assert (first + len(heard)) / 48_000 < time.monotonic() - asked_s
    scene = load_scene().with_microphone_count(12).changed(duration_s=30)
    np.testing.assert_allclose(heard, simulate(scene).audio[0, first:][: len(heard)], atol=1e-6)


def test_control_changes_the_scene_and_a_bad_request_changes_nothing(bench):
    bench.start()
    truths = bench.connect(zmq.SUB, TRUTH_PORT_OFFSET)
    np.testing.assert_array_equal(bench.ask().microphones, load_scene().layout().microphones)

    reply = bench.ask(command="change", position=(1, 2, 1.5), sound="claps", rt60_s=0.2, snr_db=9)
    assert reply.error is None
    assert (reply.scene["rt60_s"], reply.scene["snr_db"]) == (0.2, 9)
    assert reply.scene["sources"][0]["sound"] == "claps"
    while (truth := Truth.unpack(truths.recv())).sample <= reply.sample:
        pass
    assert (truth.run, truth.sources[0].position) == (reply.run, (1, 2, 1.5))

    for fields, cause in [
        ({"position": (9, 9, 9)}, "outside the room"),
        ({"position": (2, 2, 2), "rt60_s": 0.01}, "rt60_s"),
        ({"sound": "voice", "source": 3}, "no source"),
        ({"sound": "dog.wav"}, "must be one of"),
    ]:
        refusal = bench.ask(command="change", **fields)
        assert cause in refusal.error
        assert refusal.scene == reply.scene
    control = bench.connect(zmq.REQ, CONTROL_PORT_OFFSET)
    control.send(b"\xc1")
    assert "not msgpack" in Reply.unpack(control.recv()).error


def test_claps_replace_the_sources_until_they_resume(bench):
    bench.start()
    truths = bench.connect(zmq.SUB, TRUTH_PORT_OFFSET)

    def sounding_after(**request):
        reply = bench.ask(**request)
        while (truth := Truth.unpack(truths.recv())).sample <= reply.sample:
            pass
        return [source.position for source in truth.sources if source.sounding]

    assert "needs a `position`" in bench.ask(command="clap").error
    assert sounding_after(command="clap", position=(1, 2, 1)) == [(1, 2, 1)]
    [talker] = sounding_after(command="resume")
    assert talker != (1, 2, 1)


def test_signals_stop_it_cleanly_and_a_subscriber_notices_the_restart(bench):
    audio = bench.connect(zmq.SUB, topic=audio_topic("mic2"))
    runs = set()
    for number in (signal.SIGINT, signal.SIGTERM):
        process = bench.start()
        while (run := AudioBlock.unpack(audio.recv_multipart()[1]).clock) in runs:
            pass
        runs.add(run)
        process.send_signal(number)
        assert process.wait(PATIENCE_S) == 0
        assert "Traceback" not in process.stderr.read()


def test_it_ends_after_its_duration(bench):
    assert bench.start("--duration", "0.2").wait(PATIENCE_S) == 0


def test_a_taken_port_is_one_sentence(bench):
    bench.start()
    bench.ask()
    second = bench.start()
    assert second.wait(PATIENCE_S) == 1
    (line,) = second.stderr.read().splitlines()
    assert f"cannot listen on {LOOPBACK}:{bench.port}" in line


def test_a_newer_message_is_refused():
    with pytest.raises(ProtocolError, match="version"):
        Request.unpack(Request.model_construct(version=2).pack())
