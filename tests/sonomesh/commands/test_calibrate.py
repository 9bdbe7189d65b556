"""`calibrate` as a process. test_compose.py runs it beside a fusion center from the start."""

from contextlib import ExitStack
from itertools import count

import pytest
from support.processes import running

from fusion_center.sync.synchronizer import DRIFTED
from protocol.site.config import CALIBRATION_FILE, token_file
from protocol.site.edits import editing
from protocol.site.saving import create_site
from simulator.scene.config import load_scene
from sonomesh.launcher import LOOPBACK, free_ports

LAYOUT = load_scene("demo").with_microphone_count(5).layout()


class Room:
    """A site with a simulator on free clocks. Each command has a folder for its output."""

    def __init__(self, folder, stack):
        ports = stack.enter_context(free_ports())
        self.site, self.audio = folder / "site", f"{LOOPBACK}:{ports[4]}"
        self._folders, self._stack = (folder / str(n) for n in count()), stack
        create_site(self.site, LAYOUT, port=ports[0])
        self._simulator = ("simulator", "--free-clocks", "--nodes", 5, "--port", ports[4])

    def start(self, *words):
        return self._stack.enter_context(running(next(self._folders), *words))

    def start_nodes(self, names, *more):
        self.start(*self._simulator)
        for name in names:
            token = token_file(self.site, name)
            self.start("node", "--token-file", token, "--simulator", self.audio, *more)

    def calibrate(self, *more):
        return self.start("calibrate", "--site", self.site, "--simulator", self.audio, *more)


@pytest.fixture
def room(tmp_path):
    with ExitStack() as stack:
        yield Room(tmp_path, stack)


def test_with_no_fusion_center_it_stands_in_and_a_later_one_goes_on_from_there(room):
    room.start_nodes(LAYOUT.names)
    calibrate = room.calibrate("--json")
    assert calibrate.wait() == 0, calibrate.errors
    (summary,) = calibrate.records("summary")
    assert [node["name"] for node in summary["nodes"]] == list(LAYOUT.names)
    assert (room.site / CALIBRATION_FILE).exists()

    fusion = room.start("fusion", "--site", room.site)
    # Either takes calibrated clocks. Which it is depends on how long the start took.
    fusion.until(lambda: "Source " in fusion.output or DRIFTED in fusion.output)
    assert "or run `sonomesh calibrate`" not in fusion.output
    assert "5 nodes give positions in 3-D." in fusion.errors


def test_whole_frames_on_free_clocks_are_refused_before_any_clap(room):
    with editing(room.site) as draft:
        draft.set(preset="paper")
    room.start_nodes(LAYOUT.names[:2], "--ceiling", 8200)
    calibrate = room.calibrate()
    assert calibrate.wait() == 1
    assert "cannot time a clap" in calibrate.errors
    assert "Clap about" not in calibrate.errors


def test_a_node_with_no_place_holds_up_positions_and_claps_until_it_has_one(room):
    with editing(room.site) as draft:
        draft.revoke("mic1")
        draft.invite("mic1", None)
    room.start_nodes(["mic1"])
    fusion = room.start("fusion", "--site", room.site)
    fusion.until(lambda: "No place yet for mic1" in fusion.output)
    calibrate = room.calibrate("--wait")
    assert calibrate.wait() == 1
    assert "No place yet for mic1" in calibrate.errors

    with editing(room.site) as draft:
        draft.invite("mic1", (1, 1, 1))
    fusion.until(lambda: "Too few nodes for a position: 1 of" in fusion.output)
