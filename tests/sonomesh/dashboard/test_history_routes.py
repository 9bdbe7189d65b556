"""`/api/events`, and the figures of the History tab."""

import csv
import json
import time
from datetime import UTC, datetime

import pytest
from support.dashboards import event_update, fetch
from support.network import LAYOUT, wait_for
from support.processes import running

from protocol.site.saving import create_site
from sonomesh.dashboard import Dashboard
from sonomesh.dashboard.address import TOKEN_VARIABLE
from sonomesh.history.file import FILE_NAME, EventFile
from sonomesh.history.store import EventStore
from sonomesh.launcher import free_ports

START_S = round(time.time()) - 3600
# Three at each instant, so that a batch of the store's ends among equals.
EVENTS = [
    event_update(START_S + 1.001 * (n // 3), (-1, 2, n) if n % 3 else (6, 1, n), doubt="=1").record
    for n in range(1200)
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with EventFile(folder).writing() as table:
        table.add(EVENTS)
    with Dashboard("auto", history=EventStore(folder, lambda: 7)) as dashboard:
        yield dashboard.url


def answer(url, path):
    status, text = fetch(url, path)
    assert status == 200, text
    return json.loads(text)


def test_the_events_come_newest_first_and_whole(url):
    assert answer(url, "/api/events") == {"events": EVENTS[::-1][:1000]}
    assert answer(url, f"/api/events?limit={10**400}")["events"] == EVENTS[::-1]
    assert answer(url, "/api/events?limit=0") == {"events": []}


def test_a_period_includes_its_start_and_not_its_end(url):
    since, until = EVENTS[3]["time"], EVENTS[9]["time"]
    spaced = datetime.fromtimestamp(START_S + 1, UTC).isoformat()  # its + arrives as a space
    for start in (since, since.rstrip("Z"), spaced, START_S + 1.001):
        assert answer(url, f"/api/events?since={start}&until={until}")["events"] == EVENTS[8:2:-1]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("since=yesterday", "`since`: give a time like"),
        ("until=nan", "`until`: give a time like"),
        ("since=1790000000000", "in seconds"),
        ("since=5&until=4", "later than until"),
        ("limit=-1", "`limit`"),
        ("limit=2.5", "`limit`"),
        ("sinse=5", "no parameter 'sinse'"),
    ],
)
def test_a_bad_parameter_is_named(url, query, cause):
    status, text = fetch(url, f"/api/events?{query}")
    assert (status, cause in text) == (422, True), text


def test_the_csv_file_has_all_events_and_no_formula(url):
    rows = list(csv.DictReader(fetch(url, "/api/events.csv")[1].splitlines()))
    assert [int(row["z"]) for row in rows] == list(range(1199, -1, -1))
    assert (rows[0]["time"], rows[0]["x"], rows[0]["doubt"]) == (EVENTS[-1]["time"], "-1", "'=1")


def test_the_timeline_and_the_places_count_each_event_once(url):
    period = f"since={START_S}&until={START_S + 800}"
    assert answer(url, f"/api/history/timeline?{period}&bins=4") == [600, 600, 0, 0]
    assert answer(url, f"/api/history/places?{period}") == [
        {"x": -1, "y": 2, "events": 800, "duration_s": 400},
        {"x": 6, "y": 1, "events": 400, "duration_s": 200},
    ]


def test_the_history_is_as_private_as_the_positions(tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, token := "t" * 16)
    with Dashboard("auto", history=EventStore(tmp_path, lambda: 7)) as dashboard:
        for name in ("events", "events.csv", "history", "history/timeline", "history/places"):
            path = f"/api/{name}?token={token}"
            assert fetch(dashboard.url, path)[0] == 200
            assert fetch(dashboard.url, f"/api/{name}")[0] == 401
            assert fetch(dashboard.url, path, origin="http://other.example")[0] == 403


def test_fusion_serves_an_earlier_run_and_follows_keep_days(tmp_path):
    site = tmp_path / "site"
    with free_ports() as ports:
        create_site(site, LAYOUT, port=ports[0])
        with EventFile(site).writing() as table:
            table.add(EVENTS[:2])
        with running(tmp_path, "fusion", "--site", site, "--json") as run:
            run.until(lambda: run.records("status"))
            url = run.records("status")[0]["dashboard"]
            assert answer(url, "/api/events")["events"] == EVENTS[1::-1]
            settings = site / "site.toml"
            settings.write_text("keep_days = 0\n" + settings.read_text())
            wait_for(lambda: answer(url, "/api/history")["keep_days"] == 0)
            run.process.terminate()
            assert run.wait() == 0
    assert not (site / FILE_NAME).exists()
    assert create_site(site, LAYOUT, replace=True).keep_days == 0
