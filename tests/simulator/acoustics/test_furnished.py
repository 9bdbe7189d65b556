import math

import numpy as np
import pyroomacoustics as pra
import pytest
from scipy import signal

from protocol.simulation import Request
from simulator.acoustics.renderer import Renderer, acoustics
from simulator.control import SceneController
from simulator.offline import simulate
from simulator.scene.config import load_scene

RATE = 48_000
SAMPLES_PER_M = RATE / load_scene().layout().speed_of_sound
L_SHAPE = {"outline": [[0, 0], [6, 0], [6, 3], [3, 3], [3, 6], [0, 6]], "ceiling_m": 2.5}
PLACES = [[1.0, 1.2, 1.5], [1.0, 5.0, 1.5], [2.2, 0.7, 0.6], [5.5, 2.4, 2.1]]
SEAT = np.array([5.0, 1.0, 1.5])
DISTANCES_M = np.linalg.norm(PLACES - SEAT, axis=1)


def scene_of(source=(), microphones=(), **keys):
    usual = {"room": (6, 6, 2.5), "rt60_s": 0.4, "snr_db": math.inf, "furnishing": {}}
    sources = [{"at": SEAT.tolist()} | dict(source)]
    microphones = {"places": PLACES} | dict(microphones)
    return load_scene(usual | {"microphones": microphones, "sources": sources} | keys)


def room_of(**keys):
    scene = scene_of(**keys)
    return acoustics(scene, scene.sources[0])


def levels_db(responses, hz):
    return 20 * np.log10(abs(np.fft.rfft(responses, RATE)[..., hz]))


def arrival_m(response):
    return (abs(response) > abs(response).max() / 2).argmax() / SAMPLES_PER_M


def test_a_microphone_in_view_hears_the_exact_delay_and_spreading():
    hz = np.arange(200, 12_000, 100)
    spectra = np.fft.rfft(room_of(rt60_s=0).early(SEAT), RATE)[:, hz]
    exact = np.exp(-2j * np.pi * np.outer(DISTANCES_M * SAMPLES_PER_M / RATE, hz))
    np.testing.assert_allclose(spectra * DISTANCES_M[:, None], exact, atol=0.01)


def test_sound_goes_round_a_corner_late_weak_and_dull():
    response = room_of(room=L_SHAPE, rt60_s=0).early(SEAT * [1, 2.5, 1])[1]
    way_m = math.hypot(2, 0.5) + math.hypot(2, 2)
    assert arrival_m(response) == pytest.approx(way_m, abs=0.02)
    hz = np.array([1000, 4000])
    fresnel = 2 * (way_m - math.hypot(4, 2.5)) * hz * SAMPLES_PER_M / RATE
    assert levels_db(response * way_m, hz) == pytest.approx(-10 * np.log10(3 + 20 * fresnel), abs=1)


def test_furniture_hides_only_the_microphones_named():
    hidden = room_of(source={"hidden_from": [2]}, rt60_s=0).early(SEAT)
    in_view = room_of(rt60_s=0).early(SEAT)
    assert np.array_equal(hidden[[0, 2, 3]], in_view[[0, 2, 3]])
    assert 0.03 < arrival_m(hidden[1]) - arrival_m(in_view[1]) < 0.52
    low_db, high_db = levels_db(hidden[1], [500, 4000]) - levels_db(in_view[1], [500, 4000])
    assert high_db + 4 < low_db < -5


def test_a_talkers_highs_go_forward():
    front, back = (
        levels_db(room_of(source={"facing": [x, 0, 0]}, rt60_s=0).early(SEAT)[0], [250, 8000])
        for x in (-1, 1)
    )
    assert front - back == pytest.approx([4, 22], abs=1.5)


def test_capsules_differ_by_the_mismatch():
    many = {"places": None, "count": 100}
    plain, uneven = (
        levels_db(room_of(microphones=many | {"mismatch_db": db}, rt60_s=0).early(SEAT), 1000)
        for db in (0, 3)
    )
    assert np.std(uneven - plain) == pytest.approx(3, rel=0.25)


def test_bare_walls_echo_where_pyroomacoustics_says_and_furniture_spoils_that():
    model = pra.Room.from_corners(np.transpose(L_SHAPE["outline"]), fs=RATE, max_order=2)
    model.extrude(2.5)
    model.add_source(SEAT).add_microphone_array(np.transpose(PLACES)).compute_rir()
    lead, length = pra.constants.get("frac_delay_length") // 2, 1500
    band = signal.butter(2, (300, 2000), "bandpass", fs=RATE, output="sos")

    def likeness(furniture):
        hard = dict.fromkeys(("floor", "walls", "ceiling"), "hard_surface")
        room = room_of(room=L_SHAPE, furnishing=hard | {"furniture": furniture, "scattering": 0})
        ours = room.early(SEAT)[0, :length]
        both = signal.sosfilt(band, [ours, model.rir[0][0][lead : lead + length]])
        return np.corrcoef(both)[0, 1]

    assert likeness(0) > 0.95
    assert likeness(1) < 0.7


