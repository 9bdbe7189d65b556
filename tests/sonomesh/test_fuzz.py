"""Whatever comes from a peer or a file is taken, or refused by one of our own two errors.

Each input is a sound one with a few parts replaced, as plain rubbish fails at the first byte.
"""

import base64
import json
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cache

import msgpack
import numpy as np
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st
from support.free_field import LAYOUT, bursts, encode, heard

from fusion_center.center import FusionCenter
from fusion_center.network.status import status_of
from fusion_center.network.traffic import ByteCounter
from fusion_center.sync.storage import Calibration, KnownDelay
from protocol.codec.encoding import DEFAULT_ENCODING, SAMPLE_RATE
from protocol.errors import InputError, ProtocolError
from protocol.messages.control import Hello, Ping, Refusal, Welcome, unpack_control
from protocol.messages.keys import TOKEN_PREFIX, Token, public_key
from protocol.messages.packet import (
    BLOCK_LIMIT,
    COUNT_LIMIT,
    SAMPLE_LIMIT,
    STAMP_BYTES,
    Packet,
    Stamp,
)
from protocol.site.config import load_site
from sonomesh.live.calibration_file import load_calibration
from sonomesh.presets import PRESETS

BLOCK_S, BLOCK_SAMPLES = DEFAULT_ENCODING.block_s, DEFAULT_ENCODING.block_samples
BLOCKS = 4
KEYS = [letter * 40 for letter in "abcde"]
EXTREMES = st.sampled_from([0, -1, 2**53, 2**63 - 1, -(2**63), 1e308, -1e308, 5e-324, "", "#" * 40])
TEXTUAL = EXTREMES | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text()
BINARY = TEXTUAL | st.none() | st.binary()
thorough = settings(max_examples=150)


def up_to(limit):
    return st.sampled_from([1 - limit, limit - 1]) | st.integers(-2 * limit, 2 * limit)


