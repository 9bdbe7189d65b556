"""The accuracy, bandwidth and speed studies."""

from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from fusion_center.stages import Source
from protocol.errors import InputError
from sonomesh.studies import runner
from sonomesh.studies.harness.scoring import score_still
from sonomesh.studies.runner import run_study
from sonomesh.studies.scenarios import events
from sonomesh.studies.scenarios.cases import all_cases
from sonomesh.studies.scenarios.faults import FAULTS, TrialInput, rewired
from sonomesh.studies.scenes import office


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    """test_runner.py runs the real cluster, which takes seconds to start."""
    monkeypatch.setattr(runner, "run_trials", lambda trials, _: [trial() for trial in trials])


@pytest.fixture(scope="module")
def scene():
    return office(0, rt60_s=0.2)


def test_accuracy_rows_do_not_depend_on_their_company(tmp_path):
    only = ["office 0.6 s*", "fault: dead", "empty: silence"]
    report = run_study("accuracy", runs=1, only=only, out=tmp_path)
    rows = {row["scene"]: row for row in report.rows if row["method"] == "default"}
    assert rows["office 0.6 s"]["hit_rate"] == rows["office 0.6 s"]["srp_hit_rate"] == 1
    assert rows["office 0.6 s, 300 B/s"]["bytes_per_node_s"] < 350
    assert rows["fault: dead"]["named_rate"] == 1
    assert (rows["empty: silence"]["hit_rate"], rows["empty: silence"]["extra_rate"]) == (None, 0)
    assert "default, all plain" in {row["method"] for row in report.rows}
    assert {path.name for path in tmp_path.iterdir()} == {"accuracy.csv", "accuracy.png"}
    assert run_study("accuracy", runs=1, only=["fault: dead"]).rows == [rows["fault: dead"]]


def test_bandwidth_rises_with_the_budget(tmp_path):
    report = run_study("bandwidth", runs=1, only=["default", "*raw, SRP*"], out=tmp_path)
    sent = [row["bytes_per_node_s"] for row in report.rows[1:]]
    assert sent == sorted(sent)
    assert report.summary["bytes_for_90_percent: default"] < 960
    assert report.summary["bytes_for_90_percent: raw, SRP-PHAT"] == 96_000
    assert report.rows[0]["method"] == "furnished: raw, SRP-PHAT"
    assert {path.stem for path in tmp_path.glob("*.png")} == {"bandwidth", "bandwidth_furnished"}


def test_speed_times_each_way_in_a_process_of_its_own(tmp_path):
    rows = run_study("speed", only=["office 4, 1 s"], out=tmp_path).rows
    ways = ["baseline", "API", "center", "live", "command", "command --track"]
    assert [row["way"] for row in rows] == ways
    assert rows[0]["cpu_ratio"] == rows[0]["memory_ratio"] == 1
    assert all(row["cpu_s"] > 0 and row["peak_mb"] > 0 for row in rows)
    assert (tmp_path / "speed.png").exists()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("accuracy", {"only": ["hal"]}, "No row is called 'hal'.*hall"),
        ("paper", {"only": ["snr"]}, "leave out --only"),
        ("speed", {"scheduler": "tcp://127.0.0.1:1"}, "times this machine"),
        ("speed", {"presets": ["default", "paper"]}, "one preset"),
    ],
)
def test_options_that_cannot_apply_are_refused(name, options, cause):
    with pytest.raises(InputError, match=cause):
        run_study(name, **options)


def test_a_score_tells_hits_from_false_alarms(scene):
    truth = np.array([[1.0, 1, 1], [3, 3, 1]])
    positions = [(1.01, 1, 1), (5, 5, 1), (3.1, 3, 1)]
    sources = [Source(position, 0.95, np.eye(3) * 0.02**2) for position in positions]
    result = SimpleNamespace(sources=sources, faults={2: "dead", 3: "dead"})
    given = TrialInput(scene.audio, scene.layout, frozenset([2]))
    score = score_still(result, given, truth)
    assert (score.hit, score.extra, score.named, score.blamed) == (False, True, True, True)
    assert [error_m <= 0.2 for error_m in score.sure_errors_m] == [True, False, True]
    assert score.inside == [True, False, False]
    assert score_still(result, given, truth[::-1], wanted=1).hit
    result.sources = []
    assert score_still(result, given, truth).hit is False


def test_a_score_across_leaves_out_the_height(scene):
    result = SimpleNamespace(sources=[Source((1, 1, 1.2), 0.95, np.eye(3))], faults={})
    given, truth = TrialInput(scene.audio, scene.layout), np.array([[1.0, 1.1, 1.7]])
    scores = [score_still(result, given, truth, across=across) for across in (False, True)]
    assert [(score.hit, score.hits) for score in scores] == [(False, 0), (True, 1)]


def test_the_furnished_rows_come_first_and_each_scene_draws():
    cases = all_cases(None)
    assert next(iter(cases)) == "furnished: in view"
    for draw in {case.scene for name, case in cases.items() if name.startswith("furnished")}:
        simulation = draw(0, sounds=None)
        assert simulation.audio.any(axis=1).all()
        assert all(map(simulation.layout.floor_plan.contains, simulation.truth))


@pytest.mark.parametrize("fault", [*FAULTS.values(), rewired], ids=[*FAULTS, "rewired"])
def test_a_fault_changes_just_the_channels_that_it_lists(scene, fault):
    given = fault(TrialInput(scene.audio, scene.layout), np.random.default_rng(0))
    changed = (given.audio != scene.audio).any(1) | (
        given.layout.microphones != scene.microphones
    ).any(1)
    assert set(np.flatnonzero(changed)) == given.faulty != set()


def test_a_short_clip_gets_a_row_and_plays_once(tmp_path):
    soundfile.write(tmp_path / "tap_1.wav", np.random.default_rng(0).normal(0, 0.1, 960), 48_000)
    audio = all_cases(tmp_path)["clip: tap"].scene(0, sounds=tmp_path).audio
    power = np.square(audio).reshape(8, 20, -1).mean(axis=(0, 2))
    loud = np.flatnonzero(power > power.max() / 10)
    assert loud.min() > 0
    assert np.ptp(loud) < 5


@pytest.mark.parametrize(("at_end", "tenth"), [(False, 0), (True, 9)])
def test_bursts_lie_at_the_edges(at_end, tenth):
    audio = events.burst(0, at_end=at_end).audio
    assert np.square(audio).reshape(8, 10, -1).sum(axis=(0, 2)).argmax() == tenth
