"""A site with free clocks, each role on a host of its own, through what befalls a real one."""

import os
import time

from support.namespaces import Hosts

from protocol.simulation import DEFAULT_PORT, TRUTH_PORT_OFFSET
from protocol.site.config import token_file
from protocol.site.saving import create_site
from simulator.scene.config import load_scene
from sonomesh.launcher import LOOPBACK, ONE_THREAD

HIT_M = 0.3
LOSS_PERCENT = 2
PARTITION_S = 7  # longer than a node waits before it gives its connection up


class Mesh:
    """The demo's room. The nodes' packets cross a lossy link, and then a relay's delay."""

    def __init__(self, hosts, folder):
        self._hosts, self._folder, self._started = hosts, folder, 0
        layout, self._site = load_scene().layout(), folder / "site"
        self._room, self._center = hosts.add(), hosts.add()
        self._boards = {name: hosts.add() for name in layout.names}
        self._audio = f"{self._room.address}:{DEFAULT_PORT}"
        port = create_site(self._site, layout, self._center.address).port
        self.lose(LOSS_PERCENT)
        self._start(self._room, "simulator", "--free-clocks", "--bind", self._room.address)
        link = "--bind", self._center.address, "--to", f"{LOOPBACK}:{port}"
        self._start(self._center, "relay", *link, "--delay", 1, "--jitter", 2)
        self.start_fusion()
        self.nodes = {name: self.start_node(name) for name in layout.names}

    def start_fusion(self):
        truth = f"{self._room.address}:{DEFAULT_PORT + TRUTH_PORT_OFFSET}"
        options = "--site", self._site, "--bind", LOOPBACK, "--truth", truth, "--json"
        self.fusion = self._start(self._center, "fusion", *options)

    def start_node(self, name):
        options = "--token-file", token_file(self._site, name), "--simulator", self._audio
        return self._start(self._boards[name], "node", *options)

    def calibrate(self):
        options = "--site", self._site, "--simulator", self._audio, "--wait"
        run = self._start(self._center, "calibrate", *options)
        assert run.wait() == 0, run.errors

    def lose(self, percent):
        self._hosts.lose(self._center, self._boards.values(), percent)

    def await_hits(self, count=2):
        seen = len(self.fusion.records("estimate"))

        def hits():
            sources = [s for e in self.fusion.records("estimate")[seen:] for s in e["sources"]]
            return sum(s["error_m"] is not None and s["error_m"] < HIT_M for s in sources)

        self.fusion.until(lambda: hits() >= count)

    def await_nodes(self, condition):
        """Wait for a new status in which the nodes, by name, meet the condition."""
        seen = len(self.fusion.records("status"))
        self.fusion.until(
            lambda: any(
                condition({node["name"]: node for node in status["nodes"]})
                for status in self.fusion.records("status")[seen:]
            )
        )

    def _start(self, host, *arguments):
        self._started += 1
        folder = self._folder / f"{self._started}-{arguments[0]}"
        run = host.running(folder, *arguments, env=os.environ | ONE_THREAD)
        return self._hosts.enter_context(run)


def are_in_step(nodes):
    return all(node["state"] != "dead" and node["clock_error_us"] for node in nodes.values())


def are_dead(*names):
    return lambda nodes: all(nodes[name]["state"] == "dead" for name in names or nodes)


def test_positions_outlast_killed_nodes_a_partition_and_a_killed_fusion_center(tmp_path):
    with Hosts() as hosts:
        mesh = Mesh(hosts, tmp_path)
        mesh.calibrate()
        mesh.await_hits()

        victims = "mic2", "mic7"
        for name in victims:
            mesh.nodes[name].process.kill()
        mesh.await_nodes(are_dead(*victims))
        mesh.await_hits()
        mesh.nodes |= {name: mesh.start_node(name) for name in victims}
        mesh.await_nodes(are_in_step)

        mesh.lose(100)
        healed_s = time.monotonic() + PARTITION_S
        mesh.await_nodes(are_dead())
        time.sleep(max(healed_s - time.monotonic(), 0))
        mesh.lose(LOSS_PERCENT)
        mesh.await_hits()
        assert mesh.fusion.records("status")[-1]["refused"] == 0

        mesh.fusion.process.kill()
        mesh.fusion.wait()
        mesh.start_fusion()
        mesh.await_hits()
        assert [node.process.poll() for node in mesh.nodes.values()] == [None] * 8
