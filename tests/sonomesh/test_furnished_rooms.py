"""Furnished rooms, on a few seeds each; `study accuracy` has the rates."""

import numpy as np
import pytest
from support.free_field import error_m

import sonomesh
from sonomesh.studies.scenarios import furnished as cases
from sonomesh.studies.scenes import furnished


def locate(scene, order=slice(None), rows=slice(None)):
    options = {"room": scene.room, "height": scene.height}
    return sonomesh.locate(scene.audio[order], 48_000, scene.microphones[rows], **options)


@pytest.fixture(scope="module")
def hidden():
    return [furnished(seed, hidden=2) for seed in range(5)]


def test_hidden_microphones_are_neither_needed_nor_blamed(hidden):
    results = [locate(scene) for scene in hidden]
    errors_m = [error_m(r.sources[0], s.truth[0]) for r, s in zip(results, hidden, strict=True)]
    assert sum(error <= 0.2 for error in errors_m) >= 4
    assert not any(result.faults for result in results)


def test_the_order_of_the_microphones_does_not_matter(hidden):
    order = np.random.default_rng(0).permutation(8)
    for scene in hidden:
        listed, shuffled = locate(scene).sources[0], locate(scene, order, order).sources[0]
        assert error_m(listed, shuffled.position) < 1e-4
        assert shuffled.confidence == pytest.approx(listed.confidence, abs=1e-3)


def test_channels_wired_at_random_give_no_sure_position(hidden):
    for scene in hidden:
        sources = locate(scene, [3, 6, 0, 7, 1, 2, 4, 5]).sources
        assert all(source.confidence < 0.9 and source.doubt for source in sources)


def test_clear_evidence_overrules_the_height():
    scene = furnished(0, height=1.2, mouth_heights_m=(1.7, 1.8))
    assert error_m(locate(scene).sources[0], scene.truth[0]) < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_a_held_note_is_unsure_or_right_and_blames_nobody(seed):
    scene = cases.held_note(seed)
    result = locate(scene)
    assert all(s.confidence < 0.9 or error_m(s, scene.truth[0]) < 0.2 for s in result.sources)
    assert not result.faults


def test_a_clap_at_the_start_of_a_clip_shows_no_deaf_microphone():
    for seed in range(4):
        scene = cases.brief(seed, kind="clap")
        result = locate(scene)
        assert error_m(result.sources[0], scene.truth[0]) < 0.2
        assert not any("noise only" in fault for fault in result.faults.values())
