from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.codec.encoding import DEFAULT_ENCODING, PAPER_ENCODING
from protocol.codec.matrix import fingerprint, sensing_matrices, standard_normal
from protocol.codec.quantiser import dequantise, distortion, quantise
from protocol.codec.tiles import Tiles, most_payload_bytes, pack_tiles, tile_bits, unpack_tiles
from protocol.codec.tiling import OnsetTiling
from protocol.errors import ProtocolError
from protocol.messages.packet import AGE_STEP, NO_PING, STAMP_BYTES, Packet, Stamp

COUNTS = st.integers(0, 2**32 - 1)


@given(st.tuples(*[COUNTS] * 5), st.binary(), st.integers(-200, 200), st.integers(0, 1000))
def test_a_packet_survives_the_wire(counts, payload, level, flat):
    packet = Packet(*counts, payload, level, flat)
    assert Packet.unpack(packet.pack()) == packet


@given(st.integers(0, 2**47), st.integers(-(10**6), 10**6), st.integers(0, NO_PING - 1))
def test_a_stamp_gets_its_high_bytes_back_from_the_packet(first, wait, age):
    block, size = 7, DEFAULT_ENCODING.block_samples
    stamp = Stamp(9, first + wait, first - block * size - wait, age * AGE_STEP)
    assert Packet(0, 0, block, first, 0, b"", packed_stamp=stamp.pack()).stamp(size) == stamp


def test_the_documented_stamp():
    stamp = Stamp(clock=7, sent=20_025_000, ping_lead=19_754_300, ping_age=10_000)
    assert stamp.pack().hex(" ") == "00 00 00 07 31 8e a8 2d 6d 3c 0a"


def test_later_fields_are_ignored_and_other_versions_refused():
    fields = [1, 2, 3, 4, 5, 6, b"", 0, 0, bytes(STAMP_BYTES), "new"]
    assert Packet.unpack(msgpack.packb(fields)).epoch == 6
    with pytest.raises(ProtocolError, match="version 2"):
        Packet.unpack(msgpack.packb([2, "anything"]))


@given(st.sets(st.integers(0, 991), min_size=1), st.sampled_from([1, 2, 3, 8, 32]))
def test_tiles_come_back_within_the_quantisers_error(numbers, bits):
    encoding = DEFAULT_ENCODING.changed(bits=bits)
    random = np.random.default_rng(len(numbers))
    numbers = random.permutation(list(numbers))
    shapes = random.normal(size=(len(numbers), encoding.rows))
    shapes /= np.sqrt(np.mean(shapes**2, axis=1, keepdims=True))
    levels = random.choice(OnsetTiling.levels, len(numbers))
    payload = pack_tiles(Tiles(numbers, levels, shapes), encoding)
    tiles, order = unpack_tiles(payload, encoding), np.argsort(numbers)
    most = most_payload_bytes(len(numbers), int(numbers.max()), tile_bits(encoding))
    assert most - len(numbers) / 8 - 1 <= len(payload) <= most
    assert tiles.numbers.tolist() == sorted(numbers)
    assert np.array_equal(tiles.levels, levels[order])
    error = np.mean((tiles.values / tiles.levels[:, None] - shapes[order]) ** 2)
    assert error < 3 * distortion(bits) + 1e-12


def test_the_documented_payload():
    values = np.array([[1.0] * 7 + [-1.0] * 7])
    payload = pack_tiles(Tiles(np.array([5]), np.array([4.0]), values), DEFAULT_ENCODING)
    assert payload.hex(" ") == "00 11 bf ff 00 02 40"


@pytest.mark.parametrize("bits", [1, 2, 5])
def test_the_stated_distortion_is_the_quantisers(bits):
    values = np.random.default_rng(0).normal(size=200_000)
    error = np.mean((dequantise(quantise(values, bits), bits) - values) ** 2)
    assert error == pytest.approx(distortion(bits), rel=0.1)


@given(st.binary(max_size=300), st.sampled_from([DEFAULT_ENCODING, PAPER_ENCODING]))
def test_rubbish_is_refused_or_gives_usable_tiles(data, encoding):
    with suppress(ProtocolError):
        assert Packet.unpack(data).number >= 0
    with suppress(ProtocolError):
        tiles = unpack_tiles(data, encoding)
        assert np.isfinite(tiles.values).all()
        assert (tiles.numbers < encoding.block_frames * encoding.bands).all()


def test_a_cut_payload_is_refused():
    tiles = Tiles(np.arange(9), np.ones(9), np.ones((9, DEFAULT_ENCODING.rows)))
    payload = pack_tiles(tiles, DEFAULT_ENCODING)
    for length in range(1, len(payload)):
        with pytest.raises(ProtocolError):
            unpack_tiles(payload[:length], DEFAULT_ENCODING)


def test_the_matrix_is_gram_schmidt_on_the_seeds_normals():
    draws = standard_normal(0, 100_000)
    assert [draws.mean(), draws.std(), np.mean(draws**4)] == pytest.approx([0, 1, 3], abs=0.05)
    rows = []
    for row in draws[: 14 * 16].reshape(14, 16):
        row = row - sum((row @ earlier) * earlier for earlier in rows)
        rows.append(row / np.linalg.norm(row))
    np.testing.assert_allclose(sensing_matrices(DEFAULT_ENCODING)[0], rows, atol=1e-12)


def test_the_documented_fingerprints():
    assert fingerprint(DEFAULT_ENCODING) == pytest.approx(2.119863, abs=1e-6)
    assert fingerprint(PAPER_ENCODING) == pytest.approx(-8.025689, abs=1e-6)
    assert fingerprint(DEFAULT_ENCODING.changed(matrix_seed=1)) != pytest.approx(2.119863)
