"""Programs that follow the first release's examples and manual still run."""

import csv
import re
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")


def printed_by(program, folder, *arguments):
    command = [sys.executable, PROGRAMS / program, *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_the_manuals_code_locates_tracks_and_draws(tmp_path):
    printed_by("manual.py", tmp_path)
    assert (tmp_path / "map.png").exists()


def test_an_own_matrix_and_solver_find_the_source(tmp_path):
    printed_by("own_method.py", tmp_path, "--runs", "1", "--out", ".")
    rows = csv.DictReader((tmp_path / "paper.csv").read_text().splitlines())
    hit_rates = [float(row["hit_rate"]) for row in rows if row["preset"].startswith("signs")]
    assert sum(hit_rates) > len(hit_rates) / 2


def test_an_own_robot_finds_the_source(tmp_path):
    assert float(re.search(r"([\d.]+) m off", printed_by("own_robot.py", tmp_path))[1]) < 0.5
