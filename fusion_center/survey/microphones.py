"""Array self-calibration: the microphones' positions and clocks, from sources at many positions."""

from dataclasses import replace

import numpy as np

from fusion_center.localization.array_geometry import spreads_m
from fusion_center.tdoa.acceptance import (
    MORE,
    RIVAL_COST,
    AcceptanceTest,
    Criteria,
    NotEnoughError,
    Solution,
)
from fusion_center.tdoa.least_squares import SOURCE_VALUES, UNKNOWN_M, XYZ, Guesses, Problem
from fusion_center.tdoa.multistart import STARTS, initial_guesses, local_minima
from fusion_center.tdoa.observations import Arrivals
from fusion_center.tdoa.procrustes import largest_move_m
from protocol.arrays import Floats, centring

SURVEY = Criteria(redundancy=30, inlier_share=0.88, node_inlier_share=0.7)
WORST_ERROR_M = 0.06  # predicted for a microphone
RIGID_MOTIONS = 6  # three shifts and three rotations, which no sound tells
ONE_CLOCK = np.array([0, 0, 0, 1e-4, 1e-6])  # standard deviations that fix an offset and a drift
RANGE_STDS = 3.2  # standard deviations in the whole range of a value that is spread evenly
LEVEL_M = 0.07  # sources that spread less than this across a plane are at one height

ON_A_LINE = f"the positions lie on one line; {MORE}"
AT_ONE_HEIGHT = "the positions are all at one height; go on, high and low"
DEGENERATE = {(1, 0, 0): ON_A_LINE, (1, 1, 0): AT_ONE_HEIGHT}  # by the axes that are left free


def find_microphones(arrivals: Arrivals, speed_m_s: float, rough: Floats | None = None) -> Solution:
    """The array up to a rigid motion and a reflection, or `NotEnoughError`.

    `rough` positions `(microphones, 3)` serve as further starts.
    """
    count = len(arrivals.names)
    if count <= SOURCE_VALUES:
        raise NotEnoughError(f"a survey needs five microphones or more, and {count} are heard")
    free = Problem.of(arrivals, speed_m_s, np.zeros((count, 3)), UNKNOWN_M, SOURCE_VALUES)
    shape_unknowns, offset_unknowns = 3 * count - RIGID_MOTIONS, count - 1
    test = AcceptanceTest(free, arrivals, SURVEY, shape_unknowns + offset_unknowns, SOURCE_VALUES)
    starts = _starts(free, rough)
    found = local_minima(free, starts, mirror_nodes=True)

    # The channels of one recorder have no offsets, and the answer is the better for knowing it.
    prior = np.outer(arrivals.one_clock_s, [0, 0, 0, speed_m_s, 0])
    tied = replace(free, prior=prior, prior_stds=np.where(ONE_CLOCK, ONE_CLOCK, free.prior_stds))
    tied_starts = Guesses(np.where(ONE_CLOCK, prior, starts.nodes), starts.sources)
    one_clock = local_minima(tied, tied_starts, mirror_nodes=True)
    # Free offsets always fit somewhat better, so each must gain 2: Akaike's criterion.
    if tied.costs(one_clock)[0] < free.costs(found)[0] + RIVAL_COST + 2 * count:
        test, found = replace(test, problem=tied, node_unknowns=shape_unknowns), one_clock
    try:
        return _if_precise(test.accept(found, _distance_m, speed_m_s), arrivals.names)
    except NotEnoughError:
        # Sources on a line or plane fit many bent shapes too, so only a fit held flat tells.
        for axes, need in DEGENERATE.items():
            flat = replace(free, low=np.multiply(free.low, axes), high=np.multiply(free.high, axes))
            if replace(test, problem=free).has_enough_inliers(local_minima(flat, starts)):
                raise NotEnoughError(need) from None
        raise


def _starts(problem: Problem, rough: Floats | None) -> Guesses:
    """Ever further from the shape that MDS gives."""
    random, shape = np.random.default_rng(0), _mds_shape(problem)
    size_m = spreads_m(shape)[0]
    scatters_m = size_m * np.linspace(0.05, 1, STARTS)[:, None, None]
    arrays = shape + scatters_m * random.normal(size=(STARTS, *shape.shape))
    if rough is not None:
        arrays[-STARTS // 4 :] = rough - rough.mean(axis=0)
    return initial_guesses(problem, arrays, random.normal(0, size_m / 5, (STARTS, 3)), random)


def _mds_shape(problem: Problem) -> Floats:
    """Classical multidimensional scaling (Torgerson 1952) of the microphones' distances.

    As a source goes round two microphones, their range difference spans twice their distance.
    """
    ranges_m = problem.ranges_without_drift_m()
    gaps_m = np.ma.masked_invalid(ranges_m[:, :, None] - ranges_m[:, None])
    squares = (RANGE_STDS * gaps_m.std(axis=0).filled(0) / 2) ** 2
    variances, axes = np.linalg.eigh(-centring(len(squares)) @ squares @ centring(len(squares)) / 2)
    return np.asarray(axes[:, :-4:-1] * np.sqrt(np.abs(variances[:-4:-1])))


def _distance_m(one: Floats, other: Floats) -> float:
    return largest_move_m(other[:, XYZ], one[:, XYZ])


def _if_precise(solution: Solution, names: list[str]) -> Solution:
    if spreads_m(solution.sources)[-1] < LEVEL_M:
        raise NotEnoughError(AT_ONE_HEIGHT)
    if (error_m := solution.errors_m.max()) > WORST_ERROR_M:
        known = f"{names[solution.errors_m.argmax()]} is known only to {100 * error_m:.0f} cm"
        raise NotEnoughError(f"{known}; go on near it, high and low")
    return solution
