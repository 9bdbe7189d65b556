"""Finds the microphones' places, and their clocks, from sound at many places."""

from dataclasses import replace

import numpy as np

from fusion_center.localization.array_geometry import spreads_m
from fusion_center.tdoa.acceptance import (
    DIFFERENT_M,
    MORE,
    RIVAL_COST,
    Bar,
    Judge,
    NotEnoughError,
    Solution,
)
from fusion_center.tdoa.least_squares import PLACE_VALUES, XYZ, Guesses, Problem
from fusion_center.tdoa.multistart import solutions
from fusion_center.tdoa.observations import Arrivals
from fusion_center.tdoa.problems import STARTS, UNKNOWN_M, level_ranges, problem_of, starts_of
from fusion_center.tdoa.procrustes import largest_move_m
from protocol.arrays import Floats, centring

SURVEY = Bar(spare=30, fitting=0.88, fitting_at_a_node=0.7, error_m=0.06)
RIGID_MOTIONS = 6  # three shifts and three turns, which no sound tells
ONE_CLOCK = np.array([0, 0, 0, 1e-4, 1e-6])  # deviations that hold an offset and a drift still
SWING_DEVIATIONS = 3.2  # in the whole swing of a value that is spread evenly
LEVEL_M = 0.07  # places that spread less than this across a plane are at one height

ON_A_LINE = f"the places lie on one line; {MORE}"
AT_ONE_HEIGHT = "the places are all at one height; go on, high and low"
FLAT_PLACES = {(1, 0, 0): ON_A_LINE, (1, 1, 0): AT_ONE_HEIGHT}  # by the axes that are left free


def find_microphones(
    arrivals: Arrivals, speed_of_sound: float, rough: Floats | None = None
) -> Solution:
    """Up to a rigid motion and a mirror. `rough` places of them all serve as further starts."""
    count = len(arrivals.names)
    if count <= PLACE_VALUES:
        raise NotEnoughError(f"a survey needs five microphones or more, and {count} are heard")
    problem = problem_of(arrivals, speed_of_sound, np.zeros((count, 3)), UNKNOWN_M, PLACE_VALUES)
    shape_unknowns, offset_unknowns = 3 * count - RIGID_MOTIONS, count - 1
    judge = Judge(problem, arrivals.names, SURVEY, shape_unknowns + offset_unknowns, PLACE_VALUES)
    starts = _starts(problem, rough)
    found = solutions(problem, starts, mirror_nodes=True)

    # The channels of one recorder have no offsets, and the answer is the better for knowing it.
    prior = np.outer(arrivals.one_clock_s, [0, 0, 0, speed_of_sound, 0])
    deviations = np.where(ONE_CLOCK, ONE_CLOCK, problem.deviations)
    tied = replace(problem, prior=prior, deviations=deviations)
    tied_starts = replace(starts, nodes=np.where(ONE_CLOCK, prior, starts.nodes))
    one_clock = solutions(tied, tied_starts, mirror_nodes=True)
    # Free offsets always fit somewhat better, so each must gain 2, as by Akaike.
    if tied.costs(one_clock)[0] < problem.costs(found)[0] + RIVAL_COST + 2 * count:
        judge, found = replace(judge, problem=tied, unknowns=shape_unknowns), one_clock
    try:
        return _sharp(judge.accept(found, _differs, arrivals, speed_of_sound), arrivals.names)
    except NotEnoughError as error:
        raise _flatness(replace(judge, problem=problem), starts) or error from None


def _starts(problem: Problem, rough: Floats | None) -> Guesses:
    """Ever further from a rough shape."""
    random, shape = np.random.default_rng(0), _rough_shape(problem)
    size_m = spreads_m(shape)[0]
    scatters_m = size_m * np.linspace(0.05, 1, STARTS)[:, None, None]
    layouts = shape + scatters_m * random.normal(size=(STARTS, *shape.shape))
    if rough is not None:
        layouts[-STARTS // 4 :] = rough - rough.mean(axis=0)
    return starts_of(problem, layouts, random.normal(0, size_m / 5, (STARTS, 3)), random)


def _rough_shape(problem: Problem) -> Floats:
    """Two nodes' difference in range swings by twice their distance, as a source goes round."""
    ranges_m = level_ranges(problem)
    gaps_m = np.ma.masked_invalid(ranges_m[:, :, None] - ranges_m[:, None])
    squares = (SWING_DEVIATIONS * gaps_m.std(axis=0).filled(0) / 2) ** 2
    less_mean = centring(len(squares))
    variances, axes = np.linalg.eigh(-less_mean @ squares @ less_mean / 2)  # classical scaling
    return np.asarray(axes[:, :-4:-1] * np.sqrt(np.abs(variances[:-4:-1])))


def _differs(one: Floats, other: Floats) -> bool:
    return largest_move_m(other[:, XYZ], one[:, XYZ]) > DIFFERENT_M


def _sharp(solution: Solution, names: list[str]) -> Solution:
    if spreads_m(solution.places)[-1] < LEVEL_M:
        raise NotEnoughError(AT_ONE_HEIGHT)
    if (error_m := solution.errors_m.max()) > SURVEY.error_m:
        name = names[solution.errors_m.argmax()]
        raise NotEnoughError(
            f"{name} is known only to {100 * error_m:.0f} cm; go on near it, high and low"
        )
    return solution


def _flatness(judge: Judge, starts: Guesses) -> NotEnoughError | None:
    """Flat places fit many bent shapes too, so only a fit that holds them flat tells."""
    for axes, need in FLAT_PLACES.items():
        flat = replace(judge.problem, low=judge.problem.low * axes, high=judge.problem.high * axes)
        if judge.is_fitted_by(solutions(flat, starts, mirror_nodes=False)):
            return NotEnoughError(need)
    return None
