"""The routes that set a site up, over real sockets and beside a real fusion center."""

import json
import os
import subprocess
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support import free_field
from support.arrivals import arrivals_of, positions_of
from support.dashboards import fetch, opened
from support.network import LAYOUT, wait_for
from support.sites import served

from protocol.messages.keys import Token, read_token
from protocol.site.config import load_site, token_file
from protocol.site.edits import editing
from sonomesh.dashboard import Dashboard
from sonomesh.live.requests import Progress

POSTS = {
    "site": {"revoke": ["mic1"]},
    "line": {"name": "mic1"},
    "task": {"claps_at": [2, 1.5, 1.2]},
}
L_SHAPE = {"outline": [[0, 0], [6, 0], [6, 1], [4, 1], [4, 3], [0, 3]], "ceiling_m": 2.5}
HALL = {"outline": [[6, 0], [8, 0], [8, 3], [6, 3]], "ceiling_m": 2.4}


@pytest.fixture
def site(tmp_path):
    with served(tmp_path, LAYOUT) as site:
        yield site


def test_even_on_loopback_nothing_is_changed_or_given_without_the_token(site):
    before = site.file.read_text()
    for route, body in POSTS.items():
        for wrong in ("", "Bearer ", "Bearer " + "0" * 32):
            assert site.post(route, body, authorization=wrong)[0] == 401
        assert site.post(route, body, origin="http://other.example")[0] == 403
        assert site.post(route, body, sec_fetch_site="same-site")[0] == 403
        assert site.post(route, body, host="other.example")[0] == 403
        assert site.post(route, body, content_type="text/plain")[0] == 415
        assert fetch(site.url, f"/api/setup/{route}?token={site.token}")[0] == 405
    assert site.file.read_text() == before
    code, state = fetch(site.url, "/api/setup")
    assert (code, json.loads(state)["has_token"], json.loads(state)["task"]) == (200, False, None)
    assert site.state()["has_token"]
    assert "sonomesh1." not in state + json.dumps(site.state())


def test_a_dashboard_with_no_site_has_neither_the_routes_nor_a_token():
    with Dashboard("auto") as dashboard:
        assert "token" not in dashboard.url
        assert fetch(dashboard.url, "/api/setup")[0] == 404
        assert fetch(dashboard.url, "/api/setup/site", "{}")[0] == 404


def test_a_line_is_not_cached_and_gives_a_shell_the_device_and_the_ceiling(site):
    with editing(site.file) as draft:
        draft.set(budget=2000)
    device = 'Ann\'s "USB" $HOME; `mic`'
    body = json.dumps({"name": "mic2", "device": device})
    with opened(site.url, "/api/setup/line", body, **site.headers) as response:
        assert response.headers["cache-control"] == "no-store"
        reply = json.load(response)
    stand_in = 'sonomesh() { printf "%s\\n" "$SONOMESH_TOKEN" "$@"; }; '
    shown = subprocess.run(["sh", "-c", stand_in + reply["line"]], capture_output=True, text=True)
    secret, *words = shown.stdout.splitlines()
    assert Token.from_line(secret, "the line") == read_token(token_file(site.file.parent, "mic2"))
    assert words == ["node", "--device", device, "--ceiling", "2000"]
    assert "more speech" in reply["note"]


def test_edits_keep_the_owners_comments_through_each_form_of_room(site):
    text = site.file.read_text().replace("2.5]\n", "2.5]  # by laser\n", 1)
    text = text.replace("[[nodes]]", "# on the shelf\n[[nodes]]", 1)
    site.file.write_text(text.replace("1.2]\n", "1.2]  # the capsule\n", 1))
    rooms = L_SHAPE, {"lounge": L_SHAPE, "hall": HALL}, {"den": L_SHAPE}, [5, 3, 2.5]
    for number, room in enumerate(rooms):
        height = None if number % 2 else 1.5
        change = {"room": room, "height": height, "move": {"mic1": [0.5, 0.5, number / 2]}}
        assert site.post("site", change) == (200, "{}")
        now = load_site(site.file)
        assert (now.height, now.nodes[0].position) == (height, (0.5, 0.5, number / 2))
        assert (now.version, len(now.layout().rooms)) == [(2, 1), (3, 2), (3, 1), (2, 1)][number]
        for comment in ("# by laser", "# on the shelf", "# the capsule"):
            assert site.file.read_text().count(comment) == 1
    wait_for(lambda: site.state()["rooms"][0]["outline"][2] == [5, 3])


