"""From arrivals to a problem in metres, and to the guesses from which its descent starts."""

import numpy as np

from fusion_center.tdoa.least_squares import (
    DRIFT,
    NODE_VALUES,
    OFFSET,
    PLACE_VALUES,
    XYZ,
    Guesses,
    Problem,
)
from fusion_center.tdoa.multistart import WIDEST_SCALE_M
from fusion_center.tdoa.observations import Arrivals
from protocol.arrays import Floats
from protocol.room import MAX_SIDE_M

STARTS = 24  # of the descent, as many of them end in a poor minimum
UNKNOWN_M = 20.0  # the prior's deviation of a microphone's place, or of an offset
SCATTER_M = 0.2  # of the places at the start, so that they can part
PARTING = np.full(4, WIDEST_SCALE_M)  # the steps in which they do


def problem_of(
    arrivals: Arrivals, speed_of_sound: float, microphones: Floats, error_m: float, per_place: int
) -> Problem:
    """With the microphones known to `error_m`, from the places that have an equation to spare."""
    shape = len(arrivals.times_s), len(arrivals.names)
    delays_s = np.reshape(arrivals.delays_s, shape)
    useful = np.isfinite(delays_s).sum(axis=1) > per_place
    prior, deviations = np.zeros((2, len(microphones), NODE_VALUES))
    prior[:, XYZ], deviations[:, XYZ] = microphones, error_m
    deviations[:, OFFSET] = UNKNOWN_M
    prior[:, DRIFT] = np.multiply(arrivals.drifts, speed_of_sound)
    deviations[:, DRIFT] = np.multiply(arrivals.drift_errors, speed_of_sound)
    return Problem(
        ranges_m=speed_of_sound * np.nan_to_num(delays_s[useful]),
        leads_m=speed_of_sound * np.reshape(arrivals.leads_s, shape)[useful],
        heard=np.isfinite(delays_s[useful]),
        times_s=np.array(arrivals.times_s)[useful] - middle_s(arrivals),
        prior=prior,
        deviations=deviations,
        low=np.full(3, -MAX_SIDE_M),
        high=np.full(3, MAX_SIDE_M),
    )


def middle_s(arrivals: Arrivals) -> float:
    return float(np.mean(arrivals.times_s or [0]))


def level_ranges(problem: Problem) -> Floats:
    """With the likely drifts taken out, and NaN where nothing was heard."""
    ranges_m = problem.ranges_m + np.outer(problem.times_s, problem.prior[:, DRIFT])
    return np.where(problem.heard, ranges_m, np.nan)


def starts_of(
    problem: Problem, layouts: Floats, centres: Floats, random: np.random.Generator
) -> Guesses:
    """The sounds scattered about each centre, and the offsets that put them there on average."""
    ranges_m = level_ranges(problem)
    about_m = np.where(problem.heard, ranges_m - np.nanmean(ranges_m, axis=1, keepdims=True), 0)
    usual_m = np.median(about_m, axis=0)
    nodes = np.tile(problem.prior, (len(layouts), 1, 1))
    nodes[..., XYZ] = layouts
    nodes[..., OFFSET] = np.linalg.norm(layouts - centres[:, None], axis=2) - usual_m
    nodes[..., OFFSET] -= nodes[..., OFFSET].mean(axis=1, keepdims=True)
    places = np.zeros((len(layouts), len(ranges_m), PLACE_VALUES))
    places[..., XYZ] = centres[:, None] + random.normal(0, SCATTER_M, places[..., XYZ].shape)
    return problem.descend(Guesses(nodes, places), PARTING, places_only=True)
