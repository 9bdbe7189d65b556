"""Times the History tab with a week of events, and the store at its bound.

    python benchmarks/history_page.py [--interval-s 2] [--screenshot FILE]

It needs Chromium and the `dev` extra. Each load has a new browser context, so nothing is cached.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from fusion_center.events.event import Event
from fusion_center.network.status import Status
from protocol.layout import Layout
from simulator.scene.config import load_scene
from sonomesh.dashboard import Dashboard
from sonomesh.history.file import EventFile
from sonomesh.history.store import DAY_S, EventStore
from sonomesh.live.report import Reporter
from sonomesh.live.scoring import Scorer
from sonomesh.outputs.records import Record, Update

LOADS = 5
WEEK_S = 7 * DAY_S

# All are timed in the page, from the start of its navigation or from the click.
OPENED = """new MutationObserver(() => {
  if (document.querySelector("#plan .floor")) window.drawnMs ??= performance.now();
  if (document.querySelector("#events li")) window.listedMs ??= performance.now();
  if (document.querySelector("#plan .place")) window.mappedMs ??= performance.now();
}).observe(document, { subtree: true, childList: true })"""
WEEK = """() => new Promise((resolve) => {
  const beganMs = performance.now(), done = () => resolve(performance.now() - beganMs);
  new MutationObserver(done).observe(document.querySelector("#places ol"), { childList: true });
  document.querySelector(`#period [value="${7 * 86400}"]`).click();
})"""


def week_of_events(layout: Layout, interval_s: float) -> list[Record]:
    """Most come from three places, and a fifth from anywhere."""
    rng, report = np.random.default_rng(0), Reporter(Scorer(), 0)
    places = rng.uniform(*layout.bounds, (3, 3))
    arrivals_s = dict(enumerate(rng.normal(0, 0.01, len(layout.names))))
    known = rng.normal(0, 1e-3, (3, 3)), 0.9, 0.2, (200, 8000), arrivals_s, arrivals_s
    model = report.event(Event(0, 1, (0, 0, 0), *known), layout, 0, 0)
    count = round(WEEK_S / interval_s)
    positions = rng.normal(places[rng.integers(3, size=count)], 0.05)
    positions[::5] = rng.uniform(*layout.bounds, positions[::5].shape)
    times_ms = 1000 * (time.time() - np.sort(rng.uniform(0, WEEK_S - 3600, count))[::-1])
    times = np.datetime_as_string(times_ms.astype("datetime64[ms]"), timezone="UTC")
    return [
        model | {"time": str(moment), "x": x, "y": y, "z": z}
        for moment, (x, y, z) in zip(times, positions.round(3).tolist(), strict=True)
    ]


def load(browser: Browser, url: str, screenshot: Path | None) -> list[float]:
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        page.add_init_script(OPENED)
        page.goto(url + "#history")
        page.wait_for_selector("#plan .place")
        times_ms = [*page.evaluate("[drawnMs, listedMs, mappedMs]"), page.evaluate(WEEK)]
        if screenshot:
            page.screenshot(path=screenshot)
        return times_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interval-s", type=float, default=2, help="between events, in the mean")
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()
    layout = load_scene("demo").layout()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = EventFile(Path(folder))
        with file.writing() as table:
            table.add(events := week_of_events(layout, options.interval_s))
        print(f"{len(events):,} events: {file.path.stat().st_size / 1e6:.0f} MB")
        del events
        with EventStore(Path(folder), lambda: 7) as store:
            pass  # it cuts the file to its bound
        print(f"kept: {file.path.stat().st_size / 1e6:.0f} MB")
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        with (
            Dashboard("auto", history=store) as dashboard,
            playwright.chromium.launch(executable_path=chromium) as browser,
        ):
            dashboard.show(Update(Reporter(Scorer(), 0).status(Status(0, (), 0), 0, 0), layout))
            loads = [load(browser, dashboard.url, options.screenshot) for _ in range(LOADS)]
    steps = "the site", "list and timeline", "places", "the whole week, after its click"
    for step, times_ms in zip(steps, zip(*loads, strict=True), strict=True):
        print(f"{step}: median {median(times_ms):.0f} ms, at most {max(times_ms):.0f} ms")


if __name__ == "__main__":
    main()
