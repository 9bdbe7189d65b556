"""CPU and peak memory beside the baseline's: one process at a time, each on one thread."""

import json
import logging
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from simulator.offline import Simulation
from sonomesh.offline.nodes import OfflineNodes
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies import scenes
from sonomesh.studies.harness.figures import speed_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.workloads import Job, Take
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios import buildings

log = logging.getLogger(__name__)

RUNS = 1
LIVE_S = 8  # the shortest live run: long enough that its set-up is a small part
PEAK = 2**14  # half of 16 bits' full scale
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
DIGITS = {"cpu_s": 4, "real_time_share": 4, "cpu_ratio": 3, "peak_mb": None, "memory_ratio": 2}

Measures = dict[str, float]  # of one way in one run, by column


@dataclass(frozen=True)
class Case:
    """A row's recordings: `takes` scenes, each repeated so many times."""

    scene: Callable[..., Simulation]
    takes: int = 1
    repeats: int = 1
    is_tracked: bool = False
    has_baseline: bool = True


def _office(microphones: int, duration_s: int, takes: int) -> tuple[str, Case]:
    scene = partial(scenes.office, microphones=microphones)
    return f"office {microphones}, {duration_s} s", Case(scene, takes, duration_s)


def _hall(microphones: int) -> tuple[str, Case]:
    scene = partial(scenes.office, room=scenes.HALL_ROOM, rt60_s=1.0, microphones=microphones)
    return f"hall {microphones}, 1 s", Case(scene)


def _busy_hall(microphones: int, takes: int) -> tuple[str, Case]:
    """The baseline would steer each pair to each point of the hall, for minutes a block."""
    scene = partial(buildings.hall, microphones=microphones, duration_s=4.096)
    return f"busy hall {microphones}, tracked", Case(scene, takes, 1, True, has_baseline=False)


CASES = dict(
    [
        *(_office(count, 1, takes) for count, takes in [(4, 8), (8, 8), (16, 4), (32, 2), (64, 1)]),
        _office(8, 60, 4),
        _office(8, 600, 1),
        ("furnished 8, tracked", Case(partial(scenes.furnished, duration_s=4.096), 8, 1, True)),
        _hall(64),
        _hall(32),
        _busy_hall(64, 4),
        _busy_hall(256, 1),
    ]
)
ON_REQUEST = ("office 8, 600 s", "hall 64, 1 s")


def run(plan: Plan) -> Report:
    if plan.scheduler:
        raise InputError("The speed study times this machine: leave out --scheduler.")
    if len(plan.presets) > 1:
        raise InputError("The speed study times one preset: run it once for each.")
    (preset,) = plan.presets or (PRESETS["default"],)
    rows: list[Row] = []
    for name in plan.select_rows(CASES, on_request=ON_REQUEST):
        log.info("Timing %s", name)
        runs = []
        for number in range(plan.runs or RUNS):
            case, seed = CASES[name], plan.trial_seed(0, number)
            drawn = [case.scene(seed + take, sounds=plan.sounds) for take in range(case.takes)]
            with TemporaryDirectory() as folder:
                runs.append(_measure_ways(case, drawn, preset, Path(folder)))
        rows += [_row(name, way, [measures[way] for measures in runs]) for way in runs[0]]
    return Report(rows, {"speed": speed_figure(rows)})


def _row(scene: str, way: str, runs: Sequence[Measures]) -> Row:
    medians = {
        key: round(median(run[key] for run in runs), digits) if key in runs[0] else None
        for key, digits in DIGITS.items()
    }
    return {"scene": scene, "way": way, **medians}


def _measure_ways(
    case: Case, drawn: Sequence[Simulation], preset: Preset, folder: Path
) -> dict[str, Measures]:
    """Time every way, back to back, so that a machine's slow spell cancels in a ratio."""
    takes = [_take(simulation, case.repeats, preset) for simulation in drawn]
    rehearsal = _take(scenes.office(0, rt60_s=0.2), 1, preset)
    job = Job(takes, rehearsal, case.is_tracked, pickle.dumps(preset))
    duration_s, live = takes[0].duration_s, takes[0]
    if duration_s < LIVE_S:
        live = _take(drawn[0], math.ceil(LIVE_S / duration_s), preset)

    def timed(way: str, job: Job) -> dict[str, float]:
        (path := folder / "job.pickle").write_bytes(pickle.dumps(job))
        return _measure(["sonomesh.studies.harness.workloads", way, str(path)])

    baseline = timed("baseline", job) if case.has_baseline else None
    costs = {"baseline": baseline} if baseline else {}
    costs |= {way: timed(way, job) for way in ("API", "center")}
    measures = {way: _measures(c, duration_s, baseline, duration_s) for way, c in costs.items()}
    cost = timed("live", replace(job, takes=[live]))
    live_s = len(live.packets) * preset.encoding.block_s
    measures["live"] = _measures(cost, live_s, baseline, duration_s)
    if not case.is_tracked and PRESETS.get(preset.name) is preset:  # a command takes no object
        process = timed("baseline", replace(job, takes=takes[:1], rehearsal=None))
        command = _locate_command(takes[0], preset, folder)
        for way, options in {"command": [], "command --track": ["--track"]}.items():
            measures[way] = _measures(_measure(command + options), duration_s, process, duration_s)
    return measures


def _measures(
    cost: dict[str, float], heard_s: float, baseline: dict[str, float] | None, baseline_s: float
) -> Measures:
    """From the costs of `heard_s` of sound, and the baseline's of `baseline_s`."""
    timed = "work_s" if "work_s" in cost else "process_s"
    share = cost[timed] / heard_s
    measures = {"cpu_s": cost[timed], "real_time_share": share, "peak_mb": cost["peak_bytes"] / 1e6}
    if baseline:
        measures["cpu_ratio"] = share / (baseline[timed] / baseline_s)
        measures["memory_ratio"] = cost["peak_bytes"] / baseline["peak_bytes"]
    return measures


def _take(simulation: Simulation, repeats: int, preset: Preset) -> Take:
    clip = (simulation.audio * (PEAK / abs(simulation.audio).max())).astype(np.int16)
    blocks = OfflineNodes(simulation.layout, preset).on_one_clock([clip] * repeats, SAMPLE_RATE)
    packets = [{channel: packet.pack() for channel, packet in block.packets} for block in blocks]
    return Take(clip, repeats, simulation.layout, packets)


def _locate_command(take: Take, preset: Preset, folder: Path) -> list[str]:
    """Write the take's files, and give the command that reads them."""
    audio, table, layout = folder / "audio.wav", folder / "microphones.csv", take.layout
    soundfile.write(audio, take.audio.T, SAMPLE_RATE)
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
