import math
from dataclasses import replace

import numpy as np
import pytest

import sonomesh
from fusion_center.center import FusionCenter
from fusion_center.paper import PaperSpatialSbl
from protocol.errors import InputError
from sonomesh.presets import PRESETS
from sonomesh.studies import scenes
from sonomesh.studies.trials import attempt, locate_in, scores

PAPER = PRESETS["paper"]


def locate(scene, audio=None, **changes):
    options = {"room": scene.room, "height": scene.height, "preset": "paper"} | changes
    audio = scene.audio if audio is None else audio
    return sonomesh.locate(audio, 48_000, scene.microphones, **options)


def error_m(source, scene):
    return round(math.dist(source.position, scene.truth[0]), 6)


def among_other_frames(scene, frames, onset):
    """Quiet, then the scene's frame, then louder sound that holds no position."""
    random = np.random.default_rng(0)
    levels = scene.audio.std(axis=1)[:, None, None]
    audio = levels * random.standard_normal((len(levels), frames, 1024))
    audio[:, :onset] *= 0.01
    audio[:, onset] = scene.audio
    audio[:, onset + 1 :] *= 1.5
    return audio.reshape(len(audio), -1).astype(np.float32)


@pytest.mark.parametrize("rt60_s", [0.2, 0.4, 0.6])
def test_hits_the_paper_scene_with_a_real_violin(rt60_s, shared_data):
    trials = [scenes.paper(s, rt60_s=rt60_s, sounds=shared_data / "clips") for s in range(50)]
    assert scores([attempt(locate_in(t, PAPER), t) for t in trials])["hit_rate"] >= 0.95


@pytest.mark.parametrize("gain", [1e-5, 1, 30_000])
def test_one_frame_at_any_level(gain):
    scene = scenes.paper(1)
    (source,) = locate(scene, gain * scene.audio, budget=960).sources
    assert error_m(source, scene) == 0
    assert source.confidence > 0.5


def test_unequal_gains_change_nothing():
    scene = scenes.paper(1)
    gains = np.geomspace(0.01, 100, len(scene.audio))[:, None]
    plain, scaled = locate(scene).map.power, locate(scene, gains * scene.audio).map.power
    np.testing.assert_allclose(scaled, plain, atol=1e-3 * plain.max())


def test_without_a_height_and_without_a_room():
    scene = scenes.paper(2)
    assert error_m(locate(scene, room=None).sources[0], scene) == 0
    result = locate(scene, height=None)
    assert result.map.power.shape == (36, 31, 31)
    assert math.dist(result.sources[0].position[:2], scene.truth[0, :2]) < 0.21


def test_pruning_keeps_the_peak():
    scene = scenes.paper(3)
    whole = replace(PAPER, spatial_solver=PaperSpatialSbl(prune=0))
    pruned, full = locate(scene).map.power, locate(scene, preset=whole).map.power
    np.testing.assert_allclose(pruned, full, atol=0.02 * full.max())


def test_picks_the_onset_frame_of_a_recording():
    scene = scenes.paper(4)
    (source,) = locate(scene, among_other_frames(scene, frames=60, onset=31)).sources
    assert error_m(source, scene) == 0


def test_live_with_a_node_missing():
    scene = scenes.paper(5)
    center = FusionCenter(scene.layout, PAPER)
    for channel, samples in list(enumerate(among_other_frames(scene, frames=24, onset=9)))[1:]:
        for packet in PAPER.encoder(PAPER.encoding, stream=channel).push(samples):
            center.receive(channel, packet, now_s=0.52)
    assert error_m(center.poll(now_s=0.8).sources[0], scene) <= 0.2


@pytest.mark.parametrize("level", [0, 0.1])
def test_names_a_point_in_silence_and_noise_but_doubts_it(level):
    scene = scenes.paper(6)
    for seed in range(5):
        noise = level * np.random.default_rng(seed).standard_normal(scene.audio.shape)
        (source,) = locate(scene, noise).sources
        assert source.confidence < 0.1
        assert source.doubt


def test_doubts_mains_hum():
    time_s = np.arange(4096) / 48_000
    hum = sum(np.sin(2 * np.pi * 50 * k * time_s) / k for k in range(1, 8))
    for scene in (scenes.paper(seed, microphones=8) for seed in range(8)):
        assert locate(scene, np.tile(hum, (8, 1))).sources[0].confidence < 0.1


def test_doubts_its_wrong_places_in_a_ringing_room():
    offices = [scenes.office(seed, height_given=True, duration_s=0.5) for seed in range(12)]
    found = [(locate(office).sources[0], office) for office in offices]
    wrong = [source.confidence for source, office in found if error_m(source, office) > 0.2]
    assert wrong
    assert max(wrong) < 0.5


def test_less_than_a_frame_gives_no_source():
    scene = scenes.paper(7)
    assert not locate(scene, scene.audio[:, :1000]).sources


def test_refuses_an_absurd_grid():
    with pytest.raises(InputError, match="give the height, raise grid_m"):
        locate(scenes.paper(8), room=(60, 50, 20), height=None)
