"""The History tab and the player, in Chromium."""

import csv
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browsers import centre, pixel_at, until
from support.dashboards import LAYOUT, MARKUP, estimate_update, event_update, status_update

from sonomesh.dashboard import Dashboard
from sonomesh.dashboard.address import TOKEN_VARIABLE
from sonomesh.dashboard.results import Results
from sonomesh.history.store import EventStore

SOFA, DOOR = (2.0, 3.0, 1.0), (7.0, 0.8, 1.5)


def is_ringed(page, place):
    return centre(page, "#plan .chosen") == pytest.approx(pixel_at(page, *place[:2]), abs=2)


def test_an_event_of_an_hour_ago_is_three_clicks_away_after_a_restart(
    page, address, tmp_path, monkeypatch
):
    monkeypatch.setenv(TOKEN_VARIABLE, "t" * 16)
    now_s = time.time()
    with EventStore(tmp_path, lambda: 7) as store:
        store.add(event_update(now_s - 9000, SOFA))
        store.add(event_update(now_s - 3600, DOOR, room=MARKUP))
        for age_s in range(600, 0, -2):  # these fill the list
            store.add(event_update(now_s - age_s, SOFA))
    with EventStore(tmp_path, lambda: 7) as store, Dashboard(address, history=store) as dashboard:
        dashboard.show(status_update())
        page.goto(dashboard.url)
        page.get_by_role("tab", name="History").click()
        expect(page.locator("#count")).to_have_text("302 events")
        expect(page.locator("#places li").first).to_contain_text("2.00, 3.00 m 100%: 2.5 min")
        page.locator("#timeline .bar").nth(1).click()
        expect(page.locator("#count")).to_have_text("1 event")
        page.locator("#events button").click()
        expect(page.locator("#events")).to_contain_text(MARKUP)
        until(page, lambda: is_ringed(page, DOOR))

        with page.expect_download() as download:
            page.get_by_role("button", name="Export CSV").click()
        [row] = csv.DictReader(Path(download.value.path()).read_text().splitlines())
        assert (row["x"], row["room"]) == ("7.0", MARKUP)

        store.add(event_update(time.time(), DOOR))
        page.get_by_role("button", name="Hour", exact=True).click()
        expect(page.locator("#events li").first).to_contain_text("7.00, 0.80")
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("#events li")).to_have_count(200)
        page.goto("about:blank")


def test_on_a_phone_the_tab_fits_and_says_that_nothing_is_kept(phone, address, tmp_path):
    with Dashboard(address, history=EventStore(tmp_path, lambda: 0)) as dashboard:
        dashboard.show(status_update())
        phone.goto(dashboard.url + "#history")
        expect(phone.locator("#count")).to_have_text("No events in this period")
        expect(phone.locator("#kept")).to_contain_text("No events are kept")
        assert phone.evaluate("document.documentElement.scrollWidth <= innerWidth")
        phone.goto("about:blank")


def test_a_recording_plays_pauses_seeks_and_ends_on_its_summary(page, address):
    results, status = Results(MARKUP), status_update()
    for second in range(1, 61):  # a source that moves by 10 cm a second
        results.add(replace(status, record=status.record | {"time": "2026-05-01T12:00Z"}), second)
        estimate = estimate_update(second)
        estimate.record["sources"][0]["x"] = second / 10
        results.add(estimate, second)
        if second == 30:
            results.add(event_update(1_777_636_830, DOOR), second)
    results.add(replace(status, record=status.record | {"type": "summary"}), 60)
    results.finish()
    position, played = page.locator("#sources .position"), page.locator("#played")
    with Dashboard(address, history=results) as dashboard:
        page.goto(dashboard.url)
        page.get_by_role("button", name="Pause").click()
        expect(played).to_have_text(re.compile("0:0. / 1:00"))
        for second in (45, 12):
            page.get_by_label("Position", exact=True).fill(str(second + 0.5))
            expect(position).to_contain_text(f"{second / 10:.2f}, 1.00")
        page.wait_for_timeout(300)
        assert page.get_by_label("Position", exact=True).input_value() == "12.5"
        expect(page.locator("#player")).to_contain_text(f"{MARKUP}Recorded May 1, 2026")
        assert not re.search(r"\b(live|connected)\b", page.inner_text("body"), re.IGNORECASE)

        page.get_by_label("Position", exact=True).fill("59.8")
        page.get_by_role("button", name="Play").click()
        expect(page.locator("#summary")).to_contain_text("The run ended")
        page.locator("#events button").click()
        page.locator("#play-event").click()
        expect(position).to_contain_text(re.compile(r"^(2\.[789]|3\.\d)0, 1\.00"))
        page.goto("about:blank")


def test_events_without_a_date_show_while_they_are_found(page, address):
    results = Results("take.wav", LAYOUT)
    with Dashboard(address, history=results) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#count")).to_have_text("No events in this period")
        event = event_update(0, SOFA).record | {"start_s": 61.25, "end_s": 62, "label": "wren"}
        del event["time"]
        results.add_event(event)
        expect(page.locator("#events li")).to_contain_text(re.compile(r"1:01\.2.*wren"))
        page.mouse.click(*pixel_at(page, *SOFA[:2]))
        until(page, lambda: is_ringed(page, SOFA))
        expect(page.locator("#player button")).to_be_hidden()
        page.goto("about:blank")
