"""Every kind of site is legible on the map, which zooms and pans."""

from itertools import combinations

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browsers import DESKTOP, PHONE, centre, pixel_at, showing, swipe
from support.sites_shown import CORRIDOR, FIELD, HALL, ORIGIN, estimate_of, event_of, status_of

BOXES = "all => all.map((each) => each.getBoundingClientRect())"


def scale(page):
    return pixel_at(page, 1, 0)[0] - pixel_at(page, 0, 0)[0]


def overlap(a, b):
    return all(
        min(a[high], b[high]) - max(a[low], b[low]) > 1
        for low, high in (("left", "right"), ("top", "bottom"))
    )


def test_a_long_room_with_long_names_has_a_usable_map_and_table(page, address):
    with showing(page, address, status_of(CORRIDOR), estimate_of(CORRIDOR, {1: (15, 1, 1.5)})):
        for size, least in ((DESKTOP, 120), (PHONE, 55)):
            page.set_viewport_size(size)
            page.evaluate("new Promise(requestAnimationFrame)")
            floor = page.locator("#plan .floor").bounding_box()
            narrow, long = sorted([floor["width"], floor["height"]])
            assert narrow > least
            assert long / narrow == pytest.approx(20 / 3, rel=0.01)
            names = page.locator("#plan .name")
            expect(names).to_have_text([f"…{n:02}" for n in range(1, 17)])
            assert not any(overlap(*pair) for pair in combinations(names.evaluate_all(BOXES), 2))
            expect(page.locator("#nodes th")).to_have_text(CORRIDOR.names)
            is_cut = "e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1"
            parts = page.locator("#network, #network table, #network th")
            assert not parts.evaluate_all(f"all => all.some({is_cut})")
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"]


def test_among_256_nodes_the_one_in_trouble_is_named_and_a_zoom_names_the_rest(page, address):
    with showing(page, address, status_of(HALL, {100: "dead"})):
        expect(page.locator("#plan .microphone")).to_have_count(256)
        expect(page.locator("#plan .name")).to_have_text(["m101"])
        expect(page.locator("#total")).to_contain_text("255 live, 1 offline")
        expect(page.locator("#nodes th").first).to_have_text("m101")

        whole, there = scale(page), tuple(map(round, pixel_at(page, 10, 9)))
        page.mouse.move(*there)
        page.mouse.wheel(0, -600)
        expect(page.locator("#plan .name").get_by_text("m53")).to_be_visible()
        assert pixel_at(page, 10, 9) == pytest.approx(there, abs=4)
        page.mouse.down()
        page.mouse.move(there[0] + 80, there[1] - 50, steps=2)
        page.mouse.up()
        x, y = pixel_at(page, 10, 9)
        assert (x, y) == pytest.approx((there[0] + 80, there[1] - 50), abs=4)

        page.keyboard.press("ArrowRight")
        assert pixel_at(page, 10, 9) == pytest.approx((x - 60, y), abs=0.1)
        page.keyboard.press("0")
        page.keyboard.press("+")
        assert scale(page) == pytest.approx(1.5 * whole)
        page.get_by_role("button", name="Whole site").click()
        assert scale(page) == pytest.approx(whole)


def test_a_finger_scrolls_past_the_map_until_two_have_zoomed_it(phone, address):
    with showing(phone, address, status_of(HALL)):
        whole, (x, y) = scale(phone), pixel_at(phone, 23.5, 16)
        swipe(phone, [(x - 20, y), (x + 20, y)], [(x - 80, y), (x + 80, y)])
        assert scale(phone) == pytest.approx(4 * whole, rel=0.05)
        swipe(phone, [(x, y)], [(x, y - 60)])
        assert pixel_at(phone, 23.5, 16) == pytest.approx((x, y - 60), abs=5)
        phone.get_by_role("button", name="Whole site").tap()
        swipe(phone, [(x, y)], [(x, y - 100)])
        phone.wait_for_function("() => scrollY > 50")


def test_an_outdoor_site_has_a_scale_and_north_and_shows_its_events(page, address):
    there = ORIGIN + np.array([200, 90, 4])
    with showing(page, address, status_of(FIELD), event_of(FIELD, there), estimate_of(FIELD)):
        expect(page.locator("#sources .position")).to_have_text("412200, 5934090, 734 m")
        expect(page.locator("#sources .sure")).to_have_text("95% sure within 12 m")
        assert centre(page, "#plan .ring") == pytest.approx(
            pixel_at(page, *there[:2].tolist()), abs=1
        )
        expect(page.locator("#plan .compass text")).to_have_text("N")
        expect(page.locator("#plan .walls")).to_have_count(0)
        for _ in range(2):
            metres = float(page.locator("#plan .scale text").text_content().removesuffix(" m"))
            bar = page.locator("#plan .scale path").evaluate("path => path.getBBox().width")
            assert bar == pytest.approx(metres * scale(page), abs=0.1)
            page.get_by_label("Zoom in").click()
