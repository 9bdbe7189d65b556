"""What the default preset promises, on a few seeds each; `study accuracy` has the rates."""

import numpy as np
import pytest
from scipy.signal import fftconvolve
from support.free_field import MICROPHONES, ROOM, SOURCE, bursts, error_m, heard

import sonomesh
from simulator.acoustics.shoebox import Shoebox
from simulator.signals.sounds import load_sound
from sonomesh.studies.scenarios.furnished import brief, outside
from sonomesh.studies.scenes import office, played

TIMES_S = np.arange(48_000) / 48_000


def locate(scene, audio=None, **changes):
    options = {"microphones": scene.microphones, "room": scene.room, "height": scene.height}
    audio = scene.audio if audio is None else audio
    return sonomesh.locate(audio, scene.sample_rate, **options | changes)


def all_hit(result, truth):
    return all(any(error_m(source, place) < 0.2 for source in result.sources) for place in truth)


@pytest.fixture(scope="module")
def talk():
    return office(3, rt60_s=0.4)


@pytest.mark.parametrize(
    "changes",
    [
        {"snr_db": 5},
        {"cardioid": True},
        {"rt60_s": 1.0},
        {"microphones": 4, "height_given": True},
        {"talkers": 3, "rt60_s": 0.3, "duration_s": 2.0},
        {"sound": "noise"},
        {"sound": "beeper", "microphones": 5},
    ],
    ids=str,
)
def test_hard_scenes(changes):
    scenes = [office(seed, **changes) for seed in range(4)]
    assert sum(all_hit(locate(scene), scene.truth) for scene in scenes) >= 3


@pytest.mark.parametrize(("voices", "sources"), [((0, 0), 1), ((0, 1), 2)])
def test_the_same_sound_from_elsewhere_is_an_echo_and_another_is_a_source(voices, sources):
    scene = office(2, talkers=2, rt60_s=0.4)
    sounds = [load_sound("voice", np.random.default_rng(seed), 2)[None] for seed in voices]
    responses = map(Shoebox(scene.scene).response, scene.truth)
    audio = sum(fftconvolve(*pair)[:, :96_000] for pair in zip(responses, sounds, strict=True))
    assert len(locate(scene, audio).sources) == sources


def test_a_hall_whose_delays_outlast_a_frame():
    scene = office(0, room=(30, 20, 8), rt60_s=1.0, microphones=32)
    assert all_hit(locate(scene), scene.truth)


@pytest.mark.parametrize("where", [slice(4800), slice(-4800, None)])
def test_a_short_burst_at_the_edge(where):
    sound = np.zeros(49_000)
    sound[where] = np.random.default_rng(0).normal(0, 0.1, 4800)
    audio = heard(np.pad(sound, (0, 4800)))[:, : len(sound)]
    [source] = sonomesh.locate(audio, 48_000, MICROPHONES, room=ROOM).sources
    assert error_m(source) < 0.05


def test_a_reflector_as_loud_as_the_talker_is_no_source():
    talk = office(14, rt60_s=0.2)
    [talker], at = talk.truth, (*talk.microphones.mean(axis=0)[:2], 2.4)
    scene = talk.scene.changed(snr_db=30)
    direct, copy = (
        played(each, "speech", None, 2.0).audio
        for each in (scene, scene.with_source(0, at=at).changed(snr_db=np.inf))
    )
    delay = round(np.linalg.norm(talker - at) / 343.2 * 48_000)
    [source] = locate(talk, direct + np.roll(copy, delay, axis=1)).sources
    assert error_m(source, talker) < 0.05


@pytest.mark.parametrize("seed", [6, 12])
def test_of_two_voices_side_by_side_neither_passes_for_a_reflector(shared_data, seed):
    clips = shared_data / "clips"
    scene = office(seed, rt60_s=0.3, talkers=2, gap_m=0.4, duration_s=2.0, sounds=clips)
    assert all_hit(locate(scene), scene.truth)


def spoiled(audio, fault):
    audio = audio.copy()
    match fault:
        case "inverted":
            audio[[1, 4, 6]] *= -1
        case "dead":
            audio[1] = 0
        case "clipping":
            audio[1] = audio[1].clip(-audio[1].std(), audio[1].std())
        case "noise only":
            audio[1] = np.random.default_rng(0).normal(0, audio[1].std(), audio.shape[1])
        case "below":
            audio[1] /= 32
        case "above":
            audio[1] *= 32
        case "swapped":
            audio[[1, 4]] = audio[[4, 1]]
        case "shifted by one":
            audio = np.roll(audio, 1, axis=0)
        case "5.0 ms late":
            audio[1] = np.roll(audio[1], 240)
    return audio


@pytest.mark.parametrize(
    ("fault", "channels"),
    [
        ("inverted", {1, 4, 6}),
        ("swapped", {1, 4}),
        ("shifted by one", set(range(8))),
        *[(f, {1}) for f in ("dead", "clipping", "noise only", "below", "above", "5.0 ms late")],
        ("none", set()),
    ],
)
def test_a_faulty_microphone_is_survived_and_named(talk, fault, channels):
    result = locate(talk, spoiled(talk.audio, fault))
    assert error_m(result.sources[0], talk.truth[0]) < 0.05
    assert set(result.faults) == channels
    assert all(fault in sentence for sentence in result.faults.values())


