import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.free_field import bursts, encode

from node.encoder import Encoder
from protocol.codec.encoding import DEFAULT_ENCODING, PAPER_ENCODING, SAMPLE_RATE
from protocol.codec.matrix import sensing_matrices
from protocol.codec.tiles import unpack_tiles
from protocol.messages.packet import Packet
from protocol.wire import wire_bytes

BLOCK = DEFAULT_ENCODING.block_samples


def cost(packets):
    return sum(wire_bytes(len(packet)) for packet in packets)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 60_000), max_size=6))
def test_packets_do_not_depend_on_how_the_samples_arrive(cuts):
    sound, encoder = bursts(1.25), Encoder(DEFAULT_ENCODING)
    packets = [p for piece in np.split(sound, sorted(cuts)) for p in encoder.push(piece)]
    assert packets + encoder.finish() == encode(sound)


@settings(max_examples=12)
@given(st.integers(100, 3000), st.integers(0, 99))
def test_the_budget_holds_over_any_ten_seconds_and_since_the_start(budget, seed):
    encoding = DEFAULT_ENCODING.with_budget(budget)
    on = np.random.default_rng(seed).random(25).repeat(SAMPLE_RATE) < 0.8
    packets = encode(bursts(25, seed) * on, encoding)
    times_s = np.array([Packet.unpack(p).first_sample for p in packets]) / SAMPLE_RATE
    sizes = np.array([wire_bytes(len(p)) for p in packets])
    assert (np.cumsum(sizes) <= budget * np.minimum(times_s + encoding.block_s, 25)).all()
    assert max(sizes[(t <= times_s) & (times_s <= t + 10)].sum() for t in times_s) <= 10 * budget
    assert sizes.sum() > 0.5 * budget * 25


@pytest.mark.parametrize("level", [0, 1e-4, 0.3])
def test_a_quiet_room_costs_little_but_the_node_shows_life(level):
    packets = encode(np.random.default_rng(0).normal(0, 1, 60 * SAMPLE_RATE) * level)
    assert cost(packets) / 60 < 80
    starts = [Packet.unpack(packet).first_sample for packet in packets]
    assert np.diff(starts).max() <= 4 * BLOCK
    assert [Packet.unpack(packet).number for packet in packets] == list(range(len(packets)))


def test_a_late_start_and_a_gap_keep_the_shared_frames():
    def tiles(packets):
        last = Packet.unpack(packets[-1])
        return last.first_sample, unpack_tiles(last.payload, PAPER_ENCODING).values.tolist()

    sound = bursts(5 * BLOCK / SAMPLE_RATE)
    late = encode(sound[30_001:], PAPER_ENCODING, first_sample=30_001)
    encoder = Encoder(PAPER_ENCODING)
    gapped = encoder.push(sound[:100]) + encoder.skip(70_000) + encoder.push(sound[70_100:])
    assert tiles(late) == tiles(gapped) == tiles(encode(sound, PAPER_ENCODING))


def test_the_paper_sends_each_frame_times_the_matrix():
    frames = np.random.default_rng(0).normal(0, 0.1, (3, 1024))
    [packet] = encode(frames.ravel(), PAPER_ENCODING)
    tiles = unpack_tiles(Packet.unpack(packet).payload, PAPER_ENCODING)
    # Each frame's gain travels in steps of 0.75 dB.
    gains = tiles.values / (frames @ sensing_matrices(PAPER_ENCODING)[0].T)
    np.testing.assert_allclose(gains, np.median(gains, axis=1)[:, None].repeat(41, 1), rtol=1e-3)
    np.testing.assert_allclose(gains, 1, atol=0.05)


def test_a_click_sends_the_frames_that_hold_it():
    sound = np.random.default_rng(0).normal(0, 1e-3, 3 * BLOCK)
    sound[2 * BLOCK + 5 * DEFAULT_ENCODING.hop_samples] = 1
    tiles = unpack_tiles(Packet.unpack(encode(sound)[-1]).payload, DEFAULT_ENCODING)
    assert set(tiles.numbers[tiles.levels > 3] // DEFAULT_ENCODING.bands) == {5}


def test_blocks_start_at_the_cut_whatever_the_count():
    sound = bursts(4 * BLOCK / SAMPLE_RATE)
    ahead = 1_234_567
    encoder = Encoder(DEFAULT_ENCODING, first_sample=ahead, cut=ahead)
    shifted = [Packet.unpack(packet) for packet in encoder.push(sound)]
    plain = [Packet.unpack(packet) for packet in encode(sound)]
    assert [(p.block, p.first_sample - ahead) for p in shifted] == [
        (n, n * BLOCK) for n in range(4)
    ]
    # A larger count takes more of the header, so a packet may hold a tile less.
    for one, other in zip(shifted, plain, strict=True):
        few, all_ = (set(unpack_tiles(p.payload, DEFAULT_ENCODING).numbers) for p in (one, other))
        assert few
        assert few <= all_


@pytest.mark.parametrize("cut", [-2000, -3, 3, 5000])
def test_a_new_cut_counts_from_the_next_block_and_loses_no_block(cut):
    sound, encoder = bursts(5 * BLOCK / SAMPLE_RATE), Encoder(DEFAULT_ENCODING)
    packets = encoder.push(sound[: BLOCK + 100])
    encoder.cut = cut
    packets += encoder.push(sound[BLOCK + 100 :])
    places = [(p.block, p.first_sample) for p in map(Packet.unpack, packets)]
    assert places[:4] == [(0, 0), (1, BLOCK), (2, 2 * BLOCK + cut), (3, 3 * BLOCK + cut)]


def test_a_cut_far_back_skips_a_block_and_so_keeps_the_budget():
    encoder = Encoder(DEFAULT_ENCODING)
    encoder.cut = -10_000
    packets = encoder.push(bursts(4 * BLOCK / SAMPLE_RATE))
    assert [Packet.unpack(packet).block for packet in packets] == [0, 2, 3]
