"""Real browsers for the page's tests. Any error in a page's console fails its test."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from selenium import webdriver
from support.network import PATIENCE_S

from sonomesh.dashboard import Dashboard
from sonomesh.launcher import LOOPBACK, free_ports

DESKTOP = {"width": 1400, "height": 900}
PHONE = {"width": 360, "height": 740}

expect.set_options(timeout=PATIENCE_S * 1000)

# In the page's own terms, so that it holds at any zoom and in a room that is drawn turned.
PIXEL_AT = """async (point) => {
  const { map } = await import("./page/map/map.js");
  const [[x, y], box] = [map.to.pixel(point), map.picture.getBoundingClientRect()];
  return [box.x + x, box.y + y];
}"""


def installed(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return path


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright):
    path = installed("chromium", "chromium-browser")
    with playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def errors():
    errors = []
    yield errors
    assert not errors


def _watched_page(browser, errors, **options):
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page


@pytest.fixture
def page(browser, errors):
    yield from _watched_page(browser, errors, viewport=DESKTOP)


@pytest.fixture
def phone(browser, errors):
    yield from _watched_page(browser, errors, viewport=PHONE, has_touch=True, is_mobile=True)


@pytest.fixture(scope="session")
def firefox_driver():
    """A Selenium driver of the system's Firefox. With both paths given, it downloads nothing."""
    options = webdriver.FirefoxOptions()
    options.binary_location = installed("firefox-esr", "firefox")
    options.add_argument("--headless")
    options.enable_bidi = True
    with webdriver.Firefox(options, webdriver.FirefoxService(installed("geckodriver"))) as driver:
        driver.set_window_size(**DESKTOP)
        driver.implicitly_wait(PATIENCE_S)
        yield driver


@pytest.fixture
def firefox(firefox_driver, errors):
    script = firefox_driver.script
    handler = script.add_javascript_error_handler(lambda error: errors.append(error.text))
    yield firefox_driver
    script.remove_javascript_error_handler(handler)
    firefox_driver.get("about:blank")  # or it would keep dialling a port that later tests use


@pytest.fixture
def address():
    with free_ports() as ports:
        yield f"{LOOPBACK}:{ports[0]}"


def pixel_at(page, x, y):
    """Where these metres are on the screen, in the map from above."""
    page.wait_for_selector("#plan .floor", state="attached")
    return tuple(page.evaluate(PIXEL_AT, [x, y]))


def centre(page, selector):
    """In one step, as each frame replaces the marks."""
    box = page.evaluate("s => document.querySelector(s)?.getBoundingClientRect()", selector)
    return (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) if box else (0, 0)


def until(page, condition):
    for _ in range(10 * PATIENCE_S):
        if condition():
            return
        page.wait_for_timeout(100)
    pytest.fail("it never came true")


@contextmanager
def showing(page, address, *updates, playground=None):
    """A dashboard that has had these updates, open in the page."""
    with Dashboard(address, playground) as dashboard:
        for update in updates:
            dashboard.show(update)
        page.goto(dashboard.url)
        yield dashboard
        page.close()


def swipe(page, starts, ends, steps=6):
    """Real touches in Chromium: a finger goes from each start to its end, and rests there."""
    session = page.context.new_cdp_session(page)

    def touch(kind, points):
        fingers = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})

    touch("touchStart", starts)
    for points in np.linspace(starts, ends, steps)[1:].tolist():
        touch("touchMove", points)
    page.wait_for_timeout(120)  # or it would be a fling
    touch("touchEnd", [])
