"""A site with no nodes running, whose fusion center and dashboard run in the test's process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.dashboards import fetch, opened

from protocol.site.config import site_file
from protocol.site.saving import create_site
from sonomesh.dashboard import Dashboard
from sonomesh.dashboard.setup.site import Setup
from sonomesh.dashboard.warning_log import WarningLog
from sonomesh.launcher import LOOPBACK, free_ports
from sonomesh.live import loop
from sonomesh.live.center import LiveCenter


@dataclass
class ServedSite:
    file: Path
    live: LiveCenter
    url: str

    @property
    def token(self):
        return self.url.partition("?token=")[2]

    @property
    def headers(self):
        return {"authorization": f"Bearer {self.token}", "content_type": "application/json"}

    def post(self, route, body, **headers):
        return fetch(self.url, f"/api/setup/{route}", json.dumps(body), **self.headers | headers)

    def state(self):
        return json.loads(fetch(self.url, "/api/setup", **self.headers)[1])

    def warnings(self):
        """As the page gets them."""
        with opened(self.url, "/api/frames") as stream:
            frames = (json.loads(line) for line in stream if line.strip())
            return next(f["warnings"] for f in frames if f["record"]["type"] == "status")


@contextmanager
def served(folder, layout, alter=lambda update: update):
    """`alter` may change each update on its way to the dashboard."""
    with ExitStack() as stack:
        ports = stack.enter_context(free_ports())
        create_site(folder, layout, port=ports[0])
        live = stack.enter_context(LiveCenter(folder))
        warnings = stack.enter_context(WarningLog(live)).current
        dashboard = Dashboard(
            f"{LOOPBACK}:{ports[2]}", setup=Setup(folder, live), warnings=warnings
        )
        stack.enter_context(dashboard)
        stop, watchers = threading.Event(), [lambda update: dashboard.show(alter(update))]
        pool = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(pool.submit(loop.follow, live, watchers, stop.is_set).result)
        stack.callback(stop.set)
        yield ServedSite(site_file(folder), live, dashboard.url)
