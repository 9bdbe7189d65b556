import math
from dataclasses import replace

import numpy as np
import pytest
import shapely
import soundfile
from scipy import signal
from scipy.spatial.distance import pdist

from protocol.errors import InputError
from simulator.scene import homes
from sonomesh.studies.scenarios.furnished import brief, outside
from sonomesh.studies.scenes import furnished, office, paper


@pytest.mark.parametrize("draw", [paper, office, furnished])
def test_a_seed_fixes_the_scene_and_another_redraws_it(draw):
    first, again, other = (draw(seed, rt60_s=0.2) for seed in (1, 1, 2))
    assert np.array_equal(first.audio, again.audio)
    assert not np.allclose(first.microphones, other.microphones)
    assert not np.allclose(first.truth, other.truth)


@pytest.mark.parametrize("draw", [paper, office, furnished])
def test_the_snr_holds_for_the_excerpt(draw):
    clean, noisy = (draw(3, rt60_s=0.2, snr_db=snr_db).audio for snr_db in (math.inf, 10))
    assert 10 * np.log10(clean.var() / (noisy - clean).var()) == pytest.approx(10, abs=0.2)


def test_the_papers_source_is_on_the_grid_and_starts_at_sample_0():
    simulation = paper(4)
    assert simulation.audio.shape == (16, 1024)
    np.testing.assert_allclose(simulation.truth / 0.2, np.rint(simulation.truth / 0.2))
    distances = np.linalg.norm(simulation.microphones - simulation.truth, axis=1)
    arrivals = (abs(simulation.audio) > 0.05 * abs(simulation.audio).max(1, keepdims=True)).argmax(
        1
    )
    np.testing.assert_allclose(arrivals, distances / 343.2 * 48_000, atol=12)


def test_the_offices_delays_agree_with_its_truth():
    simulation = office(5, rt60_s=0, sound="noise")
    distances = np.linalg.norm(simulation.scene.true_microphones() - simulation.truth, axis=1)
    lags = [
        signal.correlate(row, simulation.audio[0]).argmax() - 47_999 for row in simulation.audio
    ]
    np.testing.assert_allclose(lags, (distances - distances[0]) / 343.2 * 48_000, atol=0.6)


@pytest.mark.parametrize("plan", ["box", "L"])
def test_microphones_stand_near_the_walls_and_talkers_clear_of_them(plan):
    for seed in range(5):
        scene = homes.draw_scene(seed, plan, talkers=2, hidden=2)
        walls = scene.floor_plan.region.floor.exterior
        gaps_m = walls.distance(shapely.points(scene.true_microphones()))
        assert ((gaps_m >= 0.1) & (gaps_m <= 0.5 * math.sqrt(2))).all()
        mouths = [source.at for source in scene.sources]
        assert walls.distance(shapely.points(mouths)).min() > 0.69
        assert math.dist(*mouths) >= 1
        assert [len(set(source.hidden_from)) for source in scene.sources] == [2, 2]


def test_hiding_microphones_changes_nothing_else():
    keys = {"snr_db": math.inf, "duration_s": 0.3}
    in_view, hidden = furnished(7, **keys), furnished(7, hidden=2, **keys)
    changed = np.flatnonzero((in_view.audio != hidden.audio).any(axis=1)) + 1
    assert tuple(changed) == hidden.scene.sources[0].hidden_from
    assert np.array_equal(in_view.microphones, hidden.microphones)


@pytest.mark.parametrize("kind", ["clap", "beeps"])
def test_a_brief_clip_holds_the_onset(kind):
    power = np.square(brief(1, kind=kind).audio).reshape(8, 20, 240).mean(axis=(0, 2))
    assert power.max() > 30 * power[0]


def test_the_clap_outside_is_a_metre_beyond_the_search():
    simulation = outside(2)
    region = replace(simulation.layout, room=None).region
    assert region.distances_m(simulation.truth) == pytest.approx(1)


def test_talkers_stand_apart_and_play_different_clips(tmp_path):
    for number in range(3):
        noise = np.random.default_rng(number).uniform(-1, 1, 16_000)
        soundfile.write(tmp_path / f"speech_{number}.flac", noise, 8000)
    simulation = office(6, rt60_s=0.2, talkers=3, height_given=True, sounds=tmp_path)
    assert pdist(simulation.truth).min() >= 1
    assert set(simulation.truth[:, 2]) == {simulation.height}
    assert len({source.sound for source in simulation.scene.sources}) == 3


def test_a_folder_without_the_clips_is_refused(tmp_path):
    with pytest.raises(InputError, match="no clip named violin"):
        paper(0, sounds=tmp_path)
