"""The event store: what it keeps, what it deletes, and what it survives."""

import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.dashboards import event_update
from support.network import wait_for

from sonomesh.history import clock
from sonomesh.history import store as store_module
from sonomesh.history.file import FILE_NAME, EventFile
from sonomesh.history.store import DAY_S, EventStore
from sonomesh.history.table import EventTable, Period

ALWAYS = Period(-1e11, 1e11)


@pytest.fixture(autouse=True)
def prompt(monkeypatch):
    monkeypatch.setattr(store_module, "INTERVAL_S", 0.02)


def kept(folder):
    with EventFile(folder).reading() as table:
        return [row.time_s for row in table.newest(ALWAYS, 10**6)]


def keep(folder, times_s, days=7, **options):
    with EventStore(folder, lambda: days, **options) as store:
        for time_s in times_s:
            store.add(event_update(time_s))
    return store


def now_s():
    return round(time.time())


def test_events_outlast_a_restart_until_they_expire_and_then_leave_no_trace(tmp_path):
    times_s = [now_s() - 3600, now_s() - 3 * DAY_S]
    keep(tmp_path, times_s)
    keep(tmp_path, [])
    assert kept(tmp_path) == times_s
    dates = [event_update(time_s).record["time"].encode() for time_s in times_s]
    keep(tmp_path, [], days=2)
    [file] = tmp_path.iterdir()
    assert [date in file.read_bytes() for date in dates] == [True, False]


def test_the_file_is_bounded_and_loses_its_oldest(tmp_path):
    times_s = list(range(now_s() - 3000, now_s()))
    keep(tmp_path, times_s, most_bytes=500_000)
    assert (tmp_path / FILE_NAME).stat().st_size <= 500_000
    left = kept(tmp_path)
    assert len(left) > 500
    assert left == times_s[::-1][: len(left)]


def test_the_file_and_its_journal_are_for_their_owner_alone(tmp_path):
    keep(tmp_path, [now_s()])
    for mode in (None, 0o644):  # as it is made, and as a backup may give it back
        if mode:
            (tmp_path / FILE_NAME).chmod(mode)
            keep(tmp_path, [])
        with closing(sqlite3.connect(tmp_path / FILE_NAME)) as writer:
            writer.execute("DELETE FROM events")
            assert [stat.S_IMODE(p.stat().st_mode) for p in tmp_path.iterdir()] == [0o600] * 2


def test_with_no_days_nothing_is_written_and_what_was_kept_is_deleted(tmp_path):
    days = [0]
    with EventStore(tmp_path, lambda: days[0]) as store:
        store.add(event_update(now_s() - 1))
        days[0] = 7
        store.add(event_update(later_s := now_s()))
        wait_for(lambda: kept(tmp_path) == [later_s])
        (tmp_path / "events.damaged").touch()
        days[0] = 0
        wait_for(lambda: not any(tmp_path.iterdir()))
        store.add(event_update(now_s()))
        assert kept(tmp_path) == []
    assert not any(tmp_path.iterdir())


def test_a_kill_loses_nothing_that_was_read(tmp_path):
    script = """
import sys, time, pathlib
from support.dashboards import event_update
from sonomesh.history.store import EventStore
with EventStore(pathlib.Path(sys.argv[1]), lambda: 7) as store:
    while True:
        store.add(event_update(time.time()))
        time.sleep(0.002)
"""
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1]) as writer:
        try:
            wait_for(lambda: len(kept(tmp_path)) > 20)
            seen = kept(tmp_path)
        finally:
            writer.kill()
    assert keep(tmp_path, []).describe()["problem"] is None
    assert set(seen) <= set(kept(tmp_path))


