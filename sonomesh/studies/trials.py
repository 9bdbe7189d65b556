"""One preset on one simulated scene, and the scores of many such attempts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fusion_center.localization.frequency_sbl import TileSbl
from fusion_center.localization.localizer import SpatialSbl
from protocol.arrays import Floats
from protocol.layout import Layout
from simulator.offline import Simulation
from sonomesh.offline.pipeline import Result, locate_blocks
from sonomesh.presets import Preset
from sonomesh.studies.baselines.onset_srp import onset_srp
from sonomesh.studies.harness.aggregation import aggregate, hit_rate
from sonomesh.studies.harness.report import Row

DIGITS = 6  # of a metre: the next point of a 0.2 m grid is a hit, however its distance rounds

Baseline = Callable[[Floats, Layout], Floats]


@dataclass(frozen=True)
class Attempt:
    """The strongest position's error in metres (`None` if there is none), and the bytes sent."""

    error_m: float | None
    bytes_per_node_s: float


def locate_in(simulation: Simulation, preset: Preset) -> Result:
    """Run the whole pipeline, on the audio and the stated layout alone.

    >>> from sonomesh.presets import PRESETS
    >>> from sonomesh.studies.scenes import office
    >>> simulation = office(seed=0, rt60_s=0.2)
    >>> attempt(locate_in(simulation, PRESETS["default"]), simulation).error_m < 0.2
    True
    """
    return locate_blocks([simulation.audio], simulation.sample_rate, simulation.layout, preset)


def attempt(result: Result, simulation: Simulation) -> Attempt:
    """Compare the strongest position with the nearest true source."""
    if not result.sources:
        return Attempt(None, result.bytes_per_node_s)
    error_m = min(math.dist(result.sources[0].position, position) for position in simulation.truth)
    return Attempt(round(error_m, DIGITS), result.bytes_per_node_s)


def scores(attempts: Sequence[Attempt]) -> Row:
    """A row: the share within 0.2 m, where no answer is a miss, and the RMSE of the answers.

    >>> scores([Attempt(0.2, 900), Attempt(None, 100)])
    {'runs': 2, 'hit_rate': 0.5, 'rmse_m': 0.2, 'bytes_per_node_s': 500}
    """
    errors_m = [each.error_m for each in attempts]
    return {
        "runs": len(attempts),
        "hit_rate": hit_rate(math.inf if error_m is None else error_m for error_m in errors_m),
        "rmse_m": aggregate(lambda given: math.sqrt(fmean(m**2 for m in given)), errors_m),
        "bytes_per_node_s": round(fmean(each.bytes_per_node_s for each in attempts)),
    }


def baseline_error_m(
    audio: Floats,
    layout: Layout,
    truth: Floats,
    baseline: Baseline = onset_srp,
    across: bool = False,
) -> float:
    """A baseline's error in metres, on `(channels, samples)` at 48 kHz, against `truth[0]`.

    With `across`, it counts x and y alone.
    """
    compared = slice(2 if across else 3)
    return round(math.dist(baseline(audio, layout)[compared], truth[0, compared]), DIGITS)


def ablations(preset: Preset) -> dict[str, Preset]:
    """The preset with a simpler method for each stage, if it has the default's solvers."""
    frequency, spatial = preset.frequency_solver, preset.spatial_solver
    if not (isinstance(frequency, TileSbl) and isinstance(spatial, SpatialSbl)):
        return {}
    projected = replace(preset, frequency_solver=replace(frequency, rounds=0))
    plain = replace(spatial, rounds=0, echoes=False)
    return {
        "back-projection": projected,
        "steered power": replace(preset, spatial_solver=replace(spatial, rounds=0)),
        "no echoes": replace(preset, spatial_solver=replace(spatial, echoes=False)),
        "all plain": replace(projected, spatial_solver=plain),
    }
