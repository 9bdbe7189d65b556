"""The privacy study's eavesdropper and scoring, without its speech recogniser."""

import sys

import numpy as np
import pytest
import soundfile
from scipy import signal

from protocol.errors import InputError
from simulator.offline import simulate
from sonomesh.presets import PRESETS, resolve_preset
from sonomesh.studies import privacy
from sonomesh.studies.baselines.eavesdropper import delay_and_sum
from sonomesh.studies.harness.transcription import load_model
from sonomesh.studies.privacy import Overheard, overhear, scores
from sonomesh.studies.runner import Plan, run_study

TALKER = [2.0, 3.0, 1.5]


@pytest.fixture(scope="module")
def scene():
    return simulate({"duration_s": 1.5, "rt60_s": 0.2, "sources": [{"at": TALKER}]})


def likeness(scene, preset, position=TALKER):
    """The correlation with the raw audio's beam at the talker, between 300 and 1,500 Hz."""
    band = signal.butter(4, (300, 1500), "bandpass", fs=scene.sample_rate, output="sos")
    sounds = overhear(scene, preset, position)[0], delay_and_sum(scene.audio, scene.layout, TALKER)
    return np.corrcoef(signal.sosfilt(band, sounds))[0, 1]


def test_more_bytes_rebuild_more_of_the_sound_at_the_position(scene):
    few, many = (resolve_preset("default", budget) for budget in (300, 8000))
    rebuilt = likeness(scene, many)
    assert rebuilt > 0.3
    assert rebuilt > likeness(scene, few) + 0.1
    assert abs(likeness(scene, many, [5.0, 1.0, 1.0])) < 0.2


def test_whole_frames_keep_the_waveform_even_at_the_default_budget(scene):
    assert likeness(scene, privacy._methods(())["low-pass frames 960"]) > 0.8
    assert likeness(scene, PRESETS["paper"]) > 0.4


def test_words_are_counted_once_and_chance_comes_from_other_sentences():
    runs = [
        Overheard("The cat sat down.", "the, the, THE cat", 900),
        Overheard("It's the red door, Ann!", "it's red", 700),
    ]
    assert scores(runs) == {
        "runs": 2,
        "words": 9,
        "word_rate": 4 / 9,
        "chance_rate": 1 / 9,
        "best_sentence_rate": 0.5,
        "bytes_per_node_s": 800,
    }
    assert scores(runs[:1])["chance_rate"] is None


def test_a_trial_transcribes_the_clip_and_each_row(tmp_path, scene, monkeypatch):
    heard = []
    monkeypatch.setattr(privacy, "transcribe", lambda sound: heard.append(sound) or "a word")
    monkeypatch.setattr("sonomesh.studies.runner.run_trials", lambda calls, _: [c() for c in calls])
    for name in ("speech_1.wav", "speech_2.wav"):
        soundfile.write(tmp_path / name, scene.audio[0, -24_000:], scene.sample_rate)
    report = privacy.run(Plan(runs=1, sounds=tmp_path, only=("default 960", "raw*")))
    assert [row["method"] for row in report.rows] == ["default 960", "raw audio"]
    assert [len(sound) for sound in heard] == [24_000] * 3
    assert 100 < report.rows[0]["bytes_per_node_s"] <= 960


def test_without_clips_or_the_extra_it_says_what_it_needs(monkeypatch):
    with pytest.raises(InputError, match="give --sounds"):
        run_study("privacy")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install '\.\[privacy\]'"):
        load_model()
