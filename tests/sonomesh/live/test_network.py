"""Nodes and a fusion center, over TCP on loopback."""

import os
import signal

import msgpack
import numpy as np
import pytest
import soundfile
import zmq
from support.network import LAYOUT, TALKER, Network, proxy, wait_for

from protocol.codec.ceiling import ceiling_needed
from protocol.codec.encoding import PAPER_ENCODING, SAMPLE_RATE
from protocol.errors import InputError
from protocol.messages.control import Refusal, unpack_control
from protocol.messages.keys import new_secret_key, public_key
from protocol.messages.sockets import client_socket, server_socket
from protocol.site.config import token_file
from sonomesh.presets import resolve_preset

PAPER_CEILING = ceiling_needed(PAPER_ENCODING)
HEAVY = {
    "numba",
    "shapely",
    "pyproj",
    "scipy",
    "matplotlib",
    "pyroomacoustics",
    "dask",
    "distributed",
    "rich",
    "simulator",
}


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


def receive(fusion, count, channel=0):
    wait_for(lambda: len(fusion.center.received[channel]) >= count, fusion.step)
    return fusion.center.packets(channel)


def message_sizes(stream):
    """The bytes of each message in a ZMTP stream, after the greeting and two commands."""
    sizes, at = [], 64
    while at < len(stream):
        header = 9 if stream[at] & 2 else 2
        sizes.append(header + int.from_bytes(stream[at + 1 : at + header]))
        at += sizes[-1]
    return sizes[2:]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_nodes_that_start_apart_find_the_talker(network, preset):
    with network.fusion(preset) as fusion:
        network.node(ceiling=PAPER_CEILING)
        receive(fusion, 1)
        for channel, name in enumerate(LAYOUT.names[1:], start=2):
            network.node(network.token(name), channel, ceiling=PAPER_CEILING)
        found = []

        def step():
            if (estimate := fusion.step()) and estimate.sources:
                found.append(estimate.sources[0].position)

        wait_for(lambda: len(found) >= 5, step)
    assert np.median(np.linalg.norm(found - TALKER, axis=1)) < 0.2


def test_bytes_agree_with_a_counting_proxy_and_keep_the_budget(network):
    near, far = network.ports[2], network.site.port
    with (
        network.fusion() as fusion,
        proxy(near, far) as (data_up, data_down),
        proxy(near + 1, far + 1) as (control_up, control_down),
    ):
        line = network.token(port=near).to_line()
        node = network.process(env=os.environ | {"SONOMESH_TOKEN": line})
        receive(fusion, 26)
        node.terminate()
        wait_for(lambda: node.poll() is not None, fusion.step)
        packets = receive(fusion, len(message_sizes(data_up)))
        status = fusion.status()
    traffic, sizes = status.total, np.array(message_sizes(data_up))
    assert traffic.total_bytes == len(data_up) + len(control_up)
    assert traffic.total_bytes - traffic.handshake_bytes == sizes.sum()
    unheard = traffic.downlink_bytes - len(data_down) - len(control_down)
    assert 0 <= unheard < 100  # a last ping may have met the closing connection
    assert 0 < traffic.payload_bytes < sizes.sum() < traffic.with_headers_bytes

    # By the packets' own times, which the load of the machine cannot move.
    times_s = np.array([packet.first_sample for packet in packets]) / SAMPLE_RATE
    in_10_s = [sizes[(times_s >= start) & (times_s < start + 10)].sum() for start in times_s]
    assert 0.5 * 9600 < max(in_10_s) <= 9600
    rate = sizes[1:].sum() / np.ptp(times_s)
    assert status.bytes_per_node_s == pytest.approx(rate, rel=0.05)


def test_a_node_may_start_first_and_follows_a_restart_with_other_settings(network):
    network.node(ceiling=PAPER_CEILING)
    with network.fusion() as fusion:
        before = receive(fusion, 2)
    with network.fusion("paper") as fusion:
        after = receive(fusion, 2)
        assert fusion.status().nodes[0].rejected == 0
    assert [packet.number for packet in before[:2] + after[:2]] == [0, 1, 0, 1]
    assert before[0].stream != after[0].stream
    assert len(after[1].payload) > 24 * 41 * 4


def test_a_killed_node_comes_back_with_a_new_stream(network):
    arguments = "--token-file", token_file(network.folder, "mic2")
    with network.fusion() as fusion:
        first = network.process(*arguments)
        stream = receive(fusion, 1, channel=1)[0].stream
        first.kill()
        network.process(*arguments)
        wait_for(lambda: fusion.center.packets(1)[-1].stream != stream, fusion.step)
        status = fusion.status()
    assert [node.state == "waiting" for node in status.nodes] == [True, False, True, True, True]
    assert status.nodes[1].lost == 0


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        ({"secret_key": new_secret_key()}, "refused mic1: its key is not in the site file"),
        ({"name": "mic2"}, "refused mic2: its token is for 'mic2' but .* to 'mic1'"),
    ],
    ids=["unknown key", "another's name"],
)
def test_a_refused_node_says_why(network, caplog, changes, sentence):
    token = network.token(**changes)
    with network.fusion() as fusion:
        node = network.node(token)
        wait_for(node.done, fusion.step)
        assert fusion.status().refused
        assert not any(fusion.center.received)
    with pytest.raises(InputError, match=sentence):
        node.result()
    assert "Refused" in caplog.text
    assert token.secret_key not in caplog.text


