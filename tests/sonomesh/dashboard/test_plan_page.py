import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from support.browsers import pixel_at
from support.dashboards import LAYOUT, MARKUP, fetch, status_update

from protocol.zones import checked_zones
from sonomesh.dashboard import Dashboard

SITE = replace(LAYOUT, zones=checked_zones({MARKUP: [[1, 1], [4, 2]]}))


def test_the_page_draws_zones_and_proposals_and_follows_the_site(page, address):
    with Dashboard(address) as dashboard:
        dashboard.show(replace(status_update(), layout=SITE))
        page.goto(dashboard.url)
        expect(page.locator("#plan .zone-name")).to_have_text(MARKUP)
        box = page.locator("#plan .zone").bounding_box()
        assert (box["x"], box["y"]) == pytest.approx(pixel_at(page, 1, 2), abs=3)

        page.get_by_role("tab", name="Plan").click()
        page.get_by_label("Predict how well").check()
        verdict = page.locator("#planner [role=status]")
        expect(verdict).to_contain_text("With one more at")
        expect(page.locator("#plan path.proposed")).to_have_count(0)
        page.get_by_label("Microphones in all").fill("7")
        page.keyboard.press("Enter")
        expect(page.locator("#plan path.proposed")).to_have_count(3)
        plan = json.loads(fetch(dashboard.url, "/api/plan?nodes=7")[1])
        expect(verdict).to_contain_text(f"Predicted: {plan['hit_rate']:.0%} of talkers")
        first, box = plan["microphones"][4], page.locator("path.proposed").first.bounding_box()
        there = pixel_at(page, first["x"], first["y"])
        assert (box["x"] + box["width"] / 2, box["y"] + 7) == pytest.approx(there, abs=3)
        dashboard.show(replace(status_update(), layout=replace(SITE, room=None)))
        expect(page.locator("#planner")).to_be_hidden()
        expect(page.locator("#plan path.proposed")).to_have_count(0)
        for path in ("/api/plan", "/api/plan?nodes=many"):
            assert fetch(dashboard.url, path)[0] == 422
