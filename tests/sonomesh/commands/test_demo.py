"""The demo, as the processes that a user would see."""

import os
import signal
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest
from support.network import wait_for
from support.processes import running

from sonomesh.launcher import Launcher, free_ports

SMALL = "--nodes", 4, "--shared-clock"


def demo(folder, *arguments):
    """A demo that keeps its temporary files in `folder`."""
    return running(folder, "demo", "--json", *arguments, env=os.environ | {"TMPDIR": str(folder)})


def roles(run, command):
    children = psutil.Process(run.process.pid).children()
    return [child for child in filter(is_alive, children) if command in child.cmdline()]


def family(run):
    """All the demo's processes, once the fusion center reports."""
    run.until(run.records)
    return psutil.Process(run.process.pid).children(recursive=True)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def is_tidy(run, processes):
    return not any(map(is_alive, processes)) and not list(run.folder.glob("sonomesh-*"))


def positions(run, nodes):
    return [r for r in run.records("estimate") if r["sources"] and r["nodes"] == nodes]


def test_it_finds_the_talker_outlives_a_node_and_ends_on_ctrl_c(tmp_path):
    began = datetime.now(UTC)
    with demo(tmp_path, "--delay", 1, "--jitter", 2, "--loss", 2) as run:
        run.until(lambda: len(positions(run, nodes=8)) >= 6)
        processes = family(run)
        assert [len(roles(run, role)) for role in ("simulator", "node", "fusion")] == [1, 8, 1]
        [relay] = roles(run, "relay")
        assert len(relay.net_connections()) == 2 + 8 * 4  # it listens, and has both ends of each

        roles(run, "node")[0].kill()
        run.until(lambda: [n["state"] for n in run.records("status")[-1]["nodes"]].count("dead"))
        before = len(positions(run, nodes=7))
        run.until(lambda: len(positions(run, nodes=7)) > before)

        run.process.send_signal(signal.SIGINT)
        assert run.wait() == 0
        assert is_tidy(run, processes)

    summary = run.records()[-1]
    assert summary["type"] == "summary"
    assert summary["median_error_m"] <= 0.1
    assert summary["first_position_s"] > 0
    assert f"Dashboard: {summary['dashboard']}\n" in run.errors
    assert 100 < summary["bytes_per_node_s"] < 2000
    assert summary["total_bytes"] == sum(node["total_bytes"] for node in summary["nodes"])
    assert began < datetime.fromisoformat(positions(run, 8)[0]["time"]) < datetime.now(UTC)


def test_two_run_at_once_and_end_by_duration_or_sigterm(tmp_path):
    with demo(tmp_path / "a", *SMALL) as first:
        processes = family(first)
        with demo(tmp_path / "b", *SMALL, "--duration", 1) as second:
            assert second.wait() == 0, second.errors
        first.process.terminate()
        assert first.wait() == 0
        assert is_tidy(first, processes)
    assert [run.records()[-1]["type"] for run in (first, second)] == ["summary", "summary"]


def test_ctrl_c_while_it_starts_still_gives_a_summary(tmp_path):
    with demo(tmp_path, *SMALL) as run:
        run.until(lambda: list(tmp_path.glob("sonomesh-*")))
        run.process.send_signal(signal.SIGINT)
        assert run.wait() == 0
    assert run.records()[-1]["type"] == "summary"


def test_a_killed_launcher_leaves_no_process_and_no_key(tmp_path):
    with demo(tmp_path, *SMALL) as run:
        processes = family(run)
        run.process.kill()
        wait_for(lambda: is_tidy(run, processes))


@pytest.mark.parametrize("role", ["simulator", "fusion"])
def test_it_ends_with_a_role_that_it_cannot_do_without(tmp_path, role):
    with demo(tmp_path, *SMALL) as run:
        processes = family(run)
        roles(run, role)[0].kill()
        assert run.wait() == 1
        assert is_tidy(run, processes)
    assert run.errors.endswith(f"A {role} process was ended by signal 9.\n")


def test_a_failed_role_gives_its_own_reason():
    with Launcher() as launcher:
        role = launcher.start("simulator", scene="cathedral")
        role.process.wait()
        assert "There is no scene 'cathedral'" in role.failure()


def test_ports_are_not_given_twice(monkeypatch):
    monkeypatch.setattr("random.sample", lambda blocks, _: blocks)
    with free_ports() as first, free_ports() as second:
        assert not set(first) & set(second)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--nodes=2", "from 4 to 64"),
        ("--scene=absent.toml", "absent.toml"),
        ("--sound=absent.wav", "absent.wav"),
        ("--budget=3", "3 B/s"),
        ("--http=8000", "HOST:PORT"),
        ("--loss=nan", "0 to 50 percent"),
    ],
)
def test_bad_input_is_one_sentence_before_anything_starts(tmp_path, option, cause):
    with demo(tmp_path, option) as run:
        assert run.wait() == 1
    [sentence] = run.errors.splitlines()
    assert cause in sentence
    assert "process" not in sentence
    assert not run.output