def test_a_misplaced_microphone_is_found_by_its_echoes(talk):
    stated = talk.microphones.copy()
    stated[2] += [0.3, -0.3, 0.25]
    result = locate(talk, microphones=stated)
    assert error_m(result.sources[0], talk.truth[0]) < 0.1
    [(channel, sentence)] = result.faults.items()
    found = [float(value) for value in sentence.partition("(")[2].rstrip(")").split(",")]
    assert channel == 2
    assert found == pytest.approx(talk.microphones[2], abs=0.15)


@pytest.mark.parametrize(
    "changes", [{"temperature": 10}, {"temperature": 30}, {"room": (7.3, 6.2, 3.3)}]
)
def test_a_wrong_site_does_not_lose_the_source(talk, changes):
    result = locate(talk, **changes)
    assert error_m(result.sources[0], talk.truth[0]) < 0.1


def mains(phases):
    harmonics = np.arange(1, 13)[:, None, None]
    return (np.sin(harmonics * (2 * np.pi * 50 * TIMES_S + phases)) / harmonics).sum(axis=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["silence", "noise", "mains", "mains out of phase"])
def test_an_empty_room_has_no_source(kind, seed):
    random = np.random.default_rng(seed)
    audio = random.normal(0, 1e-3, (8, len(TIMES_S))) * (kind != "silence")
    if "mains" in kind:
        audio += 0.1 * mains(random.uniform(0, 7, (8, 1)) * ("phase" in kind))
    assert not sonomesh.locate(audio, 48_000, MICROPHONES, room=ROOM).sources


def test_hum_hides_no_source():
    audio = heard(bursts(1)) + 0.05 * mains(np.zeros((8, 1)))
    [source] = sonomesh.locate(audio, 48_000, MICROPHONES, room=ROOM).sources
    assert error_m(source) < 0.05


def test_a_source_at_one_distance_from_all_microphones_is_no_hum():
    angles = np.arange(6) * np.pi / 3
    ring = SOURCE + 1.5 * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(6)])
    result = sonomesh.locate(heard(bursts(1), microphones=ring), 48_000, ring, height=1.3)
    assert error_m(result.sources[0]) < 0.05


def test_channels_that_are_out_of_step_give_no_confident_place(talk):
    lags = np.random.default_rng(0).integers(-400, 400, 8)
    audio = np.array([np.roll(row, lag) for row, lag in zip(talk.audio, lags, strict=True)])
    assert all(source.confidence < 0.5 for source in locate(talk, audio).sources)


@pytest.mark.parametrize(
    ("microphones", "reason"),
    [
        (MICROPHONES * [1, 1, 0] + [0, 0, 2], "one plane"),
        (MICROPHONES * [1, 0, 0] + [0, 1, 2], "one line"),
        (MICROPHONES / 40 + [4, 2, 1], "close together"),
    ],
)
def test_where_geometry_cannot_tell_the_answer_says_why(microphones, reason):
    audio = heard(bursts(1), microphones=microphones)
    source = sonomesh.locate(audio, 48_000, microphones, room=ROOM).sources[0]
    assert source.confidence < 0.6
    assert reason in source.doubt
    assert np.linalg.eigvalsh(source.covariance).min() > 0


def test_a_clear_source_and_its_mirror_image_in_a_flat_array_are_each_less_than_likely():
    microphones = MICROPHONES * [1, 1, 0] + [0, 0, 2]
    audio = heard(bursts(1), microphones=microphones)
    assert sonomesh.locate(audio, 48_000, microphones).sources[0].confidence < 0.5


@pytest.mark.parametrize("seed", range(52, 58))
def test_a_clap_beyond_the_search_region_is_unsure_and_blames_no_microphone(seed):
    result = locate(outside(seed), room=None)
    assert all(source.confidence < 0.9 for source in result.sources)
    assert not result.faults


@pytest.mark.parametrize("seed", [19, 20])
def test_a_claps_faint_ringing_is_not_taken_for_the_origin_of_it(seed):
    clap = brief(seed, kind="clap")
    assert error_m(locate(clap).sources[0], clap.truth[0]) < 0.2


def test_a_tenth_of_a_second_of_a_syllable_is_mostly_located(shared_data):
    clips = [brief(seed, kind="speech", sounds=shared_data / "clips") for seed in range(20)]
    found = [(locate(clip).sources, clip.truth[0]) for clip in clips]
    assert sum(error_m(sources[0], true) < 0.2 for sources, true in found if sources) >= 18


@pytest.mark.parametrize("rows", [1, -1])
def test_a_list_that_is_off_by_one_is_put_right_in_the_likelier_direction(rows):
    talk = office(19)
    result = locate(talk, np.roll(talk.audio, rows, axis=0))
    assert error_m(result.sources[0], talk.truth[0]) < 0.05
    assert len(result.faults) == 8
