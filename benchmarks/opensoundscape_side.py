"""OpenSoundscape's half of `side_by_side.py`, which runs this in that package's environment.

It reads the detections and the settings to try as JSON, and prints the positions and CPU of each.
"""

import importlib.util
import json
import sys
import time
import warnings
from itertools import product

import numpy as np

# The package's own __init__ loads its neural networks, which localisation does not use.
sys.modules["opensoundscape"] = importlib.util.module_from_spec(
    importlib.util.find_spec("opensoundscape")
)
from opensoundscape.localization import SpatialEvent  # noqa: E402


def candidates(job, *, references, max_delay_s, pad_s, longest_s, band_hz, cc_filter):
    """An event for the first recorder as the reference, or for each, with its delays found."""
    start_s = max(job["start_s"] - pad_s, max_delay_s)
    end_s = min(job["end_s"] + pad_s, job["length_s"] - max_delay_s, start_s + longest_s)
    count = len(job["files"])
    for first in range(count if references == "each" else 1):
        order = np.roll(np.arange(count), -first)
        event = SpatialEvent(
            receiver_files=np.array(job["files"])[order],
            receiver_locations=np.array(job["positions"])[order],
            max_delay=max_delay_s,
            receiver_start_time_offsets=start_s - np.array(job["starts_s"])[order],
            duration=end_s - start_s,
            bandpass_range=job["band_hz"] or band_hz,
            cc_filter=cc_filter,
            speed_of_sound=job["speed_m_s"],
        )
        event.estimate_location()
        if event.tdoas is not None:
            yield event, event.receiver_locations


def position(events, algorithm, dimensions, kept):
    """That with the least residual, from the `kept` recorders that correlate best."""
    estimates = []
    for event, locations in events:
        event.receiver_locations = locations[:, :dimensions]
        event.cc_threshold = np.sort(event.cc_maxs)[-kept:][0] * 0.999 if kept else 0
        estimate = event.estimate_location(algorithm)
        if estimate.location_estimate is not None and np.isfinite(estimate.residual_rms):
            estimates.append(estimate)
    best = min(estimates, key=lambda estimate: estimate.residual_rms, default=None)
    return best and best.location_estimate[:2].tolist()


def trials(jobs, grid):
    fits = [grid.pop(name) for name in ("algorithm", "dimensions", "kept")]
    for number, values in enumerate(product(*grid.values())):
        settings = dict(zip(grid, values, strict=True))
        if not number:
            list(candidates(jobs[0], **settings))  # so that late imports are not counted
        began = time.process_time()
        events = [list(candidates(job, **settings)) for job in jobs]
        delays_s = time.process_time() - began
        for algorithm, dimensions, kept in product(*fits):
            began = time.process_time()
            positions = [position(own, algorithm, dimensions, kept) for own in events]
            fit = {"algorithm": algorithm, "dimensions": dimensions, "kept": kept}
            cpu_s = delays_s + time.process_time() - began
            yield {"settings": settings | fit, "positions": positions, "cpu_s": cpu_s}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(list(trials(**json.load(sys.stdin)))))