@pytest.mark.parametrize(
    ("route", "body", "reason"),
    [
        ("site", {"add": {"door": [1, 1, 1]}, "room": [2, 2, 2]}, "outside the room"),
        ("site", {"add": {"mic1": [1, 1, 1]}}, "already"),
        ("site", {"add": {"a/b": None}}, "cannot name"),
        ("site", {"move": {"door": [1, 1, 1]}}, "no node called 'door'"),
        ("site", {"room": [700, 600, 300]}, "not centimetres"),
        ("site", {"room": {"outline": [[0, 0], [4]], "ceiling_m": 3}}, "room"),
        ("site", {"preset": "paper"}, "not a known setting"),
        ("line", {"name": "door"}, "no node called 'door'"),
        ("line", {"name": "mic1", "device": "two\nlines"}, "device"),
        ("task", {"claps_at": [9, 9, 1]}, "outside the room"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(site, route, body, reason):
    before = site.file.read_text(), sorted(site.file.parent.glob("tokens/*"))
    code, text = site.post(route, body)
    assert (code, reason in text) == (422, True), text
    assert (site.file.read_text(), sorted(site.file.parent.glob("tokens/*"))) == before


def test_a_site_that_cannot_be_written_says_what_to_do(site, monkeypatch):
    # Not by the folder's mode, which root would ignore.
    monkeypatch.setattr(os, "access", lambda path, _: path != site.file.parent)
    advice = site.state()["unwritable"]
    assert f"cannot write {site.file.parent}" in advice
    assert site.post("site", POSTS["site"]) == site.post("task", {"survey": True}) == (422, advice)
    assert site.post("line", POSTS["line"])[0] == 200


def test_one_task_runs_at_a_time_and_stopping_it_frees_the_center(site):
    assert site.post("task", {"survey": True})[0] == 200
    wait_for(lambda: site.state()["task"]["lines"] == ["0 of 5 nodes are up."])
    assert site.live.center.synchronizer.is_surveying
    assert site.post("task", POSTS["task"]) == (422, "A survey is running: stop that first.")
    assert site.post("task", {})[0] == 200
    wait_for(lambda: site.state()["task"]["state"] == "stopped")
    wait_for(lambda: not site.live.center.synchronizer.is_surveying)


def test_a_survey_moves_the_nodes_and_keeps_the_old_file(tmp_path):
    true = free_field.MICROPHONES
    rough = (true + np.random.default_rng(0).normal(0, 0.1, true.shape)).clip(0, free_field.ROOM)
    claps, counts = positions_of(40, seed=0), count(20, 4)

    def hear_more(_):
        arrivals = arrivals_of(claps[: next(counts)], echoes=0, noise_m=0.001)
        return Progress(up=arrivals.names, shared_clock=False, arrivals=arrivals, synchronized=True)

    with served(tmp_path, replace(free_field.LAYOUT, microphones=rough)) as site:
        before, site.live.handler.handle = site.file.read_text(), hear_more
        assert site.post("task", {"survey": True})[0] == 200
        wait_for(lambda: site.state()["task"]["state"] != "running")
        task = site.state()["task"]
    assert (task["state"], "that is enough" in task["lines"][-2]) == ("done", True), task
    assert pdist(load_site(tmp_path).layout().microphones) == pytest.approx(pdist(true), abs=0.03)
    assert [path.read_text() for path in tmp_path.glob("before-survey-*.toml")] == [before]


def test_a_faulty_site_file_is_a_warning_until_it_is_corrected(site):
    good = site.file.read_text()
    site.file.write_text("hieght = 1\n" + good)
    wait_for(site.warnings)
    (warning,) = site.warnings()
    assert "`hieght` is not a known setting" in warning
    site.file.write_text(good)
    wait_for(lambda: not site.warnings())


def test_a_new_host_is_a_warning_until_a_restart_whatever_else_is_edited(site):
    site.post("site", {"host": "laptop"})
    site.post("site", {"temperature_c": 25})
    wait_for(lambda: site.state()["temperature_c"] == 25 and site.warnings())
    assert site.warnings() == ["A new host, port or fusion key counts only after a restart."]
