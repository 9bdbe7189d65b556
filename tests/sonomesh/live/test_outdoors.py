"""An outdoor site, from `init` to a replay, as the processes that a user would run."""

import math
import sys
import tomllib
from contextlib import ExitStack
from datetime import UTC, datetime

import numpy as np
import pytest
from support.processes import running

from protocol.errors import InputError
from protocol.site.config import load_site, token_file
from simulator.scene.config import load_scene
from sonomesh.commands.init import init
from sonomesh.commands.invite import invite
from sonomesh.launcher import LOOPBACK, free_ports

EAST, NORTH = 455_000, 6_190_000
# Runs the command that follows it on a host whose clock is 0.2 s fast.
FAST_HOST = (
    sys.executable,
    "-c",
    "import runpy, sys, time; now = time.time; time.time = lambda: now() + 0.2; "
    "sys.argv[:] = sys.argv[3:]; runpy.run_module('sonomesh', run_name='__main__')",
)


def write_table(path, layout):
    rows = zip(layout.names, layout.microphones + np.array([EAST, NORTH, 0]), strict=True)
    lines = [f"{name},{x:.2f},{y:.2f},{z:.2f}\n" for name, (x, y, z) in rows]
    path.write_text("".join(["id,easting,northing,elevation\n", *lines]))
    return path


def test_birds_are_located_on_the_hosts_clocks_and_a_wrong_one_is_left_out(tmp_path):
    scene, site, recording = load_scene("outdoors"), tmp_path / "site", tmp_path / "run.rec"
    with free_ports() as ports, ExitStack() as stack:

        def start(name, *arguments, **options):
            return stack.enter_context(running(tmp_path / name, *arguments, **options))

        mics, audio = write_table(tmp_path / "mics.csv", scene.layout()), ports[len(ports) // 2]
        init(site, mics, band="1000:8000", temperature=12, wind="1.6:288", port=ports[0])
        start("simulator", "simulator", "--scene", "outdoors", "--free-clocks", "--port", audio)
        outputs = "--json", "--http", "off", "--record", recording
        fusion = start("fusion", "fusion", "--site", site, *outputs)
        for name in scene.layout().names:
            hear = "--token-file", token_file(site, name), "--simulator", f"{LOOPBACK}:{audio}"
            start(name, "node", *hear, "--host-clock", prefix=FAST_HOST * (name == "mic4"))
        fusion.until(lambda: sum(len(e["arrivals_s"]) == 5 for e in fusion.records("event")) >= 2)
        fusion.process.terminate()
        assert fusion.wait() == 0

    events = fusion.records("event")
    assert "ahead of the others" in fusion.records("estimate")[-1]["faults"]["mic4"]
    assert fusion.records()[-1]["type"] == "summary"
    assert fusion.records()[-1]["positions"] == len(events)
    errors_m = []
    for event in events:
        across = event["x"] - EAST, event["y"] - NORTH
        errors_m.append(min(math.dist(across, bird.at[:2]) for bird in scene.sources))
        assert errors_m[-1] < event["radius_m"] or event["confidence"] < 0.9
        assert "mic4" not in event["arrivals_s"]
        assert 0 < (datetime.now(UTC) - datetime.fromisoformat(event["time"])).total_seconds() < 120
    assert sorted(errors_m)[1] < 2
    with running(tmp_path / "replay", "replay", recording, "--json") as replay:
        assert replay.wait() == 0
    assert replay.records("event") == events


def test_only_a_site_that_uses_the_new_keys_has_the_new_version(tmp_path, capsys):
    def written(site):
        return tomllib.loads((site / "site.toml").read_text())

    init(room := tmp_path / "room", room=["7x6x3"])
    assert written(room)["version"] == 1
    assert "outdoors" not in written(room)
    invite(band="300:4000", site=room)
    assert (written(room)["version"], written(room)["band_hz"]) == (4, [300, 4000])

    init(wood := tmp_path / "wood", outdoors=True, speed_of_sound=340)
    invite("oak", at=f"{EAST},{NORTH},812", wind="3:270", site=wood)
    assert capsys.readouterr().out.endswith("--host-clock\n")
    layout = load_site(wood).layout()
    assert (layout.outdoors, layout.wind_m_s, layout.speed_of_sound) == (True, (3, 0), 340)
    before = written(wood)
    for wrong, said in [
        ({"name": "elm"}, "elm needs a position"),
        ({"name": "elm", "at": "10,20,1"}, "at most 5000 m wide"),
        ({"band": "9000:30000"}, "within 0 to 24000"),
    ]:
        with pytest.raises(InputError, match=said):
            invite(**wrong, site=wood)
    assert written(wood) == before
    with pytest.raises(InputError, match="Whole frames"):
        init(tmp_path / "paper", outdoors=True, preset="paper")
