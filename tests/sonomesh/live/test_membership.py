"""Who counts in a running fusion center, and what a bad node can do to the others."""

from contextlib import closing
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import zmq
from support.network import LAYOUT, TALKER, Network, wait_for

from node.encoder import Encoder
from node.network.uplink import LinkLostError, Uplink
from protocol.codec.encoding import DEFAULT_ENCODING
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.messages.packet import STAMP_BYTES, Packet
from protocol.messages.sockets import MAX_UPLINK_BYTES
from protocol.site.config import token_file
from protocol.site.saving import create_site
from sonomesh.live.center import LiveCenter

HIT_M = 0.2


class Running(Network):
    """A network whose fusion center follows the site file, as `sonomesh fusion` does."""

    def __init__(self, folder):
        super().__init__(folder)
        self.live = self.enter_context(LiveCenter(folder))
        self.estimates = []

    def until(self, condition, meanwhile=lambda: None):
        def step():
            meanwhile()
            if estimate := self.live.step():
                self.estimates.append(estimate)

        wait_for(condition, step)

    def status(self, name="mic1"):
        return next(node for node in self.live.service.status().nodes if node.name == name)

    def receive(self, count, name="mic1"):
        wanted = self.status(name).packets + count
        self.until(lambda: self.status(name).packets >= wanted)

    def positions(self, count, meanwhile=lambda: None):
        self.estimates.clear()
        self.until(lambda: sum(bool(e.sources) for e in self.estimates) >= count, meanwhile)
        return np.array([e.sources[0].position for e in self.estimates if e.sources])

    def join(self, channels):
        nodes = [self.node(self.token(f"mic{n}"), n) for n in channels]
        self.until(lambda: all(self.status(f"mic{n}").packets > 1 for n in channels))
        return nodes

    def arrange(self, channels, shift=(0, 0, 0)):
        """Rewrite the site file with these microphones, and let the fusion center see it."""
        names = tuple(f"mic{n}" for n in channels)
        places = LAYOUT.microphones[np.subtract(channels, 1)] + shift
        layout = Layout(names, places, LAYOUT.room, LAYOUT.height)
        create_site(self.folder, layout, port=self.site.port, replace=True)
        self.live.step()


@pytest.fixture
def running(tmp_path):
    with Running(tmp_path) as running:
        yield running


def test_a_revoked_key_is_refused_from_its_next_packet(running, caplog):
    token = running.token()
    with closing(joined(running, token)) as uplink:
        link = running.live.center.links[0]
        uplink.publish(Packet(uplink.stream, 0, 0, 0, 0, b"").pack())
        running.until(lambda: link.packets)
        running.arrange([2, 3, 4, 5])
        uplink.publish(Packet(uplink.stream, 1, 1, 0, 0, b"").pack())
        with pytest.raises(InputError, match="revoked"):
            running.until(lambda: False, lambda: list(uplink.messages()))
        again = running.node(token)
        running.until(again.done)
    assert "its key is not in the site file" in str(again.exception())
    assert "Refused mic1: its key has been revoked" in caplog.text
    assert [each.packets for each in (link, *running.live.center.links)] == [1, 0, 0, 0, 0]


def test_a_clone_is_refused_and_the_original_goes_on(running, caplog):
    [original] = running.join([1])
    stream = running.live.center.links[0].stream
    clone = running.node(channel=2)
    running.until(clone.done)
    running.receive(1)
    assert "another running node has the same key" in str(clone.exception())
    assert "Refused mic1: another running node" in caplog.text
    assert not original.done()
    assert (running.live.center.links[0].stream, running.status().lost) == (stream, 0)


def test_the_successor_of_a_node_that_lost_its_power_is_no_clone(running, caplog):
    with closing(joined(running, running.token())):  # silent, and its connection never closes
        running.process("--token-file", token_file(running.folder, "mic1"))
        running.receive(1)
    assert "Refused" not in caplog.text


def test_nodes_join_move_and_leave_without_a_restart(running):
    running.arrange([1, 2, 3])
    first, *others = running.join([1, 2, 3])
    running.arrange([1, 2, 3, 4, 5])
    others += running.join([4, 5])
    assert np.linalg.norm(running.positions(2)[-1] - TALKER) < HIT_M
    assert running.estimates[-1].nodes == 5

    shift = (0.25, 0.25, 0)
    running.arrange([2, 3, 4, 5], shift)
    assert np.linalg.norm(running.positions(3)[-1] - TALKER - shift) < HIT_M
    assert running.estimates[-1].nodes == 4
    assert "revoked" in str(first.exception())
    assert not any(node.done() for node in others)


def test_a_bad_node_harms_no_other(running):
    running.join([1, 2, 3, 4])
    random, numbers = Random(0), iter(range(10**9))
    with closing(joined(running, running.token("mic5"))) as uplink:
        data = uplink.sockets[1]
        noise = np.random.default_rng(0).normal(0, 0.1, DEFAULT_ENCODING.block_samples)
        model = Packet.unpack(Encoder(DEFAULT_ENCODING, stream=uplink.stream).push(noise)[0])

        def packet(ahead=0, **changes):
            block = int(running.live.service.now_s() / DEFAULT_ENCODING.block_s) - 1 + ahead
            return replace(model, number=next(numbers), block=block, **changes).pack()

        abuses = {
            "time ahead": lambda: data.send(packet(ahead=10**6)),
            "wild stamps": lambda: data.send(packet(packed_stamp=random.randbytes(STAMP_BYTES))),
            "rubbish": lambda: data.send(random.randbytes(random.randrange(400))),
            "multipart": lambda: data.send_multipart([packet(payload=b""), b"more"]),
            "flood": lambda: [data.send(packet(payload=b"")) for _ in range(200)],
            "over budget": lambda: data.send(packet(payload=bytes(10_000))),
            "oversize": lambda: data.send(bytes(MAX_UPLINK_BYTES + 1)),
        }
        for name, abuse in abuses.items():
            before = running.status("mic5").rejected
            errors_m = np.linalg.norm(running.positions(2, abuse) - TALKER, axis=1)
            assert errors_m.max() < HIT_M, name
            assert running.status("mic5").rejected > before or name in ("wild stamps", "oversize")
        with pytest.raises(LinkLostError):
            list(uplink.messages())
    others = [running.status(f"mic{n}") for n in range(1, 5)]
    assert {(node.state, node.lost, node.rejected) for node in others} == {("live", 0, 0)}


def joined(running, token):
    """A welcomed connection, on which the test decides what is sent."""
    uplink, heard = Uplink(token, process=0, context=running.enter_context(zmq.Context())), []
    running.until(lambda: heard and uplink.subscribed, lambda: heard.extend(uplink.messages()))
    return uplink
