import math

import numpy as np
import pytest
import soundfile
from scipy import signal

from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from simulator.acoustics.renderer import Renderer
from simulator.acoustics.shoebox import Shoebox
from simulator.offline import simulate
from simulator.scene.config import BUILT_IN_SOUNDS, load_scene
from simulator.signals.sounds import LEVEL, SYNTHESISERS, load_sound, read_sound

TONE_HZ = 2000
SEAT = [2.0, 3.0, 1.5]


@pytest.fixture
def tone(tmp_path):
    path = tmp_path / "tone.wav"
    soundfile.write(path, np.sin(2 * np.pi * TONE_HZ * np.arange(88_200) / 44_100), 44_100, "FLOAT")
    return str(path)


def scene_of(source, **settings):
    return load_scene({"duration_s": 1.5, "snr_db": math.inf, "sources": [source]} | settings)


def blocks(renderer, count):
    return np.hstack([renderer.render() for _ in range(count)])


def click_level(audio):
    """The largest sample between 6 and 20 kHz, against the tone's."""
    band = signal.butter(8, (6000, 20_000), "bandpass", fs=SAMPLE_RATE, output="sos")
    return abs(signal.sosfilt(band, audio)[:, 9600:]).max() / abs(audio).max()


def test_blocks_join_into_one_convolution():
    scene = scene_of({"at": SEAT, "sound": "noise"})
    streamed = blocks(Renderer(scene), 12)
    sound = load_sound("noise", scene.random("sound 0"), scene.duration_s)
    whole = signal.fftconvolve(Shoebox(scene).response(np.array(SEAT)), sound[None], axes=1)
    np.testing.assert_allclose(streamed, whole[:, : streamed.shape[1]], atol=1e-6)


def test_offline_sound_is_the_streamed_sound_noise_included():
    scene = scene_of({"at": SEAT}, snr_db=10)
    streamed = blocks(Renderer(scene), 12)
    np.testing.assert_allclose(simulate(scene).audio[:, : streamed.shape[1]], streamed, atol=1e-5)


def test_a_walkers_direct_path_is_right_to_a_fraction_of_a_millimetre(tone):
    start, velocity = np.array([1.0, 1.0, 1.5]), np.array([1.6, 1.2, 0.0])
    path = [start.tolist(), (start + 3 * velocity).tolist()]
    scene = scene_of({"sound": tone, "path": path, "speed_m_s": 2}, rt60_s=0)
    times_s = np.arange(4800, 72_000) / SAMPLE_RATE
    speed = scene.layout().speed_of_sound
    for heard, microphone in zip(simulate(scene).audio, scene.true_microphones(), strict=True):
        emitted_s = times_s
        for _ in range(4):
            distances = np.linalg.norm(start + emitted_s[:, None] * velocity - microphone, axis=1)
            emitted_s = times_s - distances / speed
        expected = np.sin(2 * np.pi * TONE_HZ * emitted_s)
        # A millimetre turns this tone by 0.037 rad.
        assert abs(heard[4800:] * distances / (LEVEL * math.sqrt(2)) - expected).max() < 0.01


@pytest.mark.parametrize("motion", [{"rest_s": 0.4}, {"rest_s": 0.3, "speed_m_s": 2}])
def test_jumping_walking_and_stopping_make_no_click(tone, motion):
    scene = scene_of({"sound": tone, "path": [SEAT, [3.0, 3.5, 1.5]]} | motion)
    assert click_level(simulate(scene).audio) < 1e-3


def test_a_changed_scene_goes_on_without_a_click_and_becomes_the_new_one(tone):
    scene = scene_of({"sound": tone, "at": SEAT}, rt60_s=0.2)
    changed = scene.with_source(0, at=[5, 1, 1]).changed(rt60_s=0.3)
    renderer = Renderer(scene)
    before = blocks(renderer, 6)
    renderer.change(changed)
    audio = np.hstack([before, blocks(renderer, 10)])
    assert click_level(audio) < 1e-3
    np.testing.assert_allclose(
        audio[:, -4096:], blocks(Renderer(changed), 16)[:, -4096:], atol=1e-5
    )


def test_a_source_sounds_when_the_truth_says_so():
    source = {"at": SEAT, "sound": "noise", "start_s": 0.2, "pauses_s": [[0.5, 0.8]], "stop_s": 1.1}
    simulation = simulate(scene_of(source, rt60_s=0))
    samples = [round(time_s * SAMPLE_RATE) for time_s in (0.1, 0.35, 0.65, 0.95, 1.3)]
    heard = [simulation.audio[:, sample : sample + 480].std() > 1e-4 for sample in samples]
    assert heard == [False, True, False, True, False]
    assert heard == [simulation.truth_at(sample)[0].sounding for sample in samples]


@pytest.mark.parametrize("sound", ["voice", "fan"])
def test_the_snr_is_as_asked(sound):
    scene = scene_of({"at": SEAT, "sound": sound, "gain_db": -12}, duration_s=6)
    clean, noisy = simulate(scene).audio, simulate(scene.changed(snr_db=15)).audio
    assert 10 * np.log10(clean.var() / (noisy - clean).var()) == pytest.approx(15, abs=1)


def test_an_empty_room_has_only_noise():
    simulation = simulate({"duration_s": 0.5, "snr_db": 20})
    assert simulation.audio.std() == pytest.approx(LEVEL / 10, rel=0.02)
    assert simulation.truth.shape == (0, 3)


def test_a_scene_too_long_for_memory_is_refused():
    with pytest.raises(InputError, match="keep duration_s under"):
        simulate({"duration_s": 86_400})


@pytest.mark.parametrize("name", sorted({*BUILT_IN_SOUNDS, *SYNTHESISERS}))
def test_built_in_sounds_follow_their_seed(name):
    first, again, other = (load_sound(name, np.random.default_rng(seed), 1) for seed in (1, 1, 2))
    assert name in BUILT_IN_SOUNDS
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert first.std() == pytest.approx(LEVEL, rel=0.01)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [([], "is silent"), ([0.0] * 999, "is silent"), ([0.1, math.nan] * 999, "NaN")],
)
def test_a_useless_sound_file_is_named(tmp_path, samples, cause):
    soundfile.write(tmp_path / "bad.wav", np.array(samples), 16_000, "FLOAT")
    with pytest.raises(InputError, match=f"bad.wav.*{cause}"):
        read_sound(tmp_path / "bad.wav")


def test_a_file_that_is_no_audio_is_named(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    with pytest.raises(InputError, match=r"notes\.wav is not audio"):
        read_sound(tmp_path / "notes.wav")
