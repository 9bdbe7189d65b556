"""From arrivals to a problem in metres, and to the guesses from which its descent starts."""

import numpy as np

from fusion_center.survey.arrivals import Arrivals
from fusion_center.survey.descent import Guesses, Problem
from protocol.arrays import Floats
from protocol.layout import MAX_SIDE_M

STARTS = 24
UNKNOWN_M = 20.0  # the prior's deviation of a microphone's place, or of an offset
SCATTER_M = 0.2  # of the places at the start, so that they can part


def problem_of(
    arrivals: Arrivals, speed_of_sound: float, microphones: Floats, error_m: float, per_place: int
) -> Problem:
    delays_s = np.array(arrivals.delays_s).reshape(-1, len(arrivals.names))
    useful = np.isfinite(delays_s).sum(axis=1) > per_place
    delays_s, times_s = delays_s[useful], np.array(arrivals.times_s)[useful]
    prior, deviations = np.zeros((2, len(microphones), 5))
    prior[:, :3], prior[:, 4] = microphones, np.multiply(arrivals.drifts, speed_of_sound)
    deviations[:, :3], deviations[:, 3] = error_m, UNKNOWN_M
    deviations[:, 4] = np.multiply(arrivals.drift_errors, speed_of_sound)
    far = np.full(3, MAX_SIDE_M)
    ranges_m, heard = speed_of_sound * np.nan_to_num(delays_s), np.isfinite(delays_s)
    leads_m = speed_of_sound * np.reshape(arrivals.leads_s, (len(useful), len(prior)))[useful]
    return Problem(
        ranges_m, leads_m, heard, times_s - middle_s(arrivals), prior, deviations, -far, far
    )


def middle_s(arrivals: Arrivals) -> float:
    return float(np.mean(arrivals.times_s or [0]))


def level_ranges(problem: Problem) -> Floats:
    """With the likely drifts taken out, and NaN where nothing was heard."""
    ranges_m = problem.ranges_m + np.outer(problem.times_s, problem.prior[:, 4])
    return np.where(problem.heard, ranges_m, np.nan)


def starts_of(
    problem: Problem, layouts: Floats, centres: Floats, random: np.random.Generator
) -> Guesses:
    """The sounds scattered about each centre, and the offsets that put them there on average."""
    ranges_m = level_ranges(problem)
    about_m = np.where(problem.heard, ranges_m - np.nanmean(ranges_m, axis=1, keepdims=True), 0)
    usual_m = np.median(about_m, axis=0)
    nodes = np.tile(problem.prior, (len(layouts), 1, 1))
    nodes[..., :3] = layouts
    nodes[..., 3] = np.linalg.norm(layouts - centres[:, None], axis=2) - usual_m
    nodes[..., 3] -= nodes[..., 3].mean(axis=1, keepdims=True)
    places = np.zeros((len(layouts), len(ranges_m), 4))
    places[..., :3] = centres[:, None] + random.normal(0, SCATTER_M, places[..., :3].shape)
    return problem.descend(Guesses(nodes, places), np.full(4, 1.5), places_only=True)
