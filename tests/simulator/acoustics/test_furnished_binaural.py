import math

import numpy as np
import pytest
from pyroomacoustics.experimental import measure_rt60
from scipy import signal

from protocol.head import EAR_RATE, load_head
from protocol.room import Room
from simulator.acoustics.furnished.binaural import FurnishedBinauralRoom
from simulator.acoustics.heads import draw_head

MOUTH = np.array([5.0, 5.0, 1.4])


def room_of(rt60_s, facing=(1, 0, 0)):
    return FurnishedBinauralRoom(
        Room.of((10, 10, 3)),
        rt60_s,
        load_head(),
        1.4,
        MOUTH,
        np.array(facing),
        np.random.default_rng(0),
    )


def lead(ears):
    """The samples by which the left ear leads."""
    return signal.correlate(ears[1], ears[0]).argmax() - ears.shape[1] + 1


def test_the_direct_sound_comes_from_the_talker_whose_highs_go_forward():
    room = room_of(0)
    ahead, behind = room.response(7, 5, math.pi / 2), room.response(3, 5, -math.pi / 2)
    assert lead(ahead) == lead(behind) == pytest.approx(12, abs=2)
    assert lead(room.response(7, 5, -math.pi / 2)) == pytest.approx(-12, abs=2)
    ahead, behind = (
        abs(signal.freqz(e[0], worN=[250, 4000], fs=EAR_RATE)[1]) for e in (ahead, behind)
    )
    assert 20 * np.log10(ahead / behind) == pytest.approx([4, 17], abs=1.5)


def test_the_room_rings_for_the_stated_time_and_its_tail_is_diffuse():
    room = room_of(0.5)
    ears = room.response(7, 6, 0.3)
    np.testing.assert_array_equal(ears, room.response(7, 6, 0.3))
    middle = signal.sosfilt(
        signal.butter(3, (400, 1400), "band", fs=EAR_RATE, output="sos"), ears[0]
    )
    assert measure_rt60(middle, EAR_RATE, decay_db=30) == pytest.approx(0.5, rel=0.2)
    tail = ears[:, 1600:6400] * 10 ** (3 * np.arange(4800) / EAR_RATE / 0.5)
    hz, coherence = signal.coherence(*tail, fs=EAR_RATE, nperseg=256)
    assert coherence[1] > 0.6 > 0.25 > coherence[hz > 1000].mean()


def test_drawn_heads_differ_in_their_delays_and_between_their_ears():
    heads = [draw_head(np.random.default_rng(seed)) for seed in range(6)]
    assert len({lead(head.responses[70]) for head in heads}) > 1
    for head in heads:
        assert 7 <= lead(head.responses[70]) <= 13
        assert not np.allclose(*head.responses[0], atol=0.02)
