"""Made-up updates for a dashboard, and a plain HTTP client."""

from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
from support.network import PATIENCE_S

from fusion_center.events.event import Event
from fusion_center.network.status import NodeStatus, Status
from fusion_center.network.traffic import Traffic
from fusion_center.stages import Estimate, PowerMap, Source, Spectrum
from protocol.layout import Layout
from sonomesh.live.report import Reporter
from sonomesh.live.scoring import Scorer
from sonomesh.outputs.records import Update

MARKUP = '<script>alert("x")</script>'
CORNERS = [[0.5, 0.5, 1], [7.5, 0.5, 2], [7.5, 4.5, 1], [0.5, 4.5, 2]]
LAYOUT = Layout((MARKUP, "b", "c", "d"), np.array(CORNERS), (8, 5, 3))
PLACE = (6.0, 1.0, 2.25)
RISING = np.array([[0.05, 0.04, 0], [0.04, 0.05, 0], [0, 0, 0.01]])  # long along x = y


def status_update():
    nodes = [NodeStatus(name, "live", 9, 1, 0, 0, 0, Traffic(1234)) for name in LAYOUT.names]
    return Update(Reporter(Scorer(), 0).status(Status(5, tuple(nodes), 0), 0, 0), LAYOUT)


def estimate_update(time_s=1):
    axes = [np.linspace(0, side, round(4 * side) + 1) for side in LAYOUT.room]
    cells = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    found = PowerMap(*axes, np.exp(-np.sum((cells - PLACE) ** 2, axis=-1) / 0.1))
    spectrum = Spectrum(np.arange(0.0, 8000, 16), np.linspace(1, 0, 500))
    source = Source(PLACE, 0.9, RISING, id=1)
    estimate = Estimate(time_s, 4, (source,), found, spectrum, faults={0: "it is silent"})
    return Update(
        Reporter(Scorer(), 0).estimate(estimate, LAYOUT.names, 0, time_s), LAYOUT, estimate
    )


def event_update(unix_s, position=PLACE, duration_s=0.5, confidence=0.9, layout=LAYOUT, **more):
    arrivals_s = dict.fromkeys(range(len(layout.names)), 0.012345)
    known = position, RISING, confidence, 0.2, (200, 4000), arrivals_s, arrivals_s
    event = Event(0, duration_s, *known, **more)
    return Update(Reporter(Scorer(), 0).event(event, layout, unix_s, 0), layout)


@contextmanager
def opened(url, path, body=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE_S)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        with connection.getresponse() as response:
            yield response


def fetch(url, path, body=None, **headers):
    with opened(url, path, body, **headers) as response:
        return response.status, response.read().decode()
