"""The page's main flows in Firefox."""

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.ui import Select, WebDriverWait
from support.dashboards import PLACE, estimate_update, event_update, status_update
from support.network import PATIENCE_S
from support.sites_shown import Simulated

from sonomesh.dashboard import Dashboard
from sonomesh.dashboard.results import Results


def find(firefox, selector):
    return firefox.find_element("css selector", selector)


def until(firefox, condition):
    WebDriverWait(firefox, PATIENCE_S, 0.05).until(lambda _: condition())


def box(firefox, selector):
    script = "return document.querySelector(arguments[0]).getBoundingClientRect()"
    return firefox.execute_script(script, selector)


def test_a_source_is_drawn_where_it_is_at_any_zoom(firefox, address):
    with Dashboard(address) as dashboard:
        dashboard.show(status_update())
        dashboard.show(estimate_update())
        firefox.get(dashboard.url)
        assert find(firefox, "#sources .position").text == "6.00, 1.00, 2.25 m"
        whole = box(firefox, "#plan .floor")
        origin = ScrollOrigin.from_element(find(firefox, "#plan"))
        ActionChains(firefox).scroll_from_origin(origin, 0, -100).perform()
        until(firefox, lambda: box(firefox, "#plan .floor")["width"] > 1.2 * whole["width"])
        floor, ring, cells = (
            box(firefox, f"#plan {part}") for part in (".floor", ".ring", "canvas")
        )
        assert ring["x"] + ring["width"] / 2 == pytest.approx(
            floor["x"] + floor["width"] * PLACE[0] / 8, abs=1
        )
        assert cells["width"] == pytest.approx(floor["width"] * 8.25 / 8, abs=2)
        find(firefox, "#plan").send_keys("0")
        assert box(firefox, "#plan .floor")["width"] == pytest.approx(whole["width"])


def test_the_playground_takes_the_pointer_and_the_keys(firefox, address, monkeypatch):
    (simulated := Simulated(monkeypatch)).start(talkers=2)
    with Dashboard(address, simulated.playground) as dashboard:
        dashboard.show(simulated.update())
        firefox.get(dashboard.url)
        Select(find(firefox, "select[data-source='1']")).select_by_visible_text("noise")
        find(firefox, "[name=rt60_s]").send_keys(Keys.END)
        dashboard.show(simulated.update())
        metre = box(firefox, "#plan .floor")["width"] / 8
        cross = find(firefox, "#plan .truth circle")
        drag = ActionChains(firefox, duration=0).drag_and_drop_by_offset(cross, 0, round(-metre))
        drag.send_keys(Keys.LEFT).perform()
        until(
            firefox, lambda: simulated.scene.sources[0].at == pytest.approx((1.9, 3, 1.5), abs=0.04)
        )
        assert (simulated.scene.sources[1].sound, simulated.scene.rt60_s) == ("noise", 1)
    until(firefox, lambda: not find(firefox, "[name=rt60_s]").is_enabled())


def test_a_recording_plays_to_its_history_where_a_drag_chooses_a_period(firefox, address):
    results = Results("run.rec")
    results.add(status_update(), 1)
    results.add(estimate_update(), 1)
    for unix_s in (10, 50, 90):
        results.add(event_update(unix_s), 60)
    results.finish()
    with Dashboard(address, history=results) as dashboard:
        firefox.get(dashboard.url)
        assert find(firefox, "#sources .position").text == "6.00, 1.00, 2.25 m"
        find(firefox, "#player input").send_keys(Keys.END)
        until(firefox, lambda: find(firefox, "#count").text == "3 events")
        timeline = find(firefox, "#timeline")
        firefox.execute_script("arguments[0].scrollIntoView()", timeline)
        drag = ActionChains(firefox, duration=0).move_to_element_with_offset(timeline, -100, 0)
        drag.click_and_hold().move_by_offset(200, 0).release().perform()
        until(firefox, lambda: find(firefox, "#count").text == "1 event")
        find(firefox, "#events button").click()
        assert find(firefox, "#plan .chosen").is_displayed()
