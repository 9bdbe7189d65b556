import numpy as np
import pytest

from protocol.errors import InputError
from simulator.acoustics.renderer import Renderer
from simulator.offline import simulate
from simulator.scene.config import load_scene

PLACES = [[1, 1, 1], [6, 1, 2], [6, 5, 1], [1, 5, 2]]
MOVE = {"microphone": 3, "at_s": 0.4, "to": [6.4, 3.4, 0.9]}


def scene(places=PLACES, moves=(), **keys):
    quiet = {"rt60_s": 0, "snr_db": 200, "duration_s": 0.8}
    sources = [{"sound": "noise", "at": [3, 3, 1.5]}]
    microphones = {"places": places, "moves": moves}
    return load_scene(quiet | keys | {"microphones": microphones, "sources": sources})


@pytest.mark.parametrize("keys", [{}, {"furnishing": {}}])
def test_a_moved_microphone_hears_its_new_position_and_keeps_its_stated_one(keys):
    moved = scene(moves=[MOVE], **keys)
    before = simulate(scene(**keys)).audio
    after = simulate(scene([*PLACES[:2], MOVE["to"], PLACES[3]], **keys)).audio
    renderer = Renderer(moved)  # as the live simulator uses it
    for audio in (simulate(moved).audio, np.hstack([renderer.render() for _ in range(10)])):
        np.testing.assert_allclose(audio[:, :19_000], before[:, :19_000], atol=1e-4)
        np.testing.assert_allclose(audio[:, 30_000:38_000], after[:, 30_000:38_000], atol=1e-4)
    assert moved.layout().microphones.tolist() == PLACES
    assert moved.true_microphones(0.4)[2].tolist() == MOVE["to"]


@pytest.mark.parametrize(
    ("wrong", "message"), [({"microphone": 5}, "no microphone 5"), ({"to": [9, 1, 1]}, "outside")]
)
def test_a_move_that_cannot_be_made_is_refused(wrong, message):
    with pytest.raises(InputError, match=message):
        scene(moves=[MOVE | wrong])
