"""The page in Chromium. Any error in its console fails a test."""

import json
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browsers import centre, until
from support.dashboards import LAYOUT, MARKUP, PLACE, estimate_update, fetch, status_update
from support.processes import running

from protocol.room import Room
from sonomesh.dashboard import Dashboard
from sonomesh.dashboard.address import TOKEN_VARIABLE

SCENE = """
room = [5, 4, 2.5]
rt60_s = 0.2
height = 1.2
microphones.places = [[0.3, 0.3, 1], [4.7, 0.4, 2], [4.6, 3.7, 1], [0.4, 3.6, 2], [2.5, 0.2, 1]]
sources = [{ sound = "noise", at = [1.2, 1.0, 1.2] }]
"""

# Where the map's brightest cell is on the screen.
BRIGHTEST = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const greens = data.filter((_, n) => n % 4 === 1);
  const cell = greens.indexOf(Math.max(...greens)), box = canvas.getBoundingClientRect();
  return [box.x + box.width * (cell % canvas.width + 0.5) / canvas.width,
          box.y + box.height * (Math.floor(cell / canvas.width) + 0.5) / canvas.height];
}"""


def pixel_of(page, view, shares):
    """The pixel that lies these shares of the room from its lower left corner."""
    floor = page.locator(f"{view} .floor").evaluate("floor => floor.getBoundingClientRect()")
    return floor["x"] + shares[0] * floor["width"], floor["y"] + (1 - shares[1]) * floor["height"]


@pytest.mark.parametrize("width", [1400, 360])
def test_a_source_is_drawn_to_scale_where_it_is_and_names_stay_text(page, address, width):
    page.set_viewport_size({"width": width, "height": 800})
    with Dashboard(address) as dashboard:
        dashboard.show(status_update())
        dashboard.show(estimate_update())
        page.goto(dashboard.url)
        expect(page.locator("#sources .position")).to_have_text("6.00, 1.00, 2.25 m")
        for view, plane in (("#plan", [0, 1]), ("#side", [0, 2])):
            sides = np.array(LAYOUT.room)[plane]
            floor = page.locator(f"{view} .floor").bounding_box()
            assert floor["width"] / floor["height"] == pytest.approx(sides[0] / sides[1], rel=0.01)
            there = pytest.approx(pixel_of(page, view, np.array(PLACE)[plane] / sides), abs=1)
            assert centre(page, f"{view} .ring") == there
            assert page.locator(f"{view} canvas").evaluate(BRIGHTEST) == there
        assert page.locator("#plan ellipse").get_attribute("transform") == "rotate(-45)"

        expect(page.locator("#nodes th").first).to_have_text(MARKUP)
        expect(page.locator("#nodes .reason").first).to_have_text("it is silent")
        expect(page.locator("#nodes tr").first).to_contain_text("10.0%")
        assert page.locator("body script, #playground, #nodes input").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.close()


def test_a_floor_plan_is_drawn_and_the_map_ends_at_its_walls(page, address):
    outline = [(-2, 0), (8, 0), (8, 5), (0, 5), (0, 2), (-2, 2)]
    layout = replace(LAYOUT, room=Room(outline, 3))
    with Dashboard(address) as dashboard:
        dashboard.show(replace(estimate_update(), layout=layout))
        page.goto(dashboard.url)
        expect(page.locator("#plan .source")).to_have_count(1)
        assert page.locator("#plan .walls").evaluate("walls => walls.points.length") == 6
        there = pytest.approx(pixel_of(page, "#plan", (0.8, 0.2)), abs=1)
        assert centre(page, "#plan .ring") == there
        is_floor = "xy => document.elementsFromPoint(...xy).some(e => e.matches('.floor'))"
        assert page.evaluate(is_floor, list(pixel_of(page, "#plan", (0.1, 0.2))))
        assert not page.evaluate(is_floor, list(pixel_of(page, "#plan", (0.1, 0.8))))
        page.close()


def test_each_room_is_drawn_with_its_name_as_text(page, address):
    rooms = {"<b>lounge</b>": LAYOUT.room, "store": Room([(-2, 0), (0, 0), (0, 2), (-2, 2)], 3)}
    update = estimate_update()
    update.record["sources"][0]["room"] = "<b>lounge</b>"
    update.record["room_notes"] = {"store": "too few nodes"}
    with Dashboard(address) as dashboard:
        dashboard.show(replace(update, layout=replace(LAYOUT, room=rooms)))
        page.goto(dashboard.url)
        expect(page.locator("#plan .room")).to_have_text([*rooms])
        expect(page.locator("#plan .walls")).to_have_count(2)
        expect(page.locator("#sources")).to_contain_text("in <b>lounge</b>")
        expect(page.locator("#notes")).to_contain_text("Room store: too few nodes.")
        page.close()


def test_the_page_says_that_it_lost_the_server_and_comes_back(page, errors, address, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "a-token-of-20-letters")
    with Dashboard(address) as dashboard:
        dashboard.show(status_update())
        page.goto(dashboard.url)
        expect(page.locator("#link")).to_have_text("Connected")
    expect(page.locator("#link")).to_contain_text("Lost the server")
    with Dashboard(address) as dashboard:
        dashboard.show(estimate_update())
        expect(page.locator("#plan .source")).to_have_count(1)
        expect(page.locator("#link")).to_have_text("Connected")
        page.close()
    errors[:] = [error for error in errors if "net::ERR_CONNECTION" not in error]  # Chromium's own


def test_the_playground_moves_the_estimate_and_the_bytes(page, address, tmp_path):
    (scene := tmp_path / "scene.toml").write_text(SCENE)
    arguments = "--scene", scene, "--shared-clock", "--http", address, "--json"
    with running(tmp_path, "demo", *arguments) as run:
        run.until(run.records)
        url = f"http://{address}/"
        page.goto(url)

        def is_found_at(x, y):
            there = pixel_of(page, "#plan", (x / 5, y / 4))
            return centre(page, "#plan .ring") == pytest.approx(there, abs=10)

        def post(change):
            return fetch(
                url, "/api/playground", json.dumps(change), content_type="application/json"
            )

        until(page, lambda: is_found_at(1.2, 1.0))
        page.locator("#plan .truth[tabindex]").hover()
        page.mouse.down()
        page.mouse.move(*pixel_of(page, "#plan", (3.8 / 5, 2.2 / 4)), steps=10)
        page.mouse.up()
        until(page, lambda: is_found_at(3.8, 2.2))
        page.keyboard.press("Shift+ArrowUp")
        until(page, lambda: is_found_at(3.8, 2.7))

        page.get_by_role("switch", name="mic5").uncheck()
        page.get_by_label("Sound").select_option("voice")
        for label, value in (("RT60", "0.3"), ("Signal to noise", "20"), ("Byte budget", "600")):
            page.get_by_label(label).fill(value)
        expect(page.locator("#nodes tr").last).to_contain_text("offline")
        page.get_by_role("switch", name="mic5").check()
        expect(page.locator("#nodes tr").last).to_contain_text("live")
        until(page, lambda: run.records("status")[-1]["nodes"][0]["recent_bytes_per_s"] < 650)
        until(page, lambda: is_found_at(3.8, 2.7))

        for bad in ({"budget": 3}, {"position": [9, 9, 9]}, {"switches": {"mic9": False}}):
            assert post(bad | {"snr_db": 0})[0] == 422
        assert post({"sound": "a" * 5000})[0] == 413
        assert fetch(url, "/api/playground", "{}", content_type="text/plain")[0] == 415
        wanted = {"playing": ["voice"], "rt60_s": 0.3, "snr_db": 20, "budget": 600}
        assert json.loads(fetch(url, "/api/playground")[1]).items() >= wanted.items()
        page.close()
        run.process.terminate()
        assert run.wait() == 0
