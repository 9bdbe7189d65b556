"""The fast responses against pyroomacoustics' full image-source model."""

import numpy as np
import pyroomacoustics as pra
import pytest
from scipy import signal

from protocol.codec.encoding import SAMPLE_RATE
from simulator.acoustics.shoebox import SINC_TAPS, Shoebox
from simulator.scene.config import load_scene

AUDIBLE = signal.butter(4, (100, 16_000), "bandpass", fs=SAMPLE_RATE, output="sos")


def full_model(scene, position, facing):
    speed = scene.layout().speed_of_sound
    absorption, order = pra.inverse_sabine(scene.rt60_s, scene.room, speed)
    room = pra.ShoeBox(
        scene.room, fs=SAMPLE_RATE, materials=pra.Material(absorption), max_order=order
    )
    room.set_sound_speed(speed)
    room.add_source(position, directivity=facing and pra.directivities.Cardioid(np.array(facing)))
    room.add_microphone_array(scene.true_microphones().T)
    room.compute_rir()
    return [response[SINC_TAPS // 2 :] for (response,) in room.rir]


def energy_left_db(response, starts):
    energy = signal.sosfiltfilt(AUDIBLE, response) ** 2
    return np.array([10 * np.log10(energy[int(start) :].sum()) for start in starts])


@pytest.mark.parametrize(
    ("size", "rt60_s", "facing"),
    [
        ((7, 6, 3), 0.3, None),
        ((7, 6, 3), 0.6, None),
        ((7, 6, 3), 0.4, (0.6, -0.64, 0.48)),
        ((30, 20, 8), 1.0, None),
    ],
)
def test_responses_match_the_full_model(size, rt60_s, facing):
    scene = load_scene(
        {"room": size, "rt60_s": rt60_s, "temperature_c": 28, "microphones": {"count": 4}}
    )
    position = np.array([2.43, 3.71, 1.24])
    room = Shoebox(scene, facing)
    directs = room.direct(position[None])[0][:, 0]
    responses = zip(
        room.response(position), full_model(scene, position, facing), directs, strict=True
    )
    for ours, theirs, direct in responses:
        early = slice(int(direct) + 400)
        ours_early, theirs_early = (
            signal.sosfiltfilt(AUDIBLE, each)[early] for each in (ours, theirs)
        )
        assert np.linalg.norm(ours_early - theirs_early) < 0.01 * np.linalg.norm(theirs_early)
        # All of it, all but the direct sound, and three points of the decay.
        starts = [0, direct + 48, *(np.array([0.25, 0.5, 0.9]) * rt60_s * SAMPLE_RATE)]
        misfit_db = abs(energy_left_db(ours, starts) - energy_left_db(theirs, starts))
        assert misfit_db[:2].max() < 0.2
        assert misfit_db.max() < 1


def test_time_zero_is_the_emission_at_the_layouts_speed_of_sound():
    scene = load_scene({"rt60_s": 0, "temperature_c": -10})
    position = np.array([1.0, 2.0, 0.0])
    distances = np.linalg.norm(scene.true_microphones() - position, axis=1)
    spectra = np.fft.rfft(Shoebox(scene).response(position), SAMPLE_RATE)
    expected = np.exp(-2j * np.pi * 5000 * distances / scene.layout().speed_of_sound) / distances
    np.testing.assert_allclose(spectra[:, 5000], expected, rtol=0.02)
