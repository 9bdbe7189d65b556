"""Events from arrays: synthetic sound in the open and in a room."""

import tracemalloc

import numpy as np
import pytest
from support import free_field
from support.open_country import RATE, across_m, chorus, grid, heard, shot, song

import sonomesh
from protocol.errors import InputError
from protocol.layout import Layout
from sonomesh.offline.events import find_events
from sonomesh.presets import resolve_preset

GRID = grid()
BIRD = np.array([70.0, 20.0, 6.0])
SONG, SHOT = song(np.random.default_rng(0)), shot(np.random.default_rng(0))


def events(audio, microphones=GRID, **options):
    return sonomesh.events(audio, RATE, microphones, outdoors=True, **options)


def run_of(chunks, microphones=GRID, spans=None):
    layout = Layout(tuple(map(str, range(len(microphones)))), microphones, outdoors=True)
    return find_events(chunks, RATE, layout, resolve_preset("default"), spans)


def test_each_song_is_one_event_at_its_bird_in_utm():
    songs, origin = chorus(GRID, 8, 2.2, seed=11), np.array([371_300, 5_934_600, 730])
    found = events(heard(songs, GRID, 20), GRID + origin)
    assert len(found) == len(songs)
    assert np.median([event.confidence for event in found]) > 0.9
    for event, (start_s, position, sound) in zip(found, songs, strict=True):
        assert across_m(event, position + origin) < 2 < event.radius_m
        assert event.start_s == pytest.approx(start_s, abs=0.06)
        assert event.end_s == pytest.approx(start_s + len(sound) / RATE, abs=0.2)
        travel_s = np.linalg.norm(GRID - position, axis=1) / 343.2
        assert np.std([at_s - travel_s[c] for c, at_s in event.arrivals_s.items()]) < 0.004


def test_many_songs_at_10_db():
    errors_m, false = [], 0
    for seed in range(100, 103):
        microphones = grid(seed=seed)
        songs = chorus(microphones, 20, 2.5, seed)
        found = events(heard(songs, microphones, 53, seed=seed), microphones)
        for start_s, bird, _ in songs:
            own = [across_m(event, bird) for event in found if abs(event.start_s - start_s) < 0.9]
            errors_m.append(min(own, default=np.inf))
        false += len(found) - sum(metres < 2 for metres in errors_m[-len(songs) :])
    hits = np.less(errors_m, 2).sum()
    print(f"\n{hits} of 60 within 2 m, median {np.median(errors_m):.2f} m; {false} other events")
    assert hits >= 57
    assert false <= 1


def test_two_birds_at_once_are_two_events():
    other, random = np.array([10.0, 50.0, 3.0]), np.random.default_rng(3)
    found = events(heard([(1, BIRD, SONG), (1.05, other, song(random))], GRID, 4))
    assert len(found) == 2
    assert all(min(across_m(event, bird) for event in found) < 2 for bird in (BIRD, other))


@pytest.mark.parametrize("budget", [960, 120])
def test_three_rounds_across_kilometres_in_a_wind(budget):
    microphones, gun = grid(1000), np.array([700.0, 300.0, 1.5])
    rounds = [(start_s, gun, SHOT) for start_s in (2, 2.6, 3.3)]
    audio = heard(rounds, microphones, 9, wind=(4, -3))
    found = events(audio, microphones, wind_m_s=(4, -3), budget=budget)
    assert 1 <= len(found) <= 3
    assert all(across_m(event, gun) < 5 for event in found)


def test_a_howl_with_no_onset_is_found():
    microphones, wolf, turns = grid(600), np.array([500, 250, 1.0]), np.linspace(0, 1, 4 * RATE)
    phase = 2 * np.pi * np.cumsum(450 + 80 * np.sin(np.pi * turns) + 6 * np.sin(36 * turns)) / RATE
    howl = (np.sin(phase) + 0.4 * np.sin(2 * phase)) * np.sin(np.pi * turns).clip(0) ** 0.5
    found = events(heard([(1, wolf, howl)], microphones, 10, snr_db=15), microphones)
    assert found
    assert all(across_m(event, wolf) < event.radius_m for event in found)


