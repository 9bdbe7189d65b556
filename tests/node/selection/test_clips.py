import numpy as np
import pytest
from scipy.signal import butter, sosfilt
from support.free_field import encode

from node.selection.clips import is_clip, risen_spectra
from protocol.codec.encoding import DEFAULT_ENCODING as ENCODING
from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiles import unpack_tiles
from protocol.codec.tiling import CLEAR_RISE
from protocol.messages.packet import Packet

CLIP, LEAD = SAMPLE_RATE // 10, ENCODING.hop_samples
HZ = ENCODING.frequencies_hz


def noise(seed):
    return np.random.default_rng(seed).standard_normal(CLIP)


def syllable(seed, start=1900):
    """Under 1 kHz, where no edge is sought, and with a soft attack."""
    low = sosfilt(butter(8, 1000, fs=SAMPLE_RATE, output="sos"), noise(seed))
    return low * np.clip((np.arange(CLIP) - start) / 480, 0, 1) + 0.002 * noise(seed + 100)


def risen_power(clip):
    samples = np.full(LEAD + ENCODING.block_samples, np.nan, np.float32)
    samples[LEAD : LEAD + len(clip)] = clip
    return np.abs(risen_spectra(samples, np.isfinite(samples), ENCODING)) ** 2


def tiles_of(clip):
    [packet] = encode(np.float32(clip))
    return unpack_tiles(Packet.unpack(packet).payload, ENCODING)


@pytest.mark.parametrize("seed", range(3))
def test_the_frame_and_the_bands_of_a_soft_onset_outweigh_the_rest(seed):
    power = risen_power(syllable(seed))
    onset = power[1, HZ < 1000].mean()
    assert onset > 10 * power[:4, HZ > 3000].mean()
    assert onset > 5 * power[3, HZ < 1000].mean()


def test_neither_the_level_nor_an_offset_matters():
    clip = syllable(0)
    assert risen_power(clip / 1000 + 0.001) == pytest.approx(risen_power(clip), abs=1e-3)


def test_bands_that_a_low_sample_rate_left_empty_are_not_turned_up():
    power = risen_power(sosfilt(butter(24, 3500, fs=SAMPLE_RATE, output="sos"), syllable(0)))
    assert power[:, HZ > 5500].max() < 0.01 * power.max()


@pytest.mark.parametrize("seed", range(3))
def test_a_node_marks_a_soft_onset_as_a_clear_rise_and_noise_as_none(seed):
    assert tiles_of(syllable(seed)).levels.max() >= CLEAR_RISE
    assert tiles_of(noise(seed)).levels.max() < CLEAR_RISE


def test_a_longer_recording_is_no_clip_even_where_a_low_budget_makes_it_one_block():
    samples = np.resize(noise(0), 2 * ENCODING.block_samples)
    assert is_clip(samples, np.arange(len(samples)) < CLIP)
    assert not is_clip(samples, np.arange(len(samples)) < SAMPLE_RATE)


@pytest.mark.parametrize("count", [1, 2, 767, 768, 1000])
def test_a_clip_of_a_few_samples_gives_finite_tiles(count):
    assert np.isfinite(tiles_of(noise(0)[:count]).values).all()
