"""Compares the estimates of one trial with the truth."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import median

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import chi2

from fusion_center.localization.confidence import HIT_M, SURE
from fusion_center.stages import Estimate, Source
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from simulator.offline import Simulation
from sonomesh.offline.pipeline import Result
from sonomesh.studies.scenarios.faults import TrialInput
from sonomesh.studies.scenarios.meetings import Segment

COVERAGE = 0.95


@dataclass(frozen=True)
class Score:
    """One trial's. `None` stands for a measure that does not apply to its scene."""

    hit: bool | None
    errors_m: Sequence[float]
    sure_errors_m: Sequence[float]  # of the positions with a confidence over `SURE`
    extra: bool  # more positions, or track ids, than sources
    blamed: bool  # a healthy microphone was reported as faulty
    _: KW_ONLY
    hits: int = 0  # how many of the positions are within `HIT_M` of a source
    named: bool | None = None  # every faulty one was
    inside: Sequence[bool] = ()  # for each position, whether its ellipsoid holds the truth
    found: Sequence[bool] = ()  # for each source, whether some position hits it
    right_room: Sequence[bool] = ()  # for each position, whether it names the nearest source's room


@dataclass(frozen=True)
class TrackScore(Score):
    covered: float  # the share of the sounding talkers' time in which they had a position
    ids: int
    swaps: int  # how often an id went from one talker to another


def score_still(
    result: Result,
    given: TrialInput,
    truth: Floats,
    wanted: int | None = None,
    across: bool = False,
) -> Score:
    """Of n sources, the strongest n positions must hit them all; of `wanted` ones, any may.

    With `across`, distances count x and y alone.
    """
    sources = result.sources
    positions = np.reshape([source.position for source in sources], (-1, 3))
    compared = slice(2 if across else 3)
    distances_m = cdist(positions[:, compared], truth[:, compared])
    counted = distances_m[:, :wanted] if wanted else distances_m[: len(truth)]
    errors_m = counted.min(axis=0).tolist() if sources else []
    axes = 3 if given.layout.height is None else 2
    nearest = truth[distances_m.argmin(axis=1)]
    return Score(
        hit=bool(errors_m) and max(errors_m) <= HIT_M,
        errors_m=errors_m,
        sure_errors_m=distances_m[[s.confidence > SURE for s in sources]].min(axis=1).tolist(),
        extra=len(sources) > len(truth),
        blamed=bool(result.faults.keys() - given.faulty),
        hits=int(np.sum(distances_m.min(axis=1) <= HIT_M)),
        named=given.faulty <= result.faults.keys() if given.faulty else None,
        inside=[is_inside(*pair, axes) for pair in zip(sources, nearest, strict=True)],
        found=(distances_m.min(axis=0, initial=math.inf)[:wanted] <= HIT_M).tolist(),
        right_room=[
            source.room == given.layout.room_at(true).name
            for source, true in zip(sources, nearest, strict=True)
            if source.room
        ],
    )


def score_tracks(simulation: Simulation, estimates: Iterable[Estimate]) -> TrackScore:
    """Each position is compared with the nearest talker, at the time of its estimate.

    A hit has a median error within `HIT_M`, and one id for each talker that stays with them.
    """
    errors_m, sure_errors_m = [], []
    talker_of: dict[int, int] = {}
    sounding = found = swaps = faults = 0
    for estimate in estimates:
        truth = simulation.truth_at(estimate.sample)
        for source in estimate.sources:
            distances_m = [math.dist(source.position, true.position) for true in truth]
            talker = int(np.argmin(distances_m or [0]))
            swaps += talker_of.get(source.id, talker) != talker
            talker_of[source.id] = talker
            errors_m.append(min(distances_m, default=math.inf))
            if source.confidence > SURE:
                sure_errors_m.append(errors_m[-1])
        located = {talker_of[source.id] for source in estimate.sources}
        sounding += sum(true.sounding for true in truth)
        found += sum(true.sounding for talker, true in enumerate(truth) if talker in located)
        faults += len(estimate.faults)
    ids, talkers = len(talker_of), len(simulation.truth)
    hit = ids == talkers and not swaps and median(errors_m) <= HIT_M if talkers else None
    extra, covered = ids > talkers, found / max(sounding, 1)
    hits = sum(error_m <= HIT_M for error_m in errors_m)
    return TrackScore(
        hit, errors_m, sure_errors_m, extra, faults > 0, covered, ids, swaps, hits=hits
    )


def errors_by_second(
    estimates: Iterable[Estimate], scored: Sequence[Segment], start_s: float
) -> tuple[list[float], list[float]]:
    """Errors in m: of each second's most confident position (or infinity), and of all sure ones."""
    ends_s = np.cumsum([segment.audio.shape[1] for segment in scored]) / SAMPLE_RATE
    best = [(0.0, math.inf)] * (int(ends_s[-1]) - 1)  # the last second is still on its way
    sure_errors_m = []
    for estimate in estimates:
        time_s = estimate.time_s - start_s
        if 0 <= time_s < len(best):
            index = int(ends_s.searchsorted(time_s))
            truth = scored[index].position_at(time_s - (ends_s[index - 1] if index else 0))
            found = [(s.confidence, math.dist(s.position, truth)) for s in estimate.sources]
            best[int(time_s)] = max([best[int(time_s)], *found])
            sure_errors_m += [error_m for confidence, error_m in found if confidence > SURE]
    return [error_m for _, error_m in best], sure_errors_m


def is_inside(source: Source, truth: Floats, axes: int) -> bool:
    """Whether the truth lies in the ellipsoid that should hold it with probability `COVERAGE`."""
    error = (truth - source.position)[:axes]
    distance = error @ np.linalg.solve(source.covariance[:axes, :axes], error)
    return bool(distance <= chi2.ppf(COVERAGE, axes))
