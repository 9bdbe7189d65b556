from dataclasses import replace

import numpy as np
import pytest
import soundfile

from protocol.codec.encoding import BLOCK_SAMPLES
from protocol.room import Room
from simulator.offline import simulate
from sonomesh.studies.baselines.onset_srp import onset_srp
from sonomesh.studies.baselines.opus import packet_sizes, through_opus
from sonomesh.studies.baselines.srp_phat import srp_phat
from sonomesh.studies.scenes import furnished, office
from sonomesh.studies.trials import baseline_error_m


@pytest.mark.parametrize("baseline", [srp_phat, onset_srp])
@pytest.mark.parametrize("height_given", [False, True])
def test_the_baselines_are_no_straw_men(baseline, height_given):
    scenes = [office(seed, rt60_s=0.3, height_given=height_given) for seed in range(4)]
    assert max(baseline_error_m(s.audio, s.layout, s.truth, baseline) for s in scenes) < 0.08


def test_onsets_beat_the_plain_baseline_in_furnished_rooms():
    scenes = [furnished(seed, microphones=6) for seed in range(12)]
    plain, weighted = (
        sum(baseline_error_m(s.audio, s.layout, s.truth, baseline) <= 0.2 for s in scenes)
        for baseline in (srp_phat, onset_srp)
    )
    assert weighted > plain


@pytest.mark.parametrize("baseline", [srp_phat, onset_srp])
def test_the_baselines_keep_to_the_floor_plan(baseline):
    places = [[0.5, 0.5, 0.5], [6, 0.5, 2], [0.5, 5, 2], [6, 2, 0.5], [2, 5, 1], [2, 2, 2.5]]
    keys = {"rt60_s": 0, "duration_s": 0.5, "sources": [{"at": [5, 5, 1.5]}]}
    scene = simulate(keys | {"microphones": {"places": places}})
    flat = Room([(0, 0), (7, 0), (7, 3), (3, 3), (3, 6), (0, 6)], 3)
    assert not flat.contains(baseline(scene.audio, scene.layout))
    assert flat.contains(baseline(scene.audio, replace(scene.layout, room=flat)))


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
