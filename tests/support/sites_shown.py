"""Made-up sites of any shape for the page, and a playground whose simulator renders nothing."""

from types import SimpleNamespace

import numpy as np

from fusion_center.network.status import NodeStatus, Status
from fusion_center.network.traffic import Traffic
from fusion_center.stages import Estimate, Source
from fusion_center.sync.synchronizer import NodeClock
from protocol.layout import Layout
from protocol.simulation import SourceTruth, Truth
from simulator.control import SceneController
from simulator.scene.config import Scene
from sonomesh.dashboard.playground import Playground
from sonomesh.live.report import Reporter
from sonomesh.live.scoring import Scorer
from sonomesh.outputs.records import Update
from sonomesh.presets import PRESETS


def _layout(name, positions, **options):
    names = tuple(name.format(n + 1) for n in range(len(positions)))
    return Layout(names, np.array(positions, float), **options)


CORRIDOR = _layout(
    "second-floor-corridor-ceiling-{:02}",
    [(1.25 + 2.5 * n, y, 2) for y in (0.2, 2.8) for n in range(8)],
    room=(20, 3, 2.5),
)
HALL = _layout(
    "m{}", [(1 + 3 * i, 1 + 2 * j, 3) for i in range(16) for j in range(16)], room=(47, 32, 4)
)
ORIGIN = np.array([412_000, 5_934_000, 730])  # in UTM
FIELD = _layout(
    "post{}",
    ORIGIN + np.array([(0, 0, 0), (300, 20, 2), (280, 260, 5), (0, 240, 1)]),
    outdoors=True,
)


def status_of(layout, states=(), unsynchronised=()):
    """All are live, but for these `states` by channel."""
    nodes = tuple(
        NodeStatus(
            *(name, dict(states).get(n, "live"), 9, 0, 0, 0, 0, Traffic(1234)),
            NodeClock(0, None if n in unsynchronised else 12),
        )
        for n, name in enumerate(layout.names)
    )
    return Update(Reporter(Scorer(), 0).status(Status(5, nodes, 0), 0, 0), layout)


def estimate_of(layout, positions=(), truth=None, **fields):
    """With a source at each of these `positions` by id."""
    sources = tuple(Source(at, 0.9, 0.01 * np.eye(3), id=n) for n, at in dict(positions).items())
    estimate = Estimate(1, len(layout.names), sources, **fields)
    record = Reporter(Scorer(), 0).estimate(estimate, layout.names, 0, 1, outdoors=layout.outdoors)
    return Update(record, layout, estimate, truth)


def event_of(layout, position):
    record = {"type": "event", "time": "2026-05-01T06:00:00.000Z", "confidence": 0.95}
    record |= dict(zip("xyz", map(float, position), strict=True))
    return Update(record | {"radius_m": 12, "covariance": np.eye(3).tolist()}, layout)


class Simulated:
    """`playground` talks to the simulator's own controller, in this process."""

    def __init__(self, monkeypatch):
        method = SimpleNamespace(method=PRESETS["default"])
        self.playground, self._run = Playground("", 0, SimpleNamespace(center=method)), 0
        monkeypatch.setattr(
            "sonomesh.dashboard.playground.ask",
            lambda _host, _port, request, **_: self._controller.answer(request.pack()),
        )

    def start(self, talkers, room=(8, 5, 3)):
        sources = [{"sound": "voice", "at": (2 + 2 * n, 2, 1.5)} for n in range(talkers)]
        self.scene, self._run = Scene(room=room, rt60_s=0.6, sources=sources), self._run + 1
        renderer = SimpleNamespace(scene=self.scene, sample=0, change=self._change)
        self._controller = SceneController(renderer, self._run)

    def update(self, *clappers):
        positions = [*(source.at for source in self.scene.sources), *clappers]
        sources = [SourceTruth(position=position, sounding=True) for position in positions]
        return estimate_of(
            self.scene.layout(), truth=Truth(run=self._run, sample=0, sources=sources)
        )

    def _change(self, scene):
        self.scene = scene
