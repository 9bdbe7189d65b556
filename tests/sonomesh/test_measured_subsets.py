"""Parts of dEchorate's arrays, which are flat or clustered. With `-s`, a test prints its rates."""

import csv

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import fftconvolve
from support.free_field import error_m

import sonomesh

ROOM, TEMPERATURE_C, RATE, TRIALS = (5.705, 5.965, 2.355), 24.4, 48_000, 60
CLUSTERED = ["a1m4", "a3m0", "a3m1", "a3m2", "a3m3", "a3m4", "a4m3", "a4m4"]


def read(folder):
    """Each microphone's position and response to the first source, by name; and that source."""
    rows = list(csv.reader((folder / "mics.csv").read_text().splitlines()))
    columns = [rows[0].index(axis) for axis in "xyz"]
    case = next(csv.DictReader((folder / "truth.csv").read_text().splitlines()))
    responses, rate = soundfile.read(folder / case["file"])
    assert rate == RATE
    microphones = {
        row[0]: ([float(row[column]) for column in columns], response)
        for row, response in zip(rows[1:], responses.T, strict=True)
    }
    return microphones, np.array([case[axis] for axis in "xyz"], float)


@pytest.fixture
def talk(shared_data):
    """Gives the sources found when a voice sounds at the source of each of these sets."""
    clips = sorted((shared_data / "clips").glob("speech*"))

    def located(sets, names, random, **given):
        audio = 0
        for (microphones, _), clip in zip(sets, random.permutation(clips), strict=False):
            speech = np.resize(soxr.resample(*soundfile.read(clip), RATE), (1, 3 * RATE))
            heard = fftconvolve([microphones[name][1] for name in names], speech, axes=1)
            audio += heard / heard.std()
        audio = (audio + random.normal(0, 10 ** (-30 / 20), audio.shape))[:, : 3 * RATE] / 100
        positions = [sets[0][0][name][0] for name in names]
        return sonomesh.locate(audio, RATE, positions, temperature=TEMPERATURE_C, **given).sources

    return located


@pytest.mark.parametrize(
    ("room", "height", "least_hits"),
    [(ROOM, True, 54), (None, True, 52), (ROOM, False, 54), (None, False, 35)],
)
def test_six_or_eight_microphones_are_right_or_unsure(shared_data, talk, room, height, least_hits):
    sets = [read(folder) for folder in sorted(shared_data.glob("dechorate_*"))]
    random, outcomes = np.random.default_rng(0), []
    for trial in range(TRIALS):
        microphones, truth = one = sets[trial % len(sets)]
        names = random.permutation(list(microphones))[: random.choice([6, 8])]
        found = talk([one], names, random, room=room, height=truth[2] if height else None)
        outcomes.append((error_m(found[0], truth), found[0].confidence))
    errors_m, confidences = np.transpose(outcomes)
    hits, sure = errors_m <= 0.2, confidences > 0.9
    print(f"{hits.sum()} hits, median {np.median(errors_m):.3f} m, {sure.sum()} sure")
    assert hits.sum() >= least_hits
    assert hits[sure].all()


def test_walls_that_made_none_of_the_echoes_do_no_harm(shared_data, talk):
    """That set is a composite of several rooms."""
    _, truth = one = read(shared_data / "dechorate_20mic_mixed")
    for seed in range(3):
        found = talk([one], CLUSTERED, np.random.default_rng(seed), room=ROOM, height=truth[2])
        assert error_m(found[0], truth) < 0.3


def test_two_talkers_before_three_small_clusters_are_right_or_unsure(shared_data, talk):
    sets = [read(folder) for folder in sorted(shared_data.glob("dechorate_*_mixed"))]
    common, random = sorted(sets[0][0].keys() & sets[1][0].keys()), np.random.default_rng(0)
    for _ in range(6):
        found = talk(sets, random.permutation(common)[:8], random, room=ROOM)
        assert found
        for source in found:
            assert source.confidence < 0.9 or min(error_m(source, s[1]) for s in sets) <= 0.2
