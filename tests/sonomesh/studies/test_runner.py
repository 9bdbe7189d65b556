import csv
import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from rich.console import Console

from protocol.errors import InputError
from sonomesh import cluster
from sonomesh.studies.harness.report import Report, save_report
from sonomesh.studies.runner import run_study

EXAMPLES = Path(__file__).parents[3] / "examples"


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


@contextmanager
def dask(*arguments):
    loopback = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    process = subprocess.Popen([sys.executable, "-m", "dask", *arguments, *loopback])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def test_a_real_cluster_gives_the_same_numbers_as_this_machine(tmp_path):
    command = ["-m", "sonomesh", "study", "paper", "--runs", "1", "--seed", "3", "--json"]
    local = python(*command, "--preset", "paper", "--out", tmp_path)
    summary = json.loads(local.stdout)
    assert summary["type"] == "summary"
    assert "14 of 14 trials" in local.stderr
    assert {row["preset"] for row in summary["rows"]} == {"paper", "uncompressed"}
    assert len({row["rmse_m"] for row in summary["rows"]}) > 1  # so that other draws would show
    assert len(read_rows(tmp_path / "paper.csv")) == len(summary["rows"])
    assert {path.stem for path in tmp_path.glob("*.png")} == {"figure2", "figure3", "figure4"}

    address = free_address()
    with (
        dask("scheduler", "--host", address),
        dask("worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", "2"),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(cluster, "CONNECT_S", 120)
        remote = run_study("paper", runs=1, seed=3, presets=["paper"], scheduler=address)
    assert remote.rows == summary["rows"]


def test_the_example_compares_an_own_matrix_and_solver(tmp_path):
    python(EXAMPLES / "own_method.py", "--runs", "1", "--out", tmp_path)
    own = [row for row in read_rows(tmp_path / "paper.csv") if row["preset"].startswith("signs")]
    assert {row["values_saved"] for row in own} == {"0.96"}
    assert sum(float(row["hit_rate"]) for row in own) > len(own) / 2


def test_an_unreachable_scheduler_is_one_sentence(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_S", 0.3)
    with pytest.raises(InputError, match="No Dask scheduler answers at tcp://127"):
        run_study("paper", runs=1, scheduler=free_address())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "papers"}, "choose from .*paper"),
        ({"runs": 0}, "give 1 to"),
        ({"seed": -1}, "0 or more"),
        ({"sounds": "no such folder"}, "not a folder"),
        ({"presets": ["paper", "paper"]}, "its own name"),
        ({"out": Path(__file__, "results")}, "Cannot write"),
    ],
)
def test_faults_are_refused_before_any_trial(options, cause):
    with pytest.raises(InputError, match=cause):
        run_study(**{"name": "paper"} | options)


def test_names_stay_text(tmp_path):
    report = Report([{"preset": "=1+[/b]", "snr_db": -10}])
    save_report(report, tmp_path, "study")
    assert read_rows(tmp_path / "study.csv") == [{"preset": "'=1+[/b]", "snr_db": "-10"}]
    console = Console(record=True)
    console.print(report.table())
    assert "=1+[/b]" in console.export_text()
