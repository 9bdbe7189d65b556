import re
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from protocol.errors import InputError
from simulator.scene.config import BUILT_IN_SCENES, load_scene
from simulator.scene.source import SceneSource

L_SHAPE = "room = {outline = [[0,0], [6,0], [6,3], [3,3], [3,6], [0,6]], ceiling_m = 2.5}\n"


@pytest.mark.parametrize("name", sorted(BUILT_IN_SCENES.keys() - {"outdoors"}))
def test_built_in_scenes_have_spread_microphones(name):
    layout = load_scene(name).layout()
    for room in layout.rooms:
        assert pdist(room.layout.microphones).min() > 1
        assert np.ptp(room.layout.microphones[:, 2]) > 1.2


def test_the_manuals_scene_loads(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "simulator.md").read_text(encoding="utf-8")
    (tmp_path / "scene.toml").write_text(re.search("```toml\n(.*?)```", manual, re.S)[1])
    assert len(load_scene(tmp_path / "scene.toml").sources) == 2


def test_more_microphones_keep_the_first_ones_and_their_errors():
    scene = load_scene()
    more = scene.with_microphone_count(64)
    assert np.array_equal(more.layout().microphones[:8], scene.layout().microphones)
    errors = more.layout().microphones - more.true_microphones()
    assert errors.std() == pytest.approx(scene.microphones.error_m, rel=0.2)


def test_a_path_rests_walks_and_comes_round():
    source = SceneSource(path=[[0, 0, 1], [2, 0, 1]], speed_m_s=0.5, rest_s=1)
    x = source.positions(np.array([0.5, 2, 5.5, 7, 10.5]))[:, 0]
    assert x == pytest.approx([0, 0.5, 2, 1.5, 0])


def test_a_path_with_no_speed_jumps():
    source = SceneSource(path=[[0, 0, 1], [2, 0, 1]], rest_s=3)
    assert source.positions(np.array([2.9, 3.1, 6.1]))[:, 0].tolist() == [0, 2, 0]


def test_a_sound_file_is_sought_beside_the_scene(tmp_path):
    (tmp_path / "scene.toml").write_text('[[sources]]\nsound = "dog.wav"\nat = [1, 1, 1]')
    assert load_scene(tmp_path / "scene.toml").sources[0].sound == str(tmp_path / "dog.wav")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("version = 4", "upgrade"),
        ("rt60 = 0.3", "rt60"),
        ("rt60_s = 0.05", "use 0.13 to 3.49"),
        ("rt60_s = 9", "use 0.13 to 3.49"),
        ("snr_db = nan", "snr_db"),
        ("room = [700, 600, 300]", "room"),
        ("room = [7, 6, 0.5]", "at least 1 m"),
        (L_SHAPE, "needs a `.furnishing.` table"),
        ("[microphones]\ncount = 8\nmismatch_db = 3", "needs a `.furnishing.` table"),
        ("[[sources]]\nat = [1, 1, 1]\nhidden_from = [1]", "needs a `.furnishing.` table"),
        ("[furnishing]\n[[sources]]\nat = [1, 1, 1]\nhidden_from = [9]", "no microphone 9"),
        ("[furnishing]\nfloor = 'lava'", "no material 'lava'"),
        (f"{L_SHAPE}[furnishing]\n[[sources]]\nat = [5, 5, 1]", "source 1 .* outside the room"),
        (
            f"{L_SHAPE}[furnishing]\n[[sources]]\npath = [[5, 2, 1], [2, 5, 1]]\nspeed_m_s = 1",
            "walks through a wall",
        ),
        ("height = 4", "outside the room"),
        ("[microphones]\ncount = 2", "Too few microphones"),
        ("[microphones]\nerror_m = 0.1", "either a `count`"),
        ("[[sources]]\nat = [200, 300, 150]", "source 1 .* outside the room"),
        ("[[sources]]\nsound = 'voice'", "either `at"),
        ("[[sources]]\npath = [[1, 1, 1], [2, 2, 2]]", "needs `speed_m_s`"),
        ("[[sources]]\nat = [1, 1, 1]\nfacing = [0, 0, 0]", "direction"),
        ("[[sources]]\nat = [1, 1, 1]\nstart_s = 2\nstop_s = 1", "later than"),
    ],
)
def test_a_faulty_scene_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml.*{cause}"):
        load_scene(tmp_path / "mine.toml")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(
        InputError, match="demo, flat, furnished, hall, office, outdoors, rooms, walking"
    ):
        load_scene("ofice")
