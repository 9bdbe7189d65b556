import numpy as np
import pytest
import soundfile

from protocol.codec.encoding import BLOCK_SAMPLES
from sonomesh.studies.baselines.opus import packet_sizes, through_opus
from sonomesh.studies.scenes import office
from sonomesh.studies.trials import baseline_error_m


@pytest.mark.parametrize("height_given", [False, True])
def test_the_baseline_is_no_straw_man(height_given):
    scenes = [office(seed, rt60_s=0.3, height_given=height_given) for seed in range(4)]
    assert max(baseline_error_m(s.audio, s.layout, s.truth) for s in scenes) < 0.08


def test_opus_keeps_its_rate_and_the_delays():
    scene = office(1, rt60_s=0.3)
    audio, bytes_per_node_s = through_opus(scene.audio, 16_000, BLOCK_SAMPLES)
    assert audio.shape == scene.audio.shape
    assert bytes_per_node_s == pytest.approx(2000 + 110, rel=0.15)
    assert baseline_error_m(audio, scene.layout, scene.truth) < 0.08
    assert through_opus(scene.audio, 6000, BLOCK_SAMPLES)[1] < 950


def test_packets_are_counted_without_their_container(tmp_path):
    path = tmp_path / "noise.ogg"
    noise = np.random.default_rng(0).normal(0, 0.1, 96_000)
    soundfile.write(path, noise, 48_000, "OPUS", compression_level=0)
    ogg = path.read_bytes()
    sizes = list(packet_sizes(ogg))
    assert len(sizes) == 2 + 100 + 1
    assert min(sizes[2:-1]) > 255  # so each spans segments
    container = 27 * ogg.count(b"OggS") + sum(size // 255 + 1 for size in sizes)
    assert sum(sizes) == len(ogg) - container
