import numpy as np
import pytest
from support.free_field import MICROPHONES, ROOM, SOURCE, bursts, error_m, heard

import sonomesh
from sonomesh.studies.scenes import office


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100, 48_000, 96_000])
def test_any_rate_gives_the_place_within_the_budget(rate):
    result = sonomesh.locate(heard(bursts(1, rate=rate), rate=rate), rate, MICROPHONES, room=ROOM)
    [source] = result.sources
    assert error_m(source) < 0.03
    assert source.confidence > 0.9
    assert 500 < result.bytes_per_node_s <= 960
    assert not result.faults


@pytest.mark.parametrize("gain", [1e-5, 1, 30_000])
def test_the_level_and_an_offset_do_not_matter(gain):
    [source] = sonomesh.locate((heard(bursts(1)) + 0.5) * gain, 48_000, MICROPHONES).sources
    assert error_m(source) < 0.03


def test_a_given_height_is_kept_and_the_map_peaks_at_the_source():
    audio = heard(bursts(1))[:4]
    result = sonomesh.locate(audio, 48_000, MICROPHONES[:4], room=ROOM, height=1.3)
    assert result.sources[0].position[2] == 1.3
    x, y, _ = np.unravel_index(result.map.power.argmax(), result.map.power.shape)
    assert [result.map.x[x], result.map.y[y]] == pytest.approx(SOURCE[:2], abs=0.2)


@pytest.mark.parametrize("budget", [960, 300])
def test_a_talker_in_a_ringing_office(budget):
    errors = []
    for seed in range(8):
        scene = office(seed)
        result = sonomesh.locate(
            scene.audio, scene.sample_rate, scene.microphones, room=scene.room, budget=budget
        )
        assert result.bytes_per_node_s <= budget
        errors.append(error_m(result.sources[0], scene.truth[0]))
    assert max(errors) < 0.2
    assert np.median(errors) < 0.03


def test_sources_that_take_turns_in_a_long_recording_are_each_named_once():
    other = np.array([4.5, 1.2, 1.8])
    audio = np.hstack([heard(bursts(18)), heard(bursts(3), other)])
    first, second = sonomesh.locate(audio, 48_000, MICROPHONES, room=ROOM).sources
    assert error_m(first) < 0.03
    assert error_m(second, other) < 0.03


@pytest.mark.parametrize(
    ("audio", "rate", "cause"),
    [
        (np.zeros((4800, 8)), 48_000, r"\(channels, samples\)"),
        (np.zeros((8, 0)), 48_000, "no samples"),
        (np.zeros((8, 4800)), 48, "in Hz"),
        (np.insert(np.zeros((7, 4800)), 2, np.nan, axis=0), 48_000, "channel 2 holds NaN"),
        ([[1, 2], [3]], 48_000, "equal length"),
    ],
)
def test_bad_audio_is_refused_with_its_cause(audio, rate, cause):
    with pytest.raises(sonomesh.InputError, match=cause):
        sonomesh.locate(audio, rate, MICROPHONES)