def test_a_token_of_another_fusion_center_is_explained(network, caplog):
    with network.fusion() as fusion:
        network.node(network.token(fusion_key=public_key(new_secret_key())))
        wait_for(lambda: "that this token was made for" in caplog.text, fusion.step)
        assert fusion.status().total.total_bytes == 0


def test_a_node_with_another_matrix_stops(network, monkeypatch):
    monkeypatch.setattr("node.network.uplink.fingerprint", lambda encoding: 0.123)
    with network.fusion() as fusion:
        node = network.node()
        wait_for(node.done, fusion.step)
        assert not any(fusion.center.received)
    with pytest.raises(InputError, match="different sensing matrices"):
        node.result()


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (msgpack.packb({"version": 99, "type": "hello"}), "version 99"),
        (b"\xc1", "not msgpack"),
        (Refusal(reason="").pack(), "begin with a hello"),
    ],
    ids=["version", "rubbish", "type"],
)
def test_a_bad_hello_gets_a_refusal(network, request_, reason):
    with (
        network.fusion() as fusion,
        zmq.Context() as context,
        client_socket(
            context, zmq.DEALER, network.site.fusion_key, network.token().secret_key
        ) as control,
    ):
        control.connect(f"tcp://127.0.0.1:{network.site.port + 1}")
        wait_for(lambda: control.poll(0, zmq.POLLOUT), fusion.step)
        control.send(request_)
        wait_for(lambda: control.poll(0), fusion.step)
        assert reason in unpack_control(control.recv()).reason


def answer_to_a_node_of_the_first_release(network, preset):
    keys = network.site.fusion_key, network.token().secret_key
    with (
        network.fusion(preset) as fusion,
        zmq.Context() as context,
        client_socket(context, zmq.DEALER, *keys) as control,
    ):
        control.connect(f"tcp://127.0.0.1:{network.site.port + 1}")
        wait_for(lambda: control.poll(0, zmq.POLLOUT), fusion.step)
        hello = {"version": 1, "type": "hello", "name": "mic1", "stream": 1, "process": 1}
        control.send(msgpack.packb(hello))
        wait_for(lambda: control.poll(0), fusion.step)
        return control.recv()


def test_a_node_that_knows_no_bands_is_refused_by_name(network, caplog):
    preset = resolve_preset("default").with_band((2000, 9000))
    answer = answer_to_a_node_of_the_first_release(network, preset)
    assert "sets a band" in unpack_control(answer).reason
    assert "mic1" in caplog.text


def test_a_node_that_knows_no_emphasis_is_not_told_of_it(network):
    preset = resolve_preset("default").without_emphasis()
    welcome = msgpack.unpackb(answer_to_a_node_of_the_first_release(network, preset))
    assert "emphasis" not in welcome["encoding"]


def test_a_server_whose_authenticator_is_gone_admits_nobody(network, caplog):
    secret, port = new_secret_key(), network.site.port
    with zmq.Context() as context, server_socket(context, zmq.SUB, secret, "data") as server:
        server.bind(f"tcp://127.0.0.1:{port}")
        network.node(network.token(fusion_key=public_key(secret)))
        wait_for(lambda: "Trying again" in caplog.text)


def test_a_port_in_use_is_one_sentence(network):
    sentence = f"Cannot listen on 127.0.0.1:{network.site.port}"
    with network.fusion(), pytest.raises(InputError, match=sentence), network.fusion():
        pass


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_node_is_small_and_healthy_and_stops_cleanly(network, tmp_path, stop):
    health, log = tmp_path / "health", tmp_path / "log"
    arguments = "--token-dir", tmp_path / "tokens", "--health-file", health
    with log.open("w") as errors:
        node = network.process(*arguments, python=["-X", "importtime"], stderr=errors)
    wait_for(lambda: "waiting for the fusion center" in log.read_text())
    assert not health.exists()
    with network.fusion() as fusion:
        wait_for(health.exists, fusion.step)
        node.send_signal(stop)
        assert node.wait(60) == 0
    imported = {line.split("|")[-1].strip() for line in log.read_text().splitlines()}
    assert "node.encoder" in imported
    assert not HEAVY & imported
    assert network.token().secret_key not in log.read_text()


def test_no_raw_audio_leaves_a_node(network):
    with network.fusion("paper") as fusion:  # the preset that sends most, as floats
        network.node(ceiling=PAPER_CEILING)
        receive(fusion, 5)
    sent = b"".join(fusion.center.received[0])
    assert len(sent) < 0.1 * 5 * fusion.center.method.encoding.block_samples * 2
    pieces = {sent[at : at + 8] for at in range(len(sent))}
    floats = soundfile.read(network.recording, dtype="float32")[0][:, 0]
    for heard in (floats, np.round(floats * 2**15).astype(np.int16)):
        runs = np.lib.stride_tricks.sliding_window_view(heard, 8 // heard.itemsize)
        loud = runs[np.abs(runs).min(axis=1) > np.abs(heard).max() / 100]
        assert len(loud) > 10_000
        assert not pieces & {run.tobytes() for run in loud}
