"""Descriptors and memory stay bounded, whatever connects."""

import os
import resource
import socket
import time
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest
import soundfile
import zmq
from support.dashboards import fetch, opened, status_update
from support.network import LAYOUT, Network, wait_for
from support.processes import running

from fusion_center.network.connections import MOST_UNREAD_BYTES
from protocol import descriptors
from protocol.layout import Layout
from protocol.messages.sockets import client_socket, monitor
from protocol.site.config import token_file
from protocol.site.saving import create_site
from sonomesh.dashboard import Dashboard
from sonomesh.dashboard.address import TOKEN_VARIABLE
from sonomesh.launcher import LOOPBACK
from sonomesh.outputs.streams import streams
from sonomesh.presets import PRESETS


@pytest.fixture
def network(tmp_path):
    descriptors.raise_limit()
    with Network(tmp_path) as network:
        yield network


def limited(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


def idle(stack, port, count):
    return [stack.enter_context(socket.create_connection((LOOPBACK, port))) for _ in range(count)]


def is_closed(connection):
    with suppress(BlockingIOError):
        with suppress(ConnectionError):
            while connection.recv(4096, socket.MSG_DONTWAIT):
                pass
        return True
    return False


def connected(network, kind, port, name="mic1"):
    """A node's socket, and one that is readable once its connection has ended."""
    context = network.enter_context(zmq.Context())
    keys = network.site.fusion_key, network.token(name).secret_key
    client = network.enter_context(client_socket(context, kind, *keys))
    ended = network.enter_context(monitor(client, zmq.Event.DISCONNECTED))
    network.callback(client.disable_monitor)
    client.linger = 0
    client.connect(f"tcp://{LOOPBACK}:{port}")
    return client, ended


def test_idle_callers_starve_neither_the_page_nor_the_nodes(network, tmp_path):
    address = f"{LOOPBACK}:{network.ports[2]}"
    command = "fusion", "--site", tmp_path, "--json", "--http", address
    with running(tmp_path / "run", *command, **limited(256, 256)) as run:
        run.until(lambda: run.records("status"))
        with opened(f"http://{address}", "/api/frames") as page:
            idle(network, network.ports[2], 1100)
            assert fetch(f"http://{address}", "/api/status")[0] == 200
            network.node()
            run.until(lambda: run.records("status")[-1]["nodes"][0]["packets"])
            assert any(b'"live"' in line for line in page)
        assert psutil.Process(run.process.pid).num_fds() < 64
    assert "Traceback" not in run.errors


def test_a_caller_that_stalls_is_timed_out_and_a_stream_is_not(network, monkeypatch):
    monkeypatch.setattr("sonomesh.dashboard.server.REQUEST_S", 0.5)
    with (
        Dashboard(f"{LOOPBACK}:{network.ports[2]}") as dashboard,
        opened(dashboard.url, "/api/frames") as page,
    ):
        silent, slow = idle(network, network.ports[2], 2)
        slow.sendall(b"GET / HTTP/1.1\r\nHost: local")
        wait_for(lambda: is_closed(silent) and is_closed(slow))
        dashboard.show(status_update())
        assert any(b'"status"' in line for line in page)


def test_with_the_token_any_name_reaches_the_metrics(network, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, token := "a-token-of-20-letters")
    with Dashboard(f"{LOOPBACK}:{network.ports[2]}") as dashboard:
        dashboard.show(status_update())
        for bearer, status in ((token, 200), ("wrong", 401)):
            headers = {"host": "fusion:5558", "authorization": f"Bearer {bearer}"}
            assert fetch(dashboard.url, "/metrics", **headers)[0] == status


def test_strangers_on_a_nodes_port_give_way(network, monkeypatch):
    monkeypatch.setattr("protocol.messages.sockets.HANDSHAKE_MS", 0)  # so they never time out
    with network.fusion() as fusion:
        network.node()
        wait_for(lambda: fusion.center.received[0], fusion.step)
        strangers = idle(network, network.site.port, 300)
        most = len(LAYOUT.names) + descriptors.spare_connections()
        wait_for(lambda: sum(map(is_closed, strangers)) > 300 - most, fusion.step)
        wait_for(lambda: len(fusion.center.received[0]) > 1, fusion.step)
    assert len({packet.stream for packet in fusion.center.packets()}) == 1


@pytest.mark.parametrize(("kind", "offset"), [(zmq.XPUB, 0), (zmq.DEALER, 1)])
def test_a_message_of_too_many_frames_ends_its_connection(network, caplog, kind, offset):
    with network.fusion() as fusion:
        client, ended = connected(network, kind, network.site.port + offset)
        ready = zmq.POLLIN if kind == zmq.XPUB else zmq.POLLOUT
        wait_for(lambda: client.poll(0, ready), fusion.step)
        frame = bytes(MOST_UNREAD_BYTES // 8)
        for _ in range(12):  # as much in whole messages does no harm
            client.send(frame)
            time.sleep(0.02)
            fusion.step()
        assert not ended.poll(0)
        client.send_multipart([frame] * 400, copy=False)
        wait_for(lambda: ended.poll(0), fusion.step)
        assert fusion.status().total.total_bytes < 200 * len(frame)
    assert "Refused mic1" in caplog.text


def test_subscribers_are_bounded_too(network, monkeypatch):
    monkeypatch.setattr("sonomesh.outputs.streams.spare_connections", lambda: 2)
    with streams(None, f"{LOOPBACK}:{network.ports[2]}") as [publish]:
        first, *others = idle(network, network.ports[2], 3)
        wait_for(lambda: is_closed(first), lambda: publish(status_update()))
        assert not any(map(is_closed, others))


def test_a_revoked_keys_connections_are_closed_even_if_they_never_spoke(network):
    with network.fusion() as fusion:
        port = network.site.port + 1
        pairs = [connected(network, zmq.DEALER, port, name) for name in ("mic1", "mic1", "mic2")]
        (spoke, _), _, (other, stays) = pairs
        wait_for(lambda: all(client.poll(0, zmq.POLLOUT) for client, _ in pairs), fusion.step)
        spoke.send(b"?")
        other.send(b"?")
        wait_for(lambda: spoke.poll(0) and other.poll(0), fusion.step)
        site = network.site.model_copy(update={"nodes": network.site.nodes[1:]})
        fusion.change(site, PRESETS["default"])
        wait_for(lambda: all(ended.poll(0) for _, ended in pairs[:2]), fusion.step)
        assert not stays.poll(100)


def test_many_nodes_raise_the_soft_limit_or_name_the_hard_one(network, tmp_path):
    names = tuple(f"m{number}" for number in range(128))
    places = np.random.default_rng(0).uniform(0.1, 2.4, (len(names), 3))
    site = tmp_path / "large"
    create_site(site, Layout(names, places, LAYOUT.room), port=network.site.port)
    tokens = [f"--token-file={token_file(site, name)}" for name in names]
    sound = tmp_path / "silence.wav"
    soundfile.write(sound, np.zeros((48_000, len(names)), np.int16), 48_000)
    fusion = "fusion", "--site", site, "--json", "--http", "off"
    node = "node", *tokens, "--file", sound
    for command in (fusion, node):
        with running(tmp_path / command[0], *command, **limited(256, 256)) as run:
            assert run.wait() == 1
        assert run.errors.startswith("128 nodes need more open files than the 256")
    with ExitStack() as stack:
        _, nodes = (
            stack.enter_context(running(tmp_path / command[0], *command, **limited(256, 2048)))
            for command in (fusion, node)
        )
        nodes.until(lambda: all(f"{name}: joined" in nodes.errors for name in names))
        assert psutil.Process(nodes.process.pid).num_threads() < 16 + os.cpu_count()
