"""Surveys from sharp clicks, at made-up and at measured arrival times."""

import numpy as np
import pytest
from support.arrivals import SPEED, positions_of
from support.free_field import MICROPHONES

import sonomesh
from fusion_center.tdoa.procrustes import fitted

RATE, CLICK = 48_000, 4096


def clicks(arrivals_s, gap_s):
    """Noise that decays in 5 ms, once for each row and as regular as a metronome."""
    random = np.random.default_rng(0)
    audio = random.normal(0, 1e-4, (arrivals_s.shape[1], int((len(arrivals_s) + 2) * gap_s * RATE)))
    click = np.pad(random.normal(0, 0.2, 2048) * np.exp(-np.arange(2048) / RATE / 0.005), (64, 0))
    for number, row_s in enumerate(arrivals_s, start=1):
        starts, parts = np.divmod((number * gap_s + row_s - np.median(row_s)) * RATE, 1)
        shifts = np.exp(-2j * np.pi * np.outer(parts, np.fft.rfftfreq(CLICK)))
        heard = np.fft.irfft(np.fft.rfft(click, CLICK) * shifts)
        for channel, start in enumerate(starts.astype(int)):
            audio[channel, start : start + CLICK] += heard[channel]
    return audio


def errors_m(found, true):
    return np.linalg.norm(fitted(found.microphones, true) - true, axis=1)


def test_a_steady_beat_of_clicks_is_not_matched_a_beat_off_when_the_channels_are_delayed():
    distances_m = np.linalg.norm(positions_of(30, 1)[:, None] - MICROPHONES, axis=2)
    audio = clicks(distances_m / SPEED + np.linspace(0, 0.02, 8), gap_s=1.0)
    assert errors_m(sonomesh.survey(audio, RATE), MICROPHONES).max() < 0.02


@pytest.mark.parametrize("number", [1, 2, 3])
def test_measured_arrivals_give_the_microphones_within_their_stated_errors(number, shared_data):
    ranges_m, table = (
        np.genfromtxt(
            shared_data / "measured_arrivals" / f"set{number}_{part}.csv",
            delimiter=",",
            skip_header=1,
        )
        for part in ("arrivals_m", "mics")
    )
    found = sonomesh.survey(clicks(ranges_m / SPEED, gap_s=0.6), RATE)
    wrong_m = errors_m(found, table[:, 1:])
    assert np.median(wrong_m) < 0.08
    assert np.mean(wrong_m < 3 * found.errors_m) >= 0.9
    assert np.median(found.errors_m) < 2 * np.median(wrong_m)
