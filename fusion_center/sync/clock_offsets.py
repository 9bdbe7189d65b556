"""Finds the clocks from sound at several places, with the microphones where they are stated."""

from dataclasses import replace

import numpy as np

from fusion_center.localization.gcc import PLACE_ERROR_M
from fusion_center.tdoa.acceptance import DIFFERENT_M, MORE, Bar, Judge, NotEnoughError, Solution
from fusion_center.tdoa.least_squares import OFFSET, XYZ
from fusion_center.tdoa.multilateration import BEYOND_M
from fusion_center.tdoa.multistart import solutions
from fusion_center.tdoa.observations import Arrivals
from fusion_center.tdoa.problems import STARTS, problem_of, starts_of
from protocol.arrays import Floats
from protocol.layout import Layout

CLOCKS = Bar(spare=9, fitting=0.85, fitting_at_a_node=0.6, error_m=0.1)
REPLACING = replace(CLOCKS, spare=30)  # a lock, or from a walker, whose arrivals are rougher


def find_clocks(
    arrivals: Arrivals, layout: Layout, *, replacing: bool = False
) -> tuple[Arrivals, Solution]:
    """With the microphones at their stated places; also the arrivals, less any that misfit."""
    if len(arrivals.names) <= layout.nodes_needed:
        raise NotEnoughError(
            f"sound alone cannot align fewer than {layout.nodes_needed + 1} nodes: add one"
        )
    bar = REPLACING if replacing or arrivals.is_walk else CLOCKS
    try:
        return arrivals, _clocks(arrivals, layout, bar)
    except NotEnoughError as error:
        if error.misfit is None or len(arrivals.names) <= layout.nodes_needed + 2:
            raise
        rest = arrivals.without(error.misfit)
    return rest, _clocks(rest, layout, REPLACING)


def _clocks(arrivals: Arrivals, layout: Layout, bar: Bar) -> Solution:
    places, speed_of_sound = layout.places_of(arrivals.names), layout.speed_of_sound
    low, high = layout.bounds
    margin = BEYOND_M * (high > low)
    problem = problem_of(arrivals, speed_of_sound, places, PLACE_ERROR_M, layout.nodes_needed)
    problem = replace(problem, low=low - margin, high=high + margin)
    judge = Judge(problem, arrivals.names, bar, len(places) - 1, per_place=layout.nodes_needed)

    random = np.random.default_rng(0)
    centres = random.uniform(low, high, (STARTS, 3))
    starts = starts_of(problem, np.tile(places, (STARTS, 1, 1)), centres, random)
    starts.places[..., XYZ] = starts.places[..., XYZ].clip(low, high)
    found = solutions(problem, starts, mirror_nodes=False)

    solution = judge.accept(found, _differs, arrivals, speed_of_sound)
    errors_s = np.sqrt(solution.clock_covariance.diagonal()[: len(places)])
    if errors_s.max() * speed_of_sound > bar.error_m:
        raise NotEnoughError(f"the places so far are too alike to fix the clocks; {MORE}")
    return solution


def _differs(one: Floats, other: Floats) -> bool:
    return bool(np.std(one[:, OFFSET] - other[:, OFFSET]) > DIFFERENT_M)
