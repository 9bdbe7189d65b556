"""The time from the start of a sound in a zone to its message at another client of the broker.

    PYTHONPATH=tests python tests/sonomesh/mqtt/benchmark.py [SOUND]

The simulator, the nodes, the fusion center and mosquitto are processes, and run in real time.
"""

import math
import sys
import time
from contextlib import closing
from itertools import pairwise
from statistics import median

import tomlkit
from support.broker import listening, mosquitto

from protocol.codec.encoding import SAMPLE_RATE
from protocol.simulation import TRUTH_PORT_OFFSET
from protocol.site.config import token_file
from protocol.site.saving import create_site
from simulator.scene.config import BUILT_IN_SCENES, load_scene
from sonomesh.launcher import LOOPBACK, Launcher, free_ports
from sonomesh.live.scoring import TruthSubscriber

SEATS = {"a": (1.5, 1.4), "b": (4.6, 1.5), "c": (4.5, 3.4), "d": (1.6, 3.3)}
ROUNDS = 6
FIRST_S, LENGTH_S = 20.0, 1.5
APART_S = 2.37  # no multiple of a block; and a zone is off again by its next turn


def starts_s(seat):
    turns = range([*SEATS].index(seat), ROUNDS * len(SEATS), len(SEATS))
    return [FIRST_S + APART_S * turn for turn in turns]


def scene_text(sound):
    scene = tomlkit.parse(BUILT_IN_SCENES["furnished"].read_text()).unwrap()
    scene["zones"] = {s: [[x - 0.5, y - 0.5], [x + 0.5, y + 0.5]] for s, (x, y) in SEATS.items()}
    scene["sources"] = []
    for seat, point in SEATS.items():
        starts = starts_s(seat)
        times = {"start_s": starts[0], "stop_s": starts[-1] + LENGTH_S}
        pauses = [[start + LENGTH_S, then] for start, then in pairwise(starts)]
        pose = {"at": [*point, 1.2], "facing": [1, 0, 0]}
        scene["sources"].append({"sound": sound, "pauses_s": pauses} | times | pose)
    return tomlkit.dumps(scene)


def main(sound="voice"):
    with (
        free_ports() as ports,
        Launcher() as launcher,
        mosquitto(launcher.folder, ports[0]),
        listening(ports[0]) as house,
        closing(TruthSubscriber(LOOPBACK, ports[4] + TRUTH_PORT_OFFSET)) as truths,
    ):
        scene, site = launcher.folder / "scene.toml", launcher.folder / "site"
        scene.write_text(scene_text(sound))
        layout = load_scene(scene).layout()
        create_site(site, layout, LOOPBACK, ports[1])
        simulator = launcher.start("simulator", scene=scene, port=ports[4])
        launcher.start("fusion", site=site, http="off", mqtt=f"mqtt://{LOOPBACK}:{ports[0]}/home")
        for name in layout.names:
            audio = f"{LOOPBACK}:{ports[4]}"
            launcher.start("node", token_file=token_file(site, name), simulator=audio)
        origin_s = math.inf  # of the scene, by the simulator's least delayed message
        while time.monotonic() - origin_s < FIRST_S + APART_S * (ROUNDS * len(SEATS) + 1):
            assert simulator.is_running(), simulator.failure()
            for truth in truths.waiting():
                origin_s = min(origin_s, time.monotonic() - truth.sample / SAMPLE_RATE)
            time.sleep(0.01)
    delays_s = []
    for seat in SEATS:
        own = (each for each in house.messages if each.topic == f"sonomesh/home/zone/{seat}")
        on_s = [each.timestamp - origin_s for each in own if each.payload == b"ON"]
        for start_s in starts_s(seat):
            later_s = (s - start_s for s in on_s if 0 < s - start_s < 2 * APART_S)
            delays_s.append(min(later_s, default=math.inf))
    print("delays in s:", *(f"{delay_s:.2f}" for delay_s in sorted(delays_s)))
    print(f"median {median(delays_s):.2f} s, and {delays_s.count(math.inf)} with no message")


if __name__ == "__main__":
    main(*sys.argv[1:])
