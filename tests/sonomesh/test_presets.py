from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sonomesh
from fusion_center.paper import PaperFrequencySbl
from protocol.errors import InputError
from sonomesh.presets import PRESETS, resolve_preset


def written(folder, text, head="version = 1\n"):
    path = folder / "mine.toml"
    path.write_text(head + text)
    return path


def test_a_file_changes_only_what_it_names(tmp_path):
    text = 'base = "paper"\n[encoding]\nrows = 64\n[spatial_solver]\ngrid_m = 0.1'
    paper = PRESETS["paper"]
    assert resolve_preset(str(written(tmp_path, text))) == replace(
        paper,
        name="mine",
        encoding=paper.encoding.changed(rows=64),
        spatial_solver=replace(paper.spatial_solver, grid_m=0.1),
    )


def test_a_matrix_may_leave_a_bin_out(tmp_path):
    path = written(tmp_path, f"[encoding]\nmatrix = {np.eye(14, 16).tolist()}")
    scene = sonomesh.simulate({"duration_s": 1, "sources": [{"at": [2, 2, 1], "sound": "voice"}]})
    found = sonomesh.locate(scene.audio, 48_000, scene.microphones, preset=path).sources[0]
    assert found.position == pytest.approx((2, 2, 1), abs=0.2)


def test_the_example_file():
    preset = resolve_preset(Path(__file__).parents[2] / "examples" / "as_printed.toml")
    assert preset.frequency_solver == PaperFrequencySbl(output="projection")


def test_a_budget_replaces_the_presets_own(tmp_path):
    path = written(tmp_path, "[encoding]\nbudget = 400\n[frequency_solver]\nrounds = 0")
    assert resolve_preset(path).encoding.budget == 400
    assert resolve_preset(path, 700).encoding.budget == 700
    assert resolve_preset(path).frequency_solver.rounds == 0


def test_the_paper_has_no_budget():
    assert resolve_preset("paper", 960) == resolve_preset("paper") == PRESETS["paper"]
    with pytest.raises(InputError, match="leave the budget out"):
        resolve_preset("paper", 300)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('base = "best"', "base"),
        ("[encoding]\nrow = 3", "no setting 'row'"),
        ("[encoding]\nrows = 99", "at most"),
        ('[encoding]\ntiling = "frames"', "change the base"),
        ('[frequency_solver]\nrounds = "many"', "rounds"),
        ('base = "paper"\n[spatial_solver]\ngrid_m = 0', "grid_m"),
        ('base = "paper"\n[spatial_solver]\ngrid_m = nan', "grid_m"),
        ("[encoding]\nmatrix = 5", "shape"),
        (f"[encoding]\nmatrix = {[[0] * 16]}", "all zeros"),
        (f"[encoding]\nmatrix = {[[1e300] * 16]}", "scale it"),
        (f"[encoding]\nmatrix = {[[1e-300] * 16]}", "scale it"),
        ("[solver]\nrounds = 1", "solver"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"mine.toml.*{cause}"):
        resolve_preset(written(tmp_path, text))


@pytest.mark.parametrize(("text", "cause"), [("", "no version"), ("version = 2", "upgrade")])
def test_the_version_is_checked(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        resolve_preset(written(tmp_path, text, head=""))


@pytest.mark.parametrize(
    ("preset", "budget", "cause"),
    [("papr", None, "default, paper"), ("none.toml", None, "none.toml"), ("default", 5, "100")],
)
def test_other_faults(preset, budget, cause):
    with pytest.raises(InputError, match=cause):
        resolve_preset(preset, budget)
