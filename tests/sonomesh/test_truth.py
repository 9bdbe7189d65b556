"""The table of true positions, and scores against it."""

from pathlib import Path

import numpy as np
import pytest

from sonomesh import InputError, Layout, Source
from sonomesh.files.truth_table import read_truth
from sonomesh.offline.scoring import TruthScorer

LAYOUT = Layout((), np.empty((0, 3)), (7, 6, 3))


@pytest.fixture
def truth(tmp_path):
    def read(text, audio="take.wav", track=False):
        (path := tmp_path / "truth.csv").write_text(text, encoding="utf-8")
        return read_truth(path, [Path(audio)], LAYOUT, track=track)

    return read


def at(x, confidence=0.99):
    return Source((x, 1, 1), confidence, np.eye(3))


def counts(scorer, duration_s=10):
    summary = scorer.summary(duration_s)
    return [summary[key] for key in ("hits", "wrong", "extra", "misses", "sure_but_wrong")]


def test_each_outcome_is_counted(truth):
    scorer = TruthScorer(truth("x,y,z\n1,1,1\n4,1,1"))
    matches = scorer.score_still([at(1.1), at(4.5), at(6.5, confidence=0.3)], 10)
    assert matches == [("line 2", 0.1, True), ("line 3", 0.5, False), (None, None, False)]
    assert counts(scorer) == [1, 1, 1, 1, 1]


def test_silence_misses_every_source(truth):
    scorer = TruthScorer(truth("x,y,z\n1,1,1\n4,1,1"))
    assert scorer.score_still([], 10) == []
    assert counts(scorer) == [0, 0, 0, 2, 0]


def test_no_hit_is_given_up_for_a_smaller_sum_of_errors(truth):
    scorer = TruthScorer(truth("x,y,z\n1,1,1\n3,1,1"))
    assert [match.hit for match in scorer.score_still([at(1.1), at(0)], 10)] == [True, False]


def test_sounds_in_turn_count_each_position_once(truth):
    scorer = TruthScorer(truth("time,x,y,z\n1,1,1,1\n2,4,1,1\n3,1,1,1\n99,6,1,1"))
    scorer.score_still([at(4), at(1)], 10)
    assert counts(scorer) == [2, 0, 0, 0, 0]
    assert scorer.summary(10)["after_the_end"] == 1


def test_a_path_is_interpolated_and_ends(truth):
    scorer = TruthScorer(truth("Time (ms),x,y,z\n4000,5,1,1\n0,1,1,1", track=True))
    assert scorer.score([at(2.5)], 1.5)[0].error_m == 0
    scorer.score([], 2)
    assert scorer.score([at(5)], 6)[0].truth is None
    assert counts(scorer) == [1, 0, 1, 0, 1]
    assert scorer.summary(10)["truth"][0]["estimates"] == 2


def test_a_source_counts_only_from_its_start_to_its_end(truth):
    text = "talker;start time;end time;x;y;z\nA;0:01;0:02,5;1;1;1\nB;4 s;5;4;1;1"
    scorer = TruthScorer(truth(text, track=True))
    assert scorer.score([at(1)], 2.4)[0] == ("A", 0, True)
    assert scorer.score([at(1)], 4.5)[0] == ("B", 3, False)
    assert counts(scorer) == [1, 1, 0, 1, 1]


def test_a_typeset_minus_is_a_minus(truth):
    text = "file,x,y,z\ntake.wav,\N{MINUS SIGN}2.5,0.7,1.3\nother.wav,1.5,1,1\n"
    assert truth(text)[0].positions[0, 0] == -2.5


def test_a_file_column_chooses_the_rows(truth, caplog):
    text = "file name,x,y,z\ntakes\\A.wav,1,1,1\nb.wav,4,1,1"
    assert [source.positions[0, 0] for source in truth(text, "a.flac")] == [1]
    assert not caplog.text
    with pytest.raises(InputError, match=r"no row for c\.wav"):
        truth(text, "c.wav")
    assert len(truth("file,x,y,z\nrir.wav,1,1,1")) == 1
    assert "is for rir.wav" in caplog.text


@pytest.mark.parametrize(
    ("text", "track", "cause"),
    [
        ("x,y,z\n199,449,142", False, "line 2 .* centimetres"),
        ("x,y,z\n1,1,1\n#REF!,2,1", False, "line 3: x is '#REF!'"),
        ("x,y\n1,1", False, "no header with x, y and z"),
        ("time,x,y,z\nnoon,1,1,1", True, "line 2: time is 'noon'"),
        ("time,x,y,z\n1,1,1,1\n1,2,1,1", True, "line 3 .* second position"),
        ("start,end,x,y,z\n2,1,1,1,1", True, "ends before"),
        ("end,x,y,z\n2,1,1,1", True, "no start"),
        ("id,time,x,y,z\nA,0,1,1,1\nA,1,2,1,1", False, "add --track"),
    ],
)
def test_a_fault_is_named(truth, text, track, cause):
    with pytest.raises(InputError, match=cause):
        truth(text, track=track)
