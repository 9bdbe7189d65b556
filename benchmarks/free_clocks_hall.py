"""The fusion center alone in a hall whose nodes each have a clock of their own, on Wi-Fi.

    python benchmarks/free_clocks_hall.py [--microphones 256] [--seed 0] [--sounds CLIPS]

Someone walks up and down the hall and claps at each stop. Then a talker to each 32 microphones
speaks. The center's memory is that of another process, which replays all that it received.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fusion_center.localization.confidence import HIT_M, SURE
from fusion_center.localization.warm_up import warm_up
from protocol.arrays import Floats
from simulator.scene.clocks import Clocks
from simulator.sound_cards import cards_of
from sonomesh.live.recording import Recorder
from sonomesh.presets import PRESETS
from sonomesh.studies import scenes
from sonomesh.studies.harness.simulated_network import CLAP_ERROR_M, WIFI, SimulatedNetwork
from sonomesh.studies.scenarios.buildings import hall_scene

STOP_GAP_M = 8.0
CLAPS_S, TALK_S, TALK_REPEATS = 2.0, 4.0, 4
MOST_CLAP_REPEATS = 5
HANDS_M = 1.3


def stops(sides_m: Floats) -> list[list[float]]:
    counts = [math.ceil(side_m / STOP_GAP_M) for side_m in sides_m[:2]]
    xs, ys = ((np.arange(n) + 0.5) * side / n for n, side in zip(counts, sides_m, strict=False))
    return [[x, y, HANDS_M] for row, y in enumerate(ys) for x in xs[:: -1 if row % 2 else 1]]


def timed(method: Callable[..., Any], spent_s: list[float]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any) -> Any:
        started_s = time.process_time()
        result = method(*arguments)
        spent_s.append(time.process_time() - started_s)
        return result

    return call


def replay_peak_mb(path: Path) -> float:
    python = [sys.executable, "-m"]
    replay = [*python, "sonomesh", "replay", str(path), "--json"]
    command = [*python, "sonomesh.studies.harness.stopwatch", *replay]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    return float(json.loads(lines[-1])["peak_bytes"]) / 1e6


def main(microphones: int, seed: int, sounds: Path | None, recording: Path) -> None:
    warm_up()
    scene, random = hall_scene(seed, microphones), np.random.default_rng(seed)
    layout, cards = scene.layout(), cards_of(scene.changed(clocks=Clocks()), 1)
    network = SimulatedNetwork(layout, PRESETS["default"], cards, WIFI, seed)
    center, spent_s = network.center, list[float]()
    with closing(Recorder(recording, center, 2**34)) as recorder:
        center.journal = recorder.write
        for stop in stops(layout.bounds[1]):
            claps = scenes.played(scene.changed(sources=[{"at": stop}]), "clap", None, CLAPS_S)
            center.calibrate(random.normal(stop, CLAP_ERROR_M).tolist())
            for _ in network.play(np.tile(claps.audio, MOST_CLAP_REPEATS)):
                if not center.synchronizer.is_calibrating:
                    break
            center.calibrate(None)
            print(f"{network.now_s:.0f} s: {len(network.clock_times_s())} nodes synchronised")
        talk, start_s = scenes.played(scene, "speech", sounds, TALK_S), network.now_s
        for name in ("receive", "poll", "ping"):
            setattr(center, name, timed(getattr(center, name), spent_s))
        estimates = [*network.play(np.tile(talk.audio, TALK_REPEATS))][2:]
    sources = [source for estimate in estimates for source in estimate.sources]
    errors_m = np.array([[math.dist(s.position, true) for true in talk.truth] for s in sources])
    is_sure = np.array([source.confidence > SURE for source in sources])
    print(f"nodes synchronised at the end: {len(network.clock_times_s())} of {microphones}")
    print(f"talkers found: {np.sum(errors_m.min(axis=0) <= HIT_M)} of {len(talk.truth)}")
    print(f"sure hits: {np.sum(errors_m[is_sure].min(axis=1) <= HIT_M)} of {is_sure.sum()}")
    print(f"share of a core during the talk: {sum(spent_s) / (network.now_s - start_s):.2f}")
    print(f"peak memory: {replay_peak_mb(recording):.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--microphones", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sounds", type=Path)
    with TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), recording=Path(folder) / "hall.rec")