def test_hydrophones_take_a_stated_speed():
    microphones, whale = grid(400) * [1, 1, -30], np.array([500.0, 150.0, -80.0])
    audio = heard([(1, whale, SONG)], microphones, 4, speed_m_s=1500)
    [event] = events(audio, microphones, speed_m_s=1500)
    assert across_m(event, whale) < 10


def test_a_late_path_moves_the_position_little_and_shows_in_its_residual():
    microphones, gun = grid(300), np.array([250.0, 120.0, 1.5])
    audio = heard([(1, gun, SHOT)], microphones, 4)
    audio[3] = np.roll(audio[3], round(0.1 * RATE))
    [event] = events(audio, microphones)
    assert across_m(event, gun) < 6
    assert event.residuals_s[3] == pytest.approx(0.1, abs=0.025)


def test_an_echo_that_is_louder_than_the_direct_sound_is_passed_over():
    microphones, gun = grid(300)[[0, 1, 3, 4]], np.array([100.0, 120.0, 1.5])
    audio = heard([(1, gun, SHOT)], microphones, 4, snr_db=-8)
    audio[3] = heard([(1, gun, SHOT), (1.2, gun, 4 * SHOT)], microphones, 4, snr_db=-8)[3]
    [event] = events(audio, microphones)
    assert across_m(event, gun) < 5


@pytest.mark.parametrize(("spacing_m", "range_m"), [(60, 500), (60, 900), (60, 1400), (0.6, 40)])
def test_a_far_source_or_a_compact_array_gives_only_a_bearing(spacing_m, range_m):
    microphones = grid(spacing_m) * [1, 1, 0]
    source = microphones.mean(axis=0) + range_m * np.array([0.6, -0.8, 0])
    [event] = events(heard([(1, source, SONG)], microphones, 7), microphones)
    assert not event.has_range
    assert event.confidence < 0.5
    assert event.bearing_deg == pytest.approx(143.1, abs=4)


def test_three_microphones_give_a_position_but_never_a_sure_one():
    microphones = GRID[[0, 2, 4]]
    [event] = events(heard([(1, BIRD, SONG)], microphones, 4), microphones)
    assert across_m(event, BIRD) < event.radius_m
    assert event.confidence < 0.9


def test_noise_and_raindrops_give_no_events():
    audio, random = heard([], GRID, 20), np.random.default_rng(2)
    assert not events(audio)
    for row in audio:
        for at in random.integers(0, len(row) - len(SHOT), 30):
            row[at : at + len(SHOT)] += 1e-3 * shot(random)
    assert not events(audio)


def test_gaps_and_the_zeros_that_pad_a_file_are_no_sound():
    audio = heard([(4, BIRD, SONG)], GRID, 8)
    for row, metres in zip(audio, np.linalg.norm(GRID - [20, 30, 2], axis=1), strict=True):
        row[: round((2 + metres / 343.2) * RATE)] = 0
    audio[0, 3 * RATE :], audio[1, 7 * RATE :] = np.nan, np.nan
    [event] = events(audio)
    assert across_m(event, BIRD) < 2
    assert [*event.arrivals_s] == [1, 2, 3, 4, 5]


def test_a_rendered_sound_out_of_exact_zeros_is_found():
    audio = heard([(1, BIRD, SHOT)], GRID, 3, snr_db=60)
    [event] = events(np.where(np.abs(audio) < 0.01, 0, audio))
    assert across_m(event, BIRD) < 2


def test_the_size_of_the_chunks_changes_nothing():
    audio = heard(chorus(GRID, 2, 2, seed=5), GRID, 6)
    whole, pieces = (list(run_of(np.array_split(audio, n, axis=1))) for n in (1, 37))
    assert len(whole) == 2
    np.testing.assert_allclose([e.position for e in pieces], [e.position for e in whole], atol=0.01)


def test_detections_are_answered_in_their_order_even_of_a_buzz_with_no_onset():
    other, seconds = np.array([10.0, 50.0, 3.0]), np.arange(4 * RATE) / RATE
    buzz = np.random.default_rng(9).normal(0, 0.25, len(seconds)) * np.sin(np.pi * seconds / 4)
    audio = heard([(1, BIRD, SONG), (3, other, buzz)], GRID, 10)
    spans = [
        sonomesh.Span(4, 6, (4000, 8000)),
        sonomesh.Span(8.5, 9.5),
        sonomesh.Span(1, 2, (2000, 7000), (0, 1, 2, 4)),
        sonomesh.Span(50, 51),
    ]
    buzzing, silent, singing, beyond = run_of([audio], spans=spans)
    assert (silent, beyond) == (None, None)
    assert across_m(buzzing, other) < 2
    assert across_m(singing, BIRD) < 2
    assert [*singing.arrivals_s] == [0, 1, 2, 4]


