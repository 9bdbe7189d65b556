import ast
import math
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sonomesh

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
PACKAGES = {path.parent.name for path in ROOT.glob("*/__init__.py")}


def test_everything_public_has_a_docstring():
    found = [pair for name in sonomesh.__all__ for pair in GENERATOR["definitions"](name)]
    assert [name for name, definition in found if not ast.get_docstring(definition)] == []


def test_the_reference_is_current():
    page = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert page == GENERATOR["reference"](), "run `make reference`"
    assert [name for name in sonomesh.__all__ if f"\n### {name}\n" not in page] == []


def test_importing_the_package_loads_nothing_else():
    script = "import sys, sonomesh; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {*PACKAGES, "numpy"} & set(loaded) == {"sonomesh"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_needs_only_the_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {module for module in modules if module.split(".")[0] in PACKAGES} <= {"sonomesh"}


def test_the_example_solver_works_on_the_default_preset():
    solver = runpy.run_path(str(ROOT / "examples" / "own_method.py"))["steered_power"]
    own = replace(sonomesh.resolve_preset("default"), spatial_solver=solver)
    scene = sonomesh.simulate({"duration_s": 2, "sources": [{"at": [4.63, 2.27, 1.44]}]})

    def sources(audio):
        rate, microphones = scene.sample_rate, scene.microphones
        return sonomesh.locate(audio, rate, microphones, room=scene.room, preset=own).sources

    assert math.dist(sources(scene.audio)[0].position, scene.truth[0]) < 0.2
    assert not sources(np.zeros_like(scene.audio))


@pytest.mark.parametrize("make", [sonomesh.Encoding, sonomesh.Encoding().changed])
@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.ones((14, 15)), "14 rows and 15 columns"),
        (np.ones((17, 16)), "17 rows and 16 columns"),
        (np.ones(16), r"shape \(16,\)"),
        (np.ones((2, 14, 16)), r"shape \(2, 14, 16\)"),
        (np.ones((0, 16)), r"shape \(0, 16\)"),
        (3.0, r"shape \(\)"),
        (np.full((14, 16), np.nan), "NaN"),
        (np.zeros((14, 16)), "zeros"),
        (np.ones((14, 16), complex), "real numbers"),
        ([["a"] * 16] * 14, "real numbers"),
        ([[1.0] * 16, [1.0]], "equal length"),
    ],
)
def test_a_wrong_matrix_is_one_sentence(make, matrix, cause):
    with pytest.raises(sonomesh.InputError, match=cause) as raised:
        make(matrix=matrix)
    assert "\n" not in str(raised.value)
