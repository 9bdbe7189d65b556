import math

import numpy as np
import pyroomacoustics as pra
import pytest

from protocol.errors import InputError
from protocol.head import EAR_RATE, RADIUS_M, SPEED_OF_SOUND, TAPS, Head, load_head
from simulator.acoustics.binaural import BinauralRoom, Ears

SIZE, SOURCE, PLACE = (6.0, 5.0, 3.0), (4.2, 3.1, 1.4), (1.7, 1.9)


def itd_s(ears):
    """Positive where the left ear leads, from the frequencies up to 4 kHz."""
    left, right = np.fft.rfft(ears, 4096)[:, :1024]
    cross = right * left.conj()
    return math.remainder(np.fft.irfft(cross / abs(cross), 32_768).argmax(), 32_768) / 8 / EAR_RATE


def test_the_sphere_has_woodworths_delays_and_a_larger_one_longer_ones():
    head = load_head()
    woodworth_s = RADIUS_M * (math.pi / 2 + 1) / SPEED_OF_SOUND
    assert itd_s(head.responses[90]) == pytest.approx(woodworth_s, rel=0.12)
    assert itd_s(head.responses[300]) == pytest.approx(-itd_s(head.responses[60]), abs=1e-5)
    larger = head.scaled(1.08).responses[90]
    assert itd_s(larger) / itd_s(head.responses[90]) == pytest.approx(1.08, abs=0.03)


def test_a_source_on_the_left_reaches_the_left_ear_first():
    room = BinauralRoom(SIZE, 0, load_head(), (3, 4, 1.4))
    assert itd_s(room.response(3, 1, 0)) > 5e-4 > -5e-4 > itd_s(room.response(3, 1, math.pi))


def test_with_bare_microphones_for_ears_the_room_is_that_of_pyroomacoustics():
    bare = np.zeros((360, 2, TAPS), np.float32)
    bare[..., 10] = 1
    ours = BinauralRoom(SIZE, 0.7, Head(bare), SOURCE).response(*PLACE, 0.3)[0, 10:]
    room = pra.ShoeBox(SIZE, fs=EAR_RATE, materials=pra.Material(1 - 0.7**2), max_order=20)
    room.add_source(SOURCE).add_microphone([*PLACE, SOURCE[2]]).compute_rir()
    theirs = room.rir[0][0][pra.constants.get("frac_delay_length") // 2 :]
    band = np.hanning(31) * np.cos(2 * np.pi * 0.1 * np.arange(31))
    ours, theirs = (np.convolve(each[:3200], band)[:3200] for each in (ours, theirs))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.98
    energies = [np.sum(each.reshape(8, -1) ** 2, axis=1) for each in (ours, theirs)]
    np.testing.assert_allclose(*(each / each[0] for each in energies), rtol=0.3)


def test_steps_at_one_pose_join_without_a_seam():
    room, random = BinauralRoom(SIZE, 0.5, load_head(), SOURCE), np.random.default_rng(0)
    sound = random.normal(size=9000).astype(np.float32)
    short, long = (Ears(room, sound, n, 0, np.random.default_rng(1)) for n in (2000, 4000))
    np.testing.assert_allclose(
        np.hstack([short(*PLACE, 0), short(*PLACE, 0)]), long(*PLACE, 0), atol=1e-4
    )


@pytest.fixture
def sofar():
    return pytest.importorskip("sofar", reason="this SOFA writer is installed on Linux only")


@pytest.mark.parametrize("cartesian", [False, True])
def test_a_sofa_file_gives_back_the_head_that_it_was_made_from(tmp_path, sofar, cartesian):
    def written(azimuths):
        file, radians = sofar.Sofa("SimpleFreeFieldHRIR"), np.radians(azimuths)
        file.Data_IR = np.fft.irfft(np.fft.rfft(load_head().responses[azimuths]), 3 * TAPS)
        file.Data_SamplingRate = 3 * EAR_RATE
        file.SourcePosition = np.column_stack([azimuths, 0 * azimuths, 0 * azimuths + 1.2])
        if cartesian:
            file.SourcePosition = np.column_stack([np.cos(radians), np.sin(radians), 0 * radians])
            file.SourcePosition_Type, file.SourcePosition_Units = "cartesian", "metre"
        sofar.write_sofa(str(path := tmp_path / f"{len(azimuths)}.sofa"), file)
        return path

    head = load_head(written(np.arange(0, 360, 10)))
    for azimuth in (0, 35, 93, 204, 355):
        ears, true = head.responses[azimuth], load_head().responses[azimuth]
        assert itd_s(ears) == pytest.approx(itd_s(true), abs=2e-5)
        np.testing.assert_allclose(np.sum(ears**2, axis=1), np.sum(true**2, axis=1), rtol=0.15)
    with pytest.raises(InputError, match="horizontal ring"):
        load_head(written(np.arange(0, 180, 10)))


def test_a_sofa_file_may_give_no_distance_but_must_hold_sound(tmp_path, sofar):
    def head_of(responses, name):
        file, azimuths = sofar.Sofa("SimpleFreeFieldHRIR"), np.arange(0, 360, 10)
        file.Data_IR, file.Data_SamplingRate = responses[azimuths], EAR_RATE
        file.SourcePosition = np.column_stack([azimuths, 0 * azimuths, 0 * azimuths])
        sofar.write_sofa(str(tmp_path / name), file)
        return load_head(tmp_path / name)

    true = load_head().responses
    ears = head_of(true, "far.sofa").responses[90]
    assert itd_s(ears) == pytest.approx(itd_s(true[90]), abs=2e-5)
    with pytest.raises(InputError, match="silent"):
        head_of(0 * true, "silent.sofa")