@pytest.mark.parametrize(("slip_s", "words"), [(1, "1 s ahead"), (-3, "3 s behind")])
def test_a_clock_that_is_off_by_whole_seconds_is_named(slip_s, words):
    audio = heard([(4, BIRD, SONG)], GRID, 8)
    audio[2] = np.roll(audio[2], slip_s * RATE)
    [event] = run = run_of([audio])
    assert across_m(event, BIRD) < 2
    assert [*run.faults] == [2]
    assert words in run.faults[2]


def test_a_deaf_recorder_has_no_clock_fault():
    audio = heard(chorus(GRID, 3, 2, seed=5), GRID, 8)
    audio[2] = heard([], GRID, 8)[2]
    assert len(list(run := run_of([audio]))) == 3
    assert not run.faults


def test_memory_does_not_grow_with_the_recording():
    microphones = GRID[[0, 1, 3, 4]]
    audio, held = heard([(1, [30, 30, 4], SONG)], microphones, 10), []

    def chunks():
        for turn in range(14):
            if turn == 0:
                tracemalloc.start()
            held.append(tracemalloc.get_traced_memory()[0])
            yield audio

    try:
        assert sum(1 for _ in run_of(chunks(), microphones)) == 14
    finally:
        tracemalloc.stop()
    assert held[-1] < held[7] + 400_000  # a minute of tiles takes more than twice that


def test_indoors_each_clap_is_an_event():
    audio = free_field.claps(3)
    found = sonomesh.events(audio, 48_000, free_field.MICROPHONES, room=free_field.ROOM)
    assert [event.start_s for event in found] == pytest.approx([0.2, 0.825, 1.45], abs=0.05)
    for event in found:
        assert free_field.error_m(event, free_field.HANDS) < event.radius_m == 0.2
        assert len(event.arrivals_s) == 8
        assert max(map(abs, event.residuals_s.values())) < 1e-4
    spans = [sonomesh.Span(0.7, 1.0), sonomesh.Span(0.4, 0.6)]
    [event] = sonomesh.events(
        audio, 48_000, free_field.MICROPHONES, room=free_field.ROOM, detections=spans
    )
    assert (event.span, event.start_s) == (0, found[1].start_s)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"room": (7, 6, 3)}, "outdoors and has a room"),
        ({"speed_m_s": 1.5}, "speed of sound is 1.5"),
        ({"wind_m_s": (90, 0)}, "wind"),
        ({"preset": "paper"}, "default preset"),
        ({"microphones": GRID * 100}, "at most 5000 m"),
        ({"microphones": GRID[:2]}, "at least 3"),
        ({"detections": [sonomesh.Span(0, 1, channels=(1, 2, 6))]}, "channel 6"),
    ],
)
def test_what_cannot_be_used_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        events(np.zeros((6, RATE)), **options)


def test_clocks_that_are_far_apart_leave_no_event_sure_and_are_named_as_the_doubt():
    found, audio = [], heard(chorus(GRID, 5, 2.2, seed=3), GRID, 13)
    for seed in range(4):
        late = np.random.default_rng(seed).normal(0, 0.03 * RATE, len(GRID)).astype(int)
        found += events([np.roll(row, n) for row, n in zip(audio, late, strict=True)])
    assert max(event.confidence for event in found) < 0.9
    assert sum("clocks" in event.doubt for event in found) > len(found) / 2


def test_the_confidence_stays_a_probability_with_clocks_that_are_10_ms_apart():
    found, audio = [], heard([(1, BIRD, SONG)], GRID, 3)
    for seed in range(24):
        late = np.random.default_rng(seed).normal(0, 0.01 * RATE, len(GRID)).astype(int)
        found += events([np.roll(row, n) for row, n in zip(audio, late, strict=True)])
    right = [across_m(event, BIRD) < event.radius_m for event in found]
    assert len(found) >= 22
    assert np.mean([event.confidence for event in found]) < min(np.mean(right) + 0.15, 0.86)
