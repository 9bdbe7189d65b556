"""Requests from `calibrate` and `survey` to a running fusion center, over its control socket."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import zmq
from support.network import LAYOUT, wait_for

from protocol.messages.control import Refusal, unpack_control
from protocol.messages.keys import read_token
from protocol.messages.sockets import client_socket
from protocol.site.config import (
    ADDRESS_FILE,
    control_endpoints,
    load_fusion_key,
    site_file,
    token_file,
)
from protocol.site.edits import editing
from protocol.site.saving import create_site
from sonomesh.launcher import LOOPBACK, free_ports
from sonomesh.live import requests
from sonomesh.live.center import LiveCenter
from sonomesh.live.client import Client
from sonomesh.live.requests import Request

CLAPS_AT = (2.0, 1.5, 1.2)


@pytest.fixture
def site(tmp_path):
    with free_ports() as ports:
        create_site(tmp_path, LAYOUT, port=ports[0])
        yield site_file(tmp_path)


def ask(live, client, *task, **options):
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(client.send, *task, **options)
        wait_for(reply.done, live.step)
    return reply.result()


def test_a_task_outlasts_another_clients_query_and_ends_with_its_own_client(site):
    with LiveCenter(site) as live:
        sync = live.center.synchronizer
        with closing(Client(site)) as client, closing(Client(site)) as other:
            assert ask(live, client, CLAPS_AT).up == []
            assert ask(live, other)
            assert sync.is_calibrating
            assert ask(live, client, survey=True).arrivals.times_s == []
            assert (sync.is_calibrating, sync.is_surveying) == (False, True)
            live.handler.expire = lambda: None
        wait_for(lambda: not sync.is_surveying, live.step)
        assert live.status().refused == 0
    assert not site.with_name(ADDRESS_FILE).exists()


def test_a_calibration_is_given_up_when_its_requests_stop(site, monkeypatch):
    with LiveCenter(site) as live, closing(Client(site)) as client:
        ask(live, client, CLAPS_AT)
        assert live.center.synchronizer.is_calibrating
        monkeypatch.setattr(requests, "LEASE_S", 0.1)
        wait_for(lambda: not live.center.synchronizer.is_calibrating, live.step)


def test_a_survey_outlasts_a_slow_solve_or_a_stall_but_not_a_killed_command(site, monkeypatch):
    with LiveCenter(site) as live, closing(Client(site)) as client:
        ask(live, client, survey=True)
        asked_s = live.now_s()
        for waited_s, goes_on in (60, True), (600, False):
            monkeypatch.setattr(live.service, "now_s", lambda s=asked_s + waited_s: s)
            live.handler.expire()
            assert live.center.synchronizer.is_surveying == goes_on


def test_a_center_is_found_though_it_is_not_at_the_sites_host(site):
    with editing(site) as draft:
        draft.set(host="127.0.0.2")
    with closing(Client(site)) as client, LiveCenter(site, bind=LOOPBACK) as live:
        assert ask(live, client)


def test_a_node_may_not_send_a_request_and_a_malformed_one_does_nothing(site):
    token = read_token(token_file(site.parent, "mic1"))
    request = Request(client=1, claps_at=CLAPS_AT).model_dump_json().encode()
    with LiveCenter(site) as live, zmq.Context() as context:

        def first_reply(secret_key, *messages):
            with client_socket(context, zmq.DEALER, token.fusion_key, secret_key) as socket:
                socket.connect(f"tcp://{LOOPBACK}:{token.port + 1}")
                for message in messages:
                    socket.send(message)
                wait_for(lambda: socket.poll(0), live.step)
                return socket.recv()

        assert isinstance(unpack_control(first_reply(token.secret_key, request)), Refusal)
        assert b'"up":[]' in first_reply(load_fusion_key(site), b"\xff", b"{}", b'{"client":1}')
        assert not live.center.synchronizer.is_calibrating
        first_reply(load_fusion_key(site), request)
        assert live.center.synchronizer.is_calibrating


def test_a_center_on_every_interface_is_sought_here_and_at_the_sites_host(tmp_path):
    site = create_site(tmp_path, LAYOUT, host="fusion", port=5550)
    assert control_endpoints(tmp_path, site) == {"tcp://fusion:5551"}
    (tmp_path / ADDRESS_FILE).write_text("0.0.0.0:5551")
    assert control_endpoints(tmp_path, site) == {"tcp://fusion:5551", "tcp://127.0.0.1:5551"}
