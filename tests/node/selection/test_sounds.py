"""What a node sends of brief sounds, beeps, held notes and steady sounds."""

import numpy as np
import pytest
from scipy.signal import fftconvolve, resample_poly
from support.free_field import LAYOUT, SOURCE, encode, error_m, heard

from node.selection.beeps import tone_arrival
from node.selection.edges import find_edges
from node.selection.onsets import Onsets
from node.selection.steady import find_partials
from node.selection.stft import bin_power, stft
from protocol.codec.encoding import DEFAULT_ENCODING as ENCODING
from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiles import unpack_tiles
from protocol.messages.packet import Packet
from protocol.wire import wire_bytes
from sonomesh.offline.pipeline import locate_blocks
from sonomesh.presets import PRESETS

BLOCK = ENCODING.block_samples
LED_BLOCK = BLOCK + ENCODING.hop_samples


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count, np.float32)


def echoing(sound, seed, after=200):
    """With a tail of five times the direct sound's energy."""
    response = noise(9600, seed) * np.exp(-np.arange(9600) / 2400) * (5 / 1200) ** 0.5
    response[:after], response[0] = 0, 1
    return fftconvolve(sound, response)[: len(sound)].astype(np.float32)


def beep(count, start, hz=3100):
    since = np.arange(count) - start
    return np.sin(2 * np.pi * hz * since / SAMPLE_RATE) * np.clip(since / 96, 0, 1)


def note(count, waver=0.002):
    phase = 2 * np.pi * 440 * np.cumsum(1 + waver * noise(count // 480 + 1).repeat(480)[:count])
    return sum(np.sin(n * phase / SAMPLE_RATE) for n in range(1, 11)) / 30


def located(audio):
    return locate_blocks([audio], SAMPLE_RATE, LAYOUT, PRESETS["default"])


def in_room(sound):
    direct = heard(sound, noise=0)
    return np.array(
        [echoing(row, n) + 1e-3 * noise(len(row), 9 + n) for n, row in enumerate(direct)]
    )


def cost(packets):
    return sum(wire_bytes(len(packet)) for packet in packets)


@pytest.mark.parametrize("start_s", [0, 0.04, 0.08])
def test_a_snap_anywhere_in_a_tenth_of_a_second_is_located_within_the_budget(start_s):
    sound = np.zeros(9600)
    sound[round(start_s * SAMPLE_RATE) :][:1200] = noise(1200) * np.exp(-np.arange(1200) / 240)
    result = located(in_room(sound)[:, :4800])
    assert error_m(result.sources[0]) < 0.1
    assert result.traffic.duration_s == pytest.approx(0.1)
    assert 0.8 * ENCODING.budget < result.bytes_per_node_s <= ENCODING.budget
    assert max(result.traffic.wire_bytes) <= ENCODING.budget * ENCODING.block_s


def test_a_steady_sound_is_sent_alike_at_any_level():
    sound = echoing(noise(10 * BLOCK), seed=1)
    loud, quiet = (cost(encode(sound * 10 ** (db / 20))[6:]) for db in (-30, -90))
    assert quiet == pytest.approx(loud, rel=0.02)
    assert quiet > 0.9 * ENCODING.budget * 4 * ENCODING.block_s


@pytest.mark.parametrize("kind", ["stuck", "8 kHz", "16 kHz"])
def test_a_channel_with_no_sound_costs_little(kind):
    samples = np.full(20 * BLOCK, 0.3, np.float32)
    if kind != "stuck":
        factor = 48 // int(kind.split()[0])
        samples = resample_poly(1e-4 * noise(20 * BLOCK // factor), factor, 1)
    assert cost(encode(samples)) < 0.2 * ENCODING.budget * 20 * ENCODING.block_s


@pytest.mark.parametrize("level", [1e-4, 1])
def test_a_beeps_start_is_found_before_its_echoes(level):
    samples = level * (echoing(beep(4800, 2000.5), seed=2, after=100) + 0.02 * noise(4800))
    [edge] = find_edges(samples)
    arrival = tone_arrival(samples, edge)
    assert arrival.sample == pytest.approx(2000.5, abs=6)
    assert arrival.hz == pytest.approx(3100, abs=100)


def test_noise_has_no_edges_and_a_clap_is_no_tone():
    assert not find_edges(noise(20 * BLOCK))
    samples = noise(4800) * np.where(np.arange(4800) < 2000, 0.01, 1).astype(np.float32)
    [edge] = find_edges(samples)
    assert tone_arrival(samples, edge) is None


@pytest.mark.parametrize("start", [9000, BLOCK - 900, BLOCK - 300])
def test_one_beep_is_located_among_echoes(start):
    sound = beep(2 * BLOCK, start) * (np.arange(2 * BLOCK) < start + 9600)
    assert error_m(located(in_room(sound)).sources[0], SOURCE) < 0.15


def test_nodes_send_the_same_tiles_of_a_held_note():
    packets = (encode(row)[-1] for row in in_room(note(2 * BLOCK))[:2])
    one, other = (set(unpack_tiles(Packet.unpack(p).payload, ENCODING).numbers) for p in packets)
    assert len(one & other) > 0.6 * len(one)


def test_only_a_partial_that_wavers_is_predicted():
    def partials(waver):
        samples = (note(LED_BLOCK, waver) + 1e-3 * noise(LED_BLOCK, 1)).astype(np.float32)
        spectra = stft(samples, np.isfinite(samples), ENCODING)
        return spectra, find_partials(spectra, bin_power(spectra), ENCODING.tile_bins)

    assert partials(waver=0)[1].innovations is None
    spectra, found = partials(waver=0.002)
    assert np.sum(abs(found.innovations) ** 2) < 0.25 * np.sum(abs(spectra) ** 2)


@pytest.mark.parametrize(("frame_samples", "tile_bins"), [(64, 2), (1024, 64), (8192, 3)])
def test_other_encodings_and_gaps_give_finite_tiles(frame_samples, tile_bins):
    encoding = ENCODING.changed(frame_samples=frame_samples, tile_bins=tile_bins, rows=4)
    count = BLOCK + encoding.hop_samples
    for sound in (beep(count, 60), beep(count, count - 200), beep(count, 9000), note(count)):
        for gap in (slice(0), slice(8000, 8850), slice(9100, None)):
            samples = sound.astype(np.float32)
            samples[gap] = np.nan
            assert np.isfinite(Onsets(encoding, 0)(samples, 0).values).all()
