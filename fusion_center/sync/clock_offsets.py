"""Blind synchronisation: the clocks by TDOA least squares, from sounds at several positions."""

import math
from collections.abc import Collection

import numpy as np

from fusion_center.sync.acoustic_update import MICROPHONE_M, NOISE_S, UNKNOWN_S
from fusion_center.sync.clock_model import DRIFT
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.acceptance import MORE, AcceptanceTest, NotEnoughError, Solution
from fusion_center.tdoa.fit import Fit
from fusion_center.tdoa.least_squares import OFFSET, XYZ, Problem
from fusion_center.tdoa.multistart import STARTS, initial_guesses, local_minima
from fusion_center.tdoa.observations import LEAST_DRIFT, Arrivals
from protocol.layout import Layout

USUAL = 5  # equations beyond the unknowns: what five seats give with two spare nodes
STRICT = 30  # for a walker's noisier TDOAs, or once a node has been left out to make them fit
RIVAL_COST = 9.2  # in χ², so odds of 100: unlike a survey, clocks are checked by each later sound
LEAST_SPAN = 0.2  # of the array's, by the sources: misjudged drifts spread a still one over less
WORST_ERROR_M = 0.1  # a clock's predicted standard deviation, as a distance


def find_clocks(arrivals: Arrivals, layout: Layout) -> tuple[Arrivals, Solution]:
    """The arrivals, less any one node that does not fit, and their solution.

    The microphones are taken to be where the layout says. Raises `NotEnoughError`.
    """
    if need := too_few_nodes(len(arrivals.names), layout):
        raise NotEnoughError(need)
    try:
        return arrivals, _solve(arrivals, layout, STRICT if arrivals.is_walk else USUAL)
    except NotEnoughError as error:
        if error.worst_node is None or len(arrivals.names) <= layout.nodes_needed + 2:
            raise
        rest = arrivals.without(error.worst_node)
    return rest, _solve(rest, layout, STRICT)


def too_few_nodes(count: int, layout: Layout) -> str | None:
    """What to do if no sound could align so few nodes."""
    fewest = layout.nodes_needed + 1
    return (
        f"sound alone cannot align fewer than {fewest} nodes: add one" if count < fewest else None
    )


def from_solution(
    state: SyncState, arrivals: Arrivals, solution: Solution, anew: Collection[str] = ()
) -> SyncState:
    """A copy of the state in which these arrivals were taken, corrected by their solution.

    What sound told before is forgotten: of their nodes, and of the nodes or subarrays in `anew`.
    """
    state = state.unconfirmed({*arrivals.names, *anew})
    model, clocks = state.model, [state.model.clocks[name] for name in arrivals.names]
    sums = [model.offset_weights(clock, arrivals.time_s) for clock in clocks]
    sums += [{("drift", clock): 1.0} for clock in clocks]
    # Sound tells nothing of an offset or a drift that all the clocks share.
    common = np.kron(np.diag([UNKNOWN_S, DRIFT]) ** 2, np.ones((len(clocks),) * 2))
    floor = np.diag(np.repeat([NOISE_S, LEAST_DRIFT], len(clocks)) ** 2)
    corrections = np.concatenate([solution.offsets_s, solution.drifts])
    model.filter.update(
        model.filter.rows(sums), corrections, solution.clock_covariance + common + floor
    )
    state.confirm(arrivals.names)
    return state


def _solve(arrivals: Arrivals, layout: Layout, redundancy: int) -> Solution:
    microphones, speed_m_s = layout.positions_of(arrivals.names), layout.speed_of_sound
    low, high = layout.bounds
    problem = Problem.of(arrivals, speed_m_s, microphones, MICROPHONE_M, layout.nodes_needed)
    problem, random = problem.within(low, high), np.random.default_rng(0)
    unknowns = len(microphones) - 1, layout.nodes_needed
    test = AcceptanceTest(problem, arrivals, redundancy, unknowns)
    starts = initial_guesses(problem, microphones, random.uniform(low, high, (STARTS, 3)), random)
    starts.sources[..., XYZ] = starts.sources[..., XYZ].clip(low, high)
    fit = Fit(problem, local_minima(problem, starts), *unknowns).with_fitted_noise()
    solution = test.accept(
        fit, lambda a, b: float(np.std((a - b)[:, OFFSET])), speed_m_s, RIVAL_COST
    )
    worst_s = np.sqrt(solution.clock_covariance.diagonal()[: len(microphones)].max())
    span_m, array_m = (math.hypot(*np.ptp(own, axis=0)) for own in (solution.sources, microphones))
    if worst_s * speed_m_s > WORST_ERROR_M or span_m < LEAST_SPAN * array_m:
        raise NotEnoughError(f"the positions so far are too alike to fix the clocks; {MORE}")
    return solution
