import re

import numpy as np
import pytest
from support.free_field import LAYOUT, MICROPHONES, ROOM, SOURCE, bursts, error_m, heard

import sonomesh
from sonomesh.offline.pipeline import OfflineRun
from sonomesh.presets import PRESETS
from sonomesh.studies.scenes import office


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100, 48_000, 96_000])
def test_any_rate_gives_the_place_within_the_budget(rate):
    result = sonomesh.locate(heard(bursts(1, rate=rate), rate=rate), rate, MICROPHONES, room=ROOM)
    [source] = result.sources
    assert error_m(source) < 0.03
    assert source.confidence > 0.9
    assert 500 < result.bytes_per_node_s <= 960
    assert not result.faults


@pytest.mark.parametrize("seed", range(3))
def test_the_empty_band_of_a_low_rate_holds_no_source(seed):
    audio = heard(bursts(1, seed, rate=8000), rate=8000)
    assert len(sonomesh.locate(audio, 8000, MICROPHONES, room=ROOM).sources) == 1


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


@pytest.mark.parametrize(("budget", "rooms", "least_hits"), [(960, 8, 8), (300, 32, 31)])
def test_a_talker_in_a_ringing_office(budget, rooms, least_hits):
    errors = []
    for seed in range(rooms):
        scene = office(seed)
        result = sonomesh.locate(
            scene.audio, scene.sample_rate, scene.microphones, room=scene.room, budget=budget
        )
        assert result.bytes_per_node_s <= budget
        errors.append(error_m(result.sources[0], scene.truth[0]))
        assert errors[-1] < 0.2 or result.sources[0].confidence < 0.5
    assert sum(error < 0.2 for error in errors) >= least_hits
    assert np.median(errors) < 0.03


def test_sources_that_take_turns_in_a_long_recording_are_each_named_once():
    other = np.array([4.5, 1.2, 1.8])
    audio = np.hstack([heard(bursts(18)), heard(bursts(3), other)])
    first, second = sonomesh.locate(audio, 48_000, MICROPHONES, room=ROOM).sources
    assert error_m(first) < 0.03
    assert error_m(second, other) < 0.03


@pytest.mark.parametrize("claps", [14, 28])
def test_every_clap_of_many_in_one_window_is_reported(claps):
    random, share = np.random.default_rng(claps), 8 * 48_000 // claps
    floor = random.permutation([(x, y) for x in np.arange(0.7, 5.5, 0.7) for y in (1, 2, 3, 4)])
    positions = np.column_stack([floor[:claps], random.uniform(0.8, 2, claps)])
    clap = np.pad(random.normal(0, 0.3, 960), (2400, share - 3360))
    audio = np.hstack([heard(clap, position) for position in positions])
    sources = sonomesh.locate(audio, 48_000, MICROPHONES, room=ROOM).sources
    assert len(sources) == claps
    assert all(min(error_m(source, true) for source in sources) < 0.05 for true in positions)


@pytest.mark.parametrize("still", [True, False])
def test_a_microphone_that_was_dead_for_a_while_is_named_with_the_time(still):
    audio = np.tile(heard(bursts(2)), 20)
    audio[5, : 16 * 48_000] = 0
    run = OfflineRun(LAYOUT, PRESETS["default"], still=still)
    *_, last = run.estimates([audio], 48_000)
    assert not last.faults
    [(channel, fault)] = run.result.faults.items()
    assert channel == 5
    assert re.fullmatch(r"dead: .* \(from [01] s to (1[6-9]|20) s\)", fault)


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