def slots(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from slots(tree[key])


@st.composite
def mutated(draw, sound, leaves):
    tree = deepcopy(sound)
    values = leaves | st.lists(leaves, max_size=4) | st.dictionaries(st.text(), leaves, max_size=2)
    for _ in range(draw(st.integers(1, 2))):
        parent, key = draw(st.sampled_from(list(slots(tree))))
        if draw(st.integers(0, 7)) == 7:
            del parent[key]
        else:
            parent[key] = draw(values)
    return tree


@st.composite
def damaged(draw, wholes):
    """Mostly whole, and sometimes with a stretch of bytes cut out or replaced."""
    data = draw(wholes)
    if draw(st.integers(0, 3)) < 3:
        return data
    at = draw(st.integers(0, len(data)))
    return data[:at] + draw(st.binary(max_size=4)) + data[at + draw(st.integers(0, 40)) :]


def packed(sound):
    return damaged(mutated(sound, BINARY).map(msgpack.packb))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input"


@cache
def streams():
    audio = heard(bursts(BLOCKS * BLOCK_S))
    return [[Packet.unpack(p) for p in encode(row, stream=c)] for c, row in enumerate(audio)]


def clock_of(channel):
    return channel + 1


def calibration():
    """The truth of `free_field`: each node's count is the timeline's, on a clock of its own."""
    nodes = {
        name: KnownDelay(position=place, delay_s=0, error_s=1e-5, clock=clock_of(channel))
        for channel, (name, place) in enumerate(zip(LAYOUT.names, LAYOUT.microphones, strict=True))
    }
    size = 3 * len(nodes)
    return Calibration(nodes=nodes, mean=[0] * size, covariance=(1e-12 * np.eye(size)).tolist())


def run(stored, tamper=lambda channel, packet: packet, blocks=BLOCKS):
    """The positions of a fusion center, asked all that the service asks of it."""
    center, positions = FusionCenter(LAYOUT, PRESETS["default"], stored), []
    center.ping(0, 0.0).pack()
    for block in range(blocks):
        now_s = (block + 1) * BLOCK_S
        for channel, stream in enumerate(streams()):
            stamp = Stamp(clock_of(channel), round(now_s * SAMPLE_RATE), 0, 0)
            if packet := tamper(channel, replace(stream[block], packed_stamp=stamp.pack())):
                center.receive(channel, packet.pack(), now_s)
                center.ping(channel, now_s).pack()
        if estimate := center.poll(now_s + BLOCK_S / 2 + 0.01):
            positions += [source.position for source in estimate.sources]
        json.dumps(asdict(status_of(center, [ByteCounter()] * 8, now_s)), allow_nan=False)
    center.synchronizer.stored()
    return positions


@thorough
@given(packed(msgpack.unpackb(Packet(1, 2, 3, 4, 0, b"\0\1").pack())))
def test_packets(data):
    with suppress(ProtocolError):
        Packet.unpack(data).stamp(BLOCK_SAMPLES)
    FusionCenter(LAYOUT, PRESETS["default"]).receive(0, data, 2.0)


CONTROL = [
    Hello(name="a", stream=1, process=2),
    Welcome(encoding=DEFAULT_ENCODING, epoch=0, fingerprint=1, sample=0),
    Ping(epoch=0, sample=1),
    Refusal(reason="no"),
]


@pytest.mark.parametrize("message", CONTROL, ids=lambda message: message.type)
@given(st.data())
def test_control_messages(message, data):
    with suppress(ProtocolError):
        unpack_control(data.draw(packed(message.model_dump())))


TOKEN = Token(name="a", host="localhost", port=5550, fusion_key=KEYS[0], secret_key=KEYS[1])


@thorough
@given(damaged(packed(TOKEN.model_dump()).map(base64.urlsafe_b64encode)))
def test_tokens(data):
    with suppress(InputError):
        public_key(Token.from_line(TOKEN_PREFIX + data.decode("latin-1"), "here").secret_key)


SITE = {
    "version": 1,
    "host": "localhost",
    "port": 5550,
    "preset": "default",
    "budget": 960,
    "room": [6, 5, 3],
    "height": 1.2,
    "temperature_c": 20,
    "fusion_key": KEYS[0],
    "nodes": [{"name": f"mic{n}", "position": [n, n % 2, 1], "key": KEYS[n]} for n in (1, 2, 3)],
}


@thorough
@given(damaged(mutated(SITE, TEXTUAL).map(lambda table: tomlkit.dumps(table).encode())))
def test_site_files(file, data):
    file.write_bytes(data)
    with suppress(InputError):
        assert np.isfinite(load_site(file).layout().bounds).all()


STORED = calibration().model_dump(mode="json")
PARTS = st.sampled_from([("version", "nodes"), ("mean",), ("covariance",)])


@given(PARTS, st.data())
def test_calibration_files(file, part, data):
    trees = mutated({key: STORED[key] for key in part}, TEXTUAL)
    file.write_bytes(data.draw(damaged(trees.map(lambda t: json.dumps(STORED | t).encode()))))
    with suppress(InputError):
        run(load_calibration(file), blocks=1)


def test_deep_nesting_is_refused(file):
    with pytest.raises(ProtocolError):
        unpack_control(b"\x91" * 10**5)
    file.write_text("nodes = " + "[" * 10**4)
    with pytest.raises(InputError):
        load_site(file)


STAMPS = st.binary(min_size=STAMP_BYTES, max_size=STAMP_BYTES) | st.builds(
    Stamp, st.integers(0, 9), st.integers(), st.integers(), st.none() | st.integers(0, 10**6)
).map(Stamp.pack)
LIES = st.fixed_dictionaries(
    {"packed_stamp": STAMPS},
    optional={
        "first_sample": up_to(SAMPLE_LIMIT),
        "block": up_to(BLOCK_LIMIT) | st.integers(-2, BLOCKS + 2),
        "number": st.integers(0, COUNT_LIMIT - 1),
        "stream": st.integers(0, COUNT_LIMIT - 1),
        "level_db": st.integers(-(2**63), 2**64 - 1),
        "flat_permille": st.integers(-(2**63), 2**64 - 1),
    },
)


@settings(max_examples=20)
@given(st.dictionaries(st.tuples(st.integers(0, 7), st.integers(0, BLOCKS - 1)), LIES, min_size=1))
def test_wild_packets_from_any_nodes_raise_nothing(lies):
    def tamper(channel, packet):
        return replace(packet, **lies.get((channel, packet.number), {}))

    assert np.isfinite(run(calibration(), tamper)).all()


@pytest.fixture(scope="module")
def without_the_liar():
    positions = run(calibration(), lambda channel, packet: channel and packet)
    assert len(positions) == BLOCKS
    return positions


@settings(max_examples=20)
@given(st.lists(LIES, min_size=BLOCKS, max_size=BLOCKS))
def test_one_liar_moves_no_position(without_the_liar, lies):
    def tamper(channel, packet):
        return packet if channel else replace(packet, **lies[packet.number])

    np.testing.assert_allclose(run(calibration(), tamper), without_the_liar, atol=0.05)
