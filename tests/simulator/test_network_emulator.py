import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from random import Random

import numpy as np
import pytest
from support.network import PATIENCE_S

from protocol.errors import InputError
from simulator.network_emulator import Impairment, Relay
from sonomesh.launcher import LOOPBACK, free_ports


@pytest.fixture
def ports():
    with free_ports() as ports:
        yield ports[0], ports[2]


@contextmanager
def relaying(near, far, impairment):
    stop = threading.Event()
    relay = Relay((LOOPBACK, near), (LOOPBACK, far), impairment)
    with closing(relay), ThreadPoolExecutor(1) as pool:
        run = pool.submit(relay.run, stop.is_set)
        try:
            yield
        finally:
            stop.set()
        run.result()


def trips_s(impairment, seed=0):
    random = Random(seed)
    return np.array([impairment.transit_s(random) for _ in range(20_000)])


def test_jitter_is_exponential_and_seeded():
    link = Impairment(delay_ms=3, jitter_ms=5)
    trips = trips_s(link)
    assert [trips.min(), trips.mean(), trips.std()] == pytest.approx([3e-3, 8e-3, 5e-3], rel=0.03)
    assert trips.tolist() == trips_s(link).tolist() != trips_s(link, seed=1).tolist()


def test_each_loss_of_a_segment_doubles_its_wait():
    waits_s, counts = np.unique(trips_s(Impairment(loss_percent=10)), return_counts=True)
    assert waits_s[:3] == pytest.approx([0, 0.2, 0.6])
    assert counts[:3] / counts.sum() == pytest.approx([0.9, 0.09, 0.009], rel=0.2)


@pytest.mark.parametrize("offset", [0, 1])
def test_bytes_arrive_whole_in_order_and_never_early_and_so_does_the_end(ports, offset):
    near, far = ports
    sent = Random(0).randbytes(20_000)
    with (
        relaying(near, far, Impairment(30, 5, 10)),
        socket.create_server((LOOPBACK, far + offset)) as server,
        socket.create_connection((LOOPBACK, near + offset), PATIENCE_S) as node,
    ):
        with server.accept()[0] as fusion:
            started_s = time.monotonic()
            node.sendall(sent)
            fusion.sendall(fusion.recv(len(sent), socket.MSG_WAITALL))
        with node.makefile("rb") as echo:
            assert echo.read() == sent
        assert time.monotonic() - started_s >= 0.06


def test_with_no_fusion_center_a_connection_is_closed(ports):
    with (
        relaying(*ports, Impairment()),
        socket.create_connection((LOOPBACK, ports[0]), PATIENCE_S) as node,
    ):
        assert node.recv(1) == b""


def test_it_refuses_to_relay_to_itself_or_from_a_taken_port(ports):
    near, far = ((LOOPBACK, port) for port in ports)
    with pytest.raises(InputError, match="a port of the fusion center"):
        Relay(near, (LOOPBACK, ports[0] + 1), Impairment())
    with closing(Relay(near, far, Impairment())), pytest.raises(InputError, match="cannot listen"):
        Relay(near, far, Impairment())
