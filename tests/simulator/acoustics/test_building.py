"""Sound between rooms: through doors, and a little through walls."""

import numpy as np
import pytest

from protocol.errors import InputError
from simulator.acoustics.renderer import acoustics
from simulator.scene.config import load_scene

TALKER = np.array([2.0, 1.0, 1.5])
SCENE = load_scene(
    {
        "room": {
            "a": (4, 4, 2.5),
            "b": {"outline": [(4, 0), (8, 0), (8, 4), (4, 4)], "ceiling_m": 2.5},
        },
        "doors": [{"at": (4, 1)}],
        "rt60_s": 0.4,
        "furnishing": {},
        "microphones": {
            "places": [(0.5, 3.5, 1), (7, 1, 1.5), (6, 3.5, 1.5), (7.5, 3, 2), (7, 2, 0.5)]
        },
        "sources": [{"at": TALKER}],
    }
)


def responses(scene):
    building = acoustics(scene, scene.sources[0])
    return building.early(TALKER) + building.late(TALKER)


def test_the_direct_sound_passes_the_door_straight_or_round_its_jamb():
    heard = responses(SCENE.changed(rt60_s=0))
    bent_m = np.hypot(2, 0.45) + np.hypot(2, 2.05)
    arrivals_m = abs(heard[1:3]).argmax(axis=1) * SCENE.speed_of_sound / 48_000
    np.testing.assert_allclose(arrivals_m, [5, bent_m], atol=0.02)
    assert abs(heard[2]).max() < abs(heard[1]).max() / 10


def test_a_door_passes_what_coupled_rooms_should_and_a_wall_far_less():
    def drop_db(scene):
        powers = np.mean(abs(np.fft.rfft(responses(scene), 48_000)[:, 400:1200]) ** 2, axis=1)
        return 10 * np.log10(powers[0] / powers[2:].mean())

    absorption_m2 = 0.161 * 40 / 0.4
    assert drop_db(SCENE) == pytest.approx(10 * np.log10(absorption_m2 / 1.8), abs=3)
    assert 33 < drop_db(SCENE.changed(doors=[])) < 48


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"doors": [{"at": (2, 2)}]}, "in no wall between two rooms"),
        ({"room": (8, 4, 2.5)}, "need several rooms"),
        ({"sources": [{"path": [(2, 3, 1), (6, 3, 1)], "speed_m_s": 1}]}, "walks through a wall"),
    ],
)
def test_a_faulty_building_is_refused(keys, cause):
    with pytest.raises(InputError, match=cause):
        SCENE.changed(**keys)


def test_drawn_microphones_are_shared_out_and_stay_in_their_rooms():
    scene = SCENE.changed(microphones={"count": 9, "error_m": 1.0})
    assert [len(room.channels) for room in scene.layout().rooms] == [5, 4]