@pytest.mark.parametrize("rt60_s", [0.3, 0.8])
def test_the_tail_decays_as_stated_and_sooner_at_high_frequencies(rt60_s):
    tails = room_of(rt60_s=rt60_s).late(SEAT)

    def measured_s(band_hz):
        band = signal.sosfilt(signal.butter(4, band_hz, "bandpass", fs=RATE, output="sos"), tails)
        return pra.experimental.measure_rt60(np.linalg.norm(band, axis=0), RATE, decay_db=30)

    assert measured_s((500, 1000)) == pytest.approx(rt60_s, rel=0.1)
    assert measured_s((6000, 10_000)) < 0.8 * rt60_s


def test_the_echoes_hold_the_energy_of_a_diffuse_field():
    room = room_of(microphones={"places": None, "count": 16})
    spectra = np.fft.rfft(room.early(SEAT, first_order=1) + room.late(SEAT), RATE)
    absorption_m2 = 0.161 * 6 * 6 * 2.5 / 0.4
    ratio = np.mean(abs(spectra[:, 500:1000]) ** 2) / (16 * np.pi / absorption_m2)
    assert 10 * np.log10(ratio) == pytest.approx(0, abs=2)


def test_points_on_walls_and_on_each_other_give_sound():
    places = [[0, 0, 0], [3, 3, 2.5], [6, 1, 1], [0, 6, 1]]
    for at in (*places, [3, 5, 0]):
        keys = {"source": {"at": at, "facing": [1, 0, 0]}, "microphones": {"places": places}}
        audio = simulate(scene_of(room=L_SHAPE, duration_s=0.1, **keys)).audio
        assert np.isfinite(audio).all()
        assert audio.any(axis=1).all()


def test_drawn_microphones_spread_over_the_floor_plan():
    scene = scene_of(room=L_SHAPE, microphones={"places": None, "count": 8})
    x, y, _ = scene.true_microphones().T
    assert x.max() > 4.5
    assert y.max() > 4.5
    assert np.minimum(x, y).max() < 3


def test_a_stream_is_the_offline_sound_with_its_pink_noise():
    scene = scene_of(source={"hidden_from": [1]}, snr_db=0, noise="pink", duration_s=0.5)
    renderer, whole = Renderer(scene), simulate(scene).audio
    streamed = np.hstack([renderer.render() for _ in range(5)])
    np.testing.assert_allclose(streamed, whole[:, : streamed.shape[1]], atol=0.01 * whole.std())


def test_pink_noise_falls_by_3_db_an_octave_at_the_white_ones_power():
    white, pink = (
        simulate(scene_of(sources=[], snr_db=0, noise=noise, duration_s=2)).audio
        for noise in ("white", "pink")
    )
    assert pink.std() == pytest.approx(white.std(), rel=0.05)
    density_db = 10 * np.log10(signal.welch(pink, nperseg=384)[1].mean(axis=0))
    assert np.diff(density_db[[4, 8, 16, 32, 64]]) == pytest.approx(-3, abs=0.7)


def test_a_slow_walker_sounds_as_one_who_stands():
    hidden = {"sound": "noise", "hidden_from": [1], "facing": [1, 0, 0]}
    walk = {"at": None, "path": [SEAT.tolist(), [4, 1, 1.5]], "speed_m_s": 0.001}
    still, walking = (
        simulate(scene_of(source=source, room=L_SHAPE, rt60_s=0, duration_s=0.3)).audio
        for source in (hidden, hidden | walk)
    )
    assert ((walking - still).std(axis=1) < 0.1 * still.std(axis=1)).all()


def test_a_request_changes_the_position_and_the_rt60_of_a_flat():
    renderer = Renderer(load_scene("flat"))
    controller = SceneController(renderer, run=1)
    reply = controller.answer(Request(command="change", position=(2, 5, 1), rt60_s=0.8).pack())
    assert load_scene(type(reply).unpack(reply.pack()).scene) == renderer.scene
    assert (renderer.scene.rt60_s, renderer.scene.sources[0].at) == (0.8, (2, 5, 1))
    assert renderer.render().any()
    beyond_the_corner = Request(command="change", position=(6, 5, 1))
    assert "outside the room" in controller.answer(beyond_the_corner.pack()).error
