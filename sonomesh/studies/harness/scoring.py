"""Holds answers against the truth, and sums many trials up in a row of the accuracy study."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import chi2

from fusion_center.follower import Estimate
from fusion_center.localization.confidence import HIT_M
from fusion_center.stages import Source
from protocol.arrays import Floats
from simulator.offline import Simulation
from sonomesh.offline.pipeline import Result
from sonomesh.studies.harness.report import Row
from sonomesh.studies.scenarios.faults import Take
from sonomesh.studies.scenarios.moving import CONFIDENT, score_tracks

COVERAGE = 0.95


@dataclass(frozen=True)
class Marks:
    """One trial's. `None` is for a question that its scene does not pose."""

    hit: bool | None
    errors_m: Sequence[float]
    extra: bool
    confident: int
    confident_hits: int
    blamed: bool
    bytes_per_node_s: float
    inside: Sequence[bool] = ()
    named: bool | None = None


def mark_still(result: Result, take: Take, truth: Floats, wanted: int | None = None) -> Marks:
    """Of n sources, the strongest n positions must hit them all; of `wanted` ones, any may."""
    sources = result.sources
    distances_m = cdist(np.reshape([source.position for source in sources], (-1, 3)), truth)
    counted = distances_m[:, :wanted] if wanted else distances_m[: len(truth)]
    errors_m = counted.min(axis=0).tolist() if sources else []
    confident = distances_m[[source.confidence > CONFIDENT for source in sources]]
    axes = 3 if take.layout.height is None else 2
    return Marks(
        hit=bool(errors_m) and max(errors_m) <= HIT_M,
        errors_m=errors_m,
        extra=len(sources) > len(truth),
        confident=len(confident),
        confident_hits=int(np.sum(confident.min(axis=1) <= HIT_M)),
        blamed=bool(result.faults.keys() - take.faulty),
        bytes_per_node_s=result.bytes_per_node_s,
        inside=[
            _inside(source, truth[row.argmin()], axes)
            for source, row in zip(sources, distances_m, strict=True)
        ],
        named=take.faulty <= result.faults.keys() if take.faulty else None,
    )


def mark_tracks(
    estimates: Sequence[Estimate], simulation: Simulation, bytes_per_node_s: float
) -> Marks:
    """A hit has a median error within `HIT_M`, and one id for each talker that stays with them."""
    talkers = len(simulation.truth)
    blamed = any(estimate.faults for estimate in estimates)
    if not talkers:
        ghosts = [source for estimate in estimates for source in estimate.sources]
        confident = sum(ghost.confidence > CONFIDENT for ghost in ghosts)
        return Marks(None, (), bool(ghosts), confident, 0, blamed, bytes_per_node_s)
    score = score_tracks(simulation, estimates)
    return Marks(
        hit=score.median_error_m <= HIT_M and score.ids == talkers and not score.swaps,
        errors_m=score.errors_m,
        extra=score.ids > talkers,
        confident=score.confident,
        confident_hits=score.confident_hits,
        blamed=blamed,
        bytes_per_node_s=bytes_per_node_s,
    )


def summed(marks: Sequence[Marks], baseline_hits: Iterable[bool | None]) -> Row:
    errors_m = [error_m for each in marks for error_m in each.errors_m]
    return {
        "runs": len(marks),
        "hit_rate": _share(each.hit for each in marks),
        "median_m": round(float(np.median(errors_m)), 4) if errors_m else None,
        "srp_hit_rate": _share(baseline_hits),
        "extra_rate": _share(each.extra for each in marks),
        "sure": sum(each.confident for each in marks),
        "sure_hits": sum(each.confident_hits for each in marks),
        "named_rate": _share(each.named for each in marks),
        "blamed_rate": _share(each.blamed for each in marks),
        "inside_rate": _share(inside for each in marks for inside in each.inside),
        "bytes_per_node_s": round(np.mean([each.bytes_per_node_s for each in marks])),
    }


def _inside(source: Source, truth: Floats, axes: int) -> bool:
    """Whether the truth lies in the ellipsoid that should hold it with probability `COVERAGE`."""
    error = (truth - source.position)[:axes]
    distance = error @ np.linalg.solve(source.covariance[:axes, :axes], error)
    return bool(distance <= chi2.ppf(COVERAGE, axes))


def _share(answers: Iterable[bool | None]) -> float | None:
    given = [answer for answer in answers if answer is not None]
    return round(sum(given) / len(given), 4) if given else None