@pytest.mark.parametrize("first_bad_byte", [0, 4096])
def test_a_damaged_file_is_set_aside_and_the_history_goes_on(tmp_path, caplog, first_bad_byte):
    keep(tmp_path, range(now_s() - 99, now_s()))
    path = tmp_path / FILE_NAME
    data = path.read_bytes()[:first_bad_byte].ljust(path.stat().st_size, b"\xff")
    path.write_bytes(data)
    keep(tmp_path, [time_s := now_s()])
    assert kept(tmp_path) == [time_s]
    assert (tmp_path / "events.damaged").read_bytes() == data
    assert "is damaged" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"), [("user_version = 2", "upgrade"), ("application_id = 0", "another")]
)
def test_a_newer_or_foreign_file_is_left_as_it_is(tmp_path, caplog, change, cause):
    keep(tmp_path, [now_s() - 2 * DAY_S])
    with closing(sqlite3.connect(path := tmp_path / FILE_NAME)) as other:
        other.execute(f"PRAGMA {change}")
    data = path.read_bytes()
    assert cause in keep(tmp_path, [now_s()], days=1).describe()["problem"]
    assert (path.read_bytes(), len(caplog.records)) == (data, 1)
    keep(tmp_path, [], days=0)
    assert path.exists() == (cause == "another")


@pytest.mark.parametrize(
    ("limit", "cause"), [("max_page_count = 1", "full"), ("query_only = ON", "readonly")]
)
def test_events_wait_while_the_file_cannot_be_written(tmp_path, monkeypatch, limit, cause):
    keep(tmp_path, [first_s := now_s() - 100])
    opening = EventTable.__init__

    def limited(table, *arguments):
        opening(table, *arguments)
        table._sql.execute(f"PRAGMA {limit}")

    with monkeypatch.context() as fault:
        fault.setattr(EventTable, "__init__", limited)
        with EventStore(tmp_path, lambda: 7) as store:
            for time_s in range(first_s + 1, first_s + 51):
                store.add(event_update(time_s))
            wait_for(lambda: cause in (store.describe()["problem"] or ""))
            assert first_s in kept(tmp_path)
            fault.undo()
            wait_for(lambda: not store.describe()["problem"])
    assert kept(tmp_path) == list(range(first_s + 50, first_s - 1, -1))


def test_a_locked_file_holds_nobody_up(tmp_path):
    keep(tmp_path, [])
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with EventStore(tmp_path, lambda: 7) as store:
            store.add(event_update(time_s := now_s()))
            other.rollback()  # only reached if `add` did not wait for it
    assert kept(tmp_path) == [time_s]


def test_a_clock_that_is_wrong_for_a_while_deletes_nothing(tmp_path, monkeypatch):
    start_s = now_s()
    with EventStore(tmp_path, lambda: 7) as store:
        store.add(event_update(start_s))
        wait_for(lambda: kept(tmp_path))
        for count, wall_s in enumerate((start_s + 400 * DAY_S, start_s + 1), 2):
            monkeypatch.setattr(time, "time", lambda wall_s=wall_s: wall_s)
            store.add(event_update(wall_s))
            wait_for(lambda count=count: len(kept(tmp_path)) == count)
    monkeypatch.setattr(time, "time", lambda: 0)  # a board with no clock, before it is set
    keep(tmp_path, [])
    assert len(kept(tmp_path)) == 3


@pytest.mark.parametrize("days", [8, 3000])
def test_a_clock_that_is_ahead_at_the_start_hides_events_and_deletes_them_if_it_holds(
    tmp_path, monkeypatch, days
):
    def shown():
        with store.reading() as table:
            return len(table.newest(ALWAYS, 10)), sum(table.counts(ALWAYS, 3)), table.extent()

    keep(tmp_path, [start_s := now_s()])
    with monkeypatch.context() as wrong:
        wrong.setattr(time, "time", lambda: start_s + days * DAY_S)
        store = keep(tmp_path, [])
        assert shown() == (0, 0, {"first_s": None, "last_s": None, "last_id": None})
    assert shown()[:2] == (1, 1)

    monkeypatch.setattr(time, "time", lambda: start_s + days * DAY_S)
    monkeypatch.setattr(clock, "PROBATION_S", 0.1)
    with EventStore(tmp_path, lambda: 7):
        wait_for(lambda: not kept(tmp_path))


def test_an_event_that_is_dated_far_ahead_expires_by_the_running_time(tmp_path):
    with EventFile(tmp_path).writing() as table:
        table.add([event_update(now_s() + 400 * DAY_S).record], uptime_s=5)
        table.add([event_update(time_s := now_s()).record], uptime_s=8 * DAY_S)
    keep(tmp_path, [])
    assert kept(tmp_path) == [time_s]
