"""CPU and peak memory beside the baseline's: one process at a time, each on one thread."""

import json
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.messages.packet import Packet
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies import scenes
from sonomesh.studies.harness.figures import speed_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.workloads import WAYS, Job
from sonomesh.studies.runner import Plan

log = logging.getLogger(__name__)

RUNS = 1
LIVE_S = 8  # the shortest live run: long enough that its set-up is a small part
PEAK = 2**14  # half of 16 bits' full scale
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
DIGITS = {"cpu_s": 4, "real_time_share": 4, "cpu_ratio": 3, "peak_mb": None, "memory_ratio": 2}

Measures = dict[str, float]  # of one way in one run, by column


ROOMS = {"office": (scenes.OFFICE_ROOM, 0.6), "hall": (scenes.HALL_ROOM, 1.0)}  # with RT60 in s
SIZES = {
    f"{room} {microphones}, {duration_s} s": (room, microphones, duration_s)
    for room, microphones, duration_s in [
        *(("office", microphones, 1) for microphones in (4, 8, 16, 32, 64)),
        *(("office", 8, duration_s) for duration_s in (60, 600)),
        *(("hall", microphones, 1) for microphones in (64, 32)),
    ]
}
ON_REQUEST = ("office 8, 600 s", "hall 64, 1 s")


def run(plan: Plan) -> Report:
    if plan.scheduler:
        raise InputError("The speed study times this machine: leave out --scheduler.")
    if len(plan.presets) > 1:
        raise InputError("The speed study times one preset: run it once for each.")
    (preset,) = plan.presets or (PRESETS["default"],)
    rows: list[Row] = []
    for name in plan.select_rows(SIZES, on_request=ON_REQUEST):
        log.info("Timing %s", name)
        runs = []
        for number in range(plan.runs or RUNS):
            job = _job(name, preset, plan.trial_seed(0, number), plan.sounds)
            with TemporaryDirectory() as folder:
                runs.append(_measure_ways(job, preset, Path(folder)))
        rows += [_row(name, way, [measures[way] for measures in runs]) for way in runs[0]]
    return Report(rows, {"speed": speed_figure(rows)})


def _row(scene: str, way: str, runs: Sequence[Measures]) -> Row:
    medians = {key: round(median(run[key] for run in runs), n) for key, n in DIGITS.items()}
    return {"scene": scene, "way": way, **medians}


def _measure_ways(job: Job, preset: Preset, folder: Path) -> dict[str, Measures]:
    """Time every way once, back to back, so that a machine's slow spell cancels in a ratio."""
    path = folder / "job.pickle"
    path.write_bytes(pickle.dumps(job))
    commands = {way: ["sonomesh.studies.harness.workloads", way, str(path)] for way in WAYS}
    if PRESETS.get(preset.name) is preset:  # the command can be given no object
        command = _locate_command(job, preset, folder)
        commands |= {"command": command, "command --track": [*command, "--track"]}
    costs = {way: _measure(command) for way, command in commands.items()}
    baseline, measures = costs["baseline"], {}
    for way, cost in costs.items():
        heard_s = len(job.packets) * preset.encoding.block_s if way == "live" else job.duration_s
        timed = "work_s" if "work_s" in cost else "process_s"
        cpu_s, baseline_s = cost[timed], baseline[timed]
        measures[way] = {
            "cpu_s": cpu_s,
            "real_time_share": cpu_s / heard_s,
            "cpu_ratio": cpu_s / heard_s / (baseline_s / job.duration_s),
            "peak_mb": cost["peak_bytes"] / 1e6,
            "memory_ratio": cost["peak_bytes"] / baseline["peak_bytes"],
        }
    return measures


def _job(name: str, preset: Preset, seed: int, sounds: Path | None) -> Job:
    kind, microphones, duration_s = SIZES[name]
    room, rt60_s = ROOMS[kind]
    scene = scenes.office(seed, room=room, rt60_s=rt60_s, microphones=microphones, sounds=sounds)
    second = (scene.audio * (PEAK / abs(scene.audio).max())).astype(np.int16)
    length_s = max(duration_s, LIVE_S)
    packets: list[dict[int, bytes]] = [{} for _ in range(int(length_s / preset.encoding.block_s))]
    for channel, samples in enumerate(scene.audio):
        encoder = preset.encoder(preset.encoding, stream=channel)
        for packet in encoder.push(np.tile(samples, length_s)):
            packets[Packet.unpack(packet).block][channel] = packet
    return Job(second, duration_s, scene.layout, pickle.dumps(preset), packets)


def _locate_command(job: Job, preset: Preset, folder: Path) -> list[str]:
    """Write the job's files, and give the command that reads them."""
    audio, table, layout = folder / "audio.wav", folder / "microphones.csv", job.layout
    soundfile.write(audio, job.audio.T, SAMPLE_RATE)
    positions = zip(layout.names, layout.microphones, strict=True)
    table.write_text("id,x,y,z\n" + "".join(f"{n},{x},{y},{z}\n" for n, (x, y, z) in positions))
    room = "x".join(map(str, layout.bounds[1]))
    options = ["--mics", str(table), "--room", room, "--preset", preset.name, "--json"]
    return ["sonomesh", "locate", str(audio), *options]


def _measure(command: Sequence[str]) -> dict[str, float]:
    """Run a module: its `process_s` of CPU and `peak_bytes`, and `work_s` if it reports that."""
    python = [sys.executable, "-m"]
    done = subprocess.run(
        [*python, "sonomesh.studies.harness.stopwatch", *python, *command],
        stdout=subprocess.PIPE,
        env=os.environ | dict.fromkeys(THREAD_LIMITS, "1"),
    )
    if done.returncode:
        raise InputError("A timed process failed: see its error above, or skip its row by --only.")
    *_, own, whole = map(json.loads, done.stdout.splitlines())
    return dict(own | whole)
