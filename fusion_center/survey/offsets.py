"""Finds the clocks from sound at several places, with the microphones where they are stated."""

from dataclasses import replace

import numpy as np

from fusion_center.clocks.multilateration import BEYOND_M
from fusion_center.correlation import PLACE_ERROR_M
from fusion_center.survey.arrivals import Arrivals
from fusion_center.survey.judge import DIFFERENT_M, MORE, Bar, Judge, NotEnoughError, Solution
from fusion_center.survey.problems import STARTS, problem_of, starts_of
from fusion_center.survey.search import solutions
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
    try:
        return arrivals, _clocks(
            arrivals, layout, REPLACING if replacing or arrivals.is_walk else CLOCKS
        )
    except NotEnoughError as error:
        if error.misfit is None or len(arrivals.names) <= layout.nodes_needed + 2:
            raise
        rest = arrivals.without(error.misfit)
    return rest, _clocks(rest, layout, REPLACING)


def _clocks(arrivals: Arrivals, layout: Layout, bar: Bar) -> Solution:
    places = layout.microphones[[layout.names.index(name) for name in arrivals.names]]
    low, high = layout.bounds
    margin = BEYOND_M * (high > low)
    problem = problem_of(
        arrivals, layout.speed_of_sound, places, PLACE_ERROR_M, layout.nodes_needed
    )
    problem = replace(problem, low=low - margin, high=high + margin)
    judge = Judge(
        problem, arrivals.names, bar, unknowns=len(places) - 1, per_place=layout.nodes_needed
    )
    random = np.random.default_rng(0)
    starts = starts_of(
        problem, np.tile(places, (STARTS, 1, 1)), random.uniform(low, high, (STARTS, 3)), random
    )
    starts.places[..., :3] = starts.places[..., :3].clip(low, high)
    found = solutions(problem, starts, mirror_nodes=False)

    def differs(one: Floats, other: Floats) -> bool:
        return bool(np.std(one[:, 3] - other[:, 3]) > DIFFERENT_M)

    solution = judge.accept(found, differs, arrivals, layout.speed_of_sound)
    offsets_s = np.sqrt(solution.clock_covariance.diagonal()[: len(places)])
    if offsets_s.max() * layout.speed_of_sound > bar.error_m:
        raise NotEnoughError(f"the places so far are too alike to fix the clocks; {MORE}")
    return solution
