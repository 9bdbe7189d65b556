"""What a first-time user meets: the image's files, and their own files beside ours."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
USES = {"simulator": "simulate", "binaural_robot": "Robot"}


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_every_package_gets_into_the_wheel_and_the_image():
    assert set(PACKAGES) == {file.parent.name for file in ROOT.glob("[!.]*/__init__.py")}
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    let_in = {rule[1:] for rule in rules[rules.index("*") :] if rule.startswith("!")}
    assert let_in >= {*PACKAGES, "pyproject.toml", "constraints.txt", PROJECT["project"]["readme"]}


@pytest.mark.parametrize("package", sorted(set(PACKAGES) - {"sonomesh"}))
def test_a_file_that_hides_a_package_is_named_and_not_run(tmp_path, package):
    own = tmp_path / f"{package}.py"
    own.write_text("print('run')")
    (tmp_path / "script.py").write_text(f"import sonomesh\nsonomesh.{USES.get(package, 'locate')}")
    script, command = python(tmp_path, "script.py"), python(tmp_path, "-m", "sonomesh", "--help")
    (sentence,) = command.stderr.splitlines()
    assert sentence.startswith(f"{own} hides")
    assert script.stderr.splitlines()[-1] == f"ImportError: {sentence}"
    assert [(run.returncode, run.stdout) for run in (script, command)] == [(1, "")] * 2


def test_an_own_simulator_or_a_folder_of_data_does_not_stop_locating(tmp_path):
    (tmp_path / "node").mkdir()
    (tmp_path / "simulator.py").write_text("import sonomesh\nsonomesh.locate")
    run = python(tmp_path, "simulator.py")
    assert run.returncode == 0, run.stderr
