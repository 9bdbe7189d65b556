"""Array self-calibration: the microphones' positions and clocks, from sources at many positions."""

from dataclasses import replace

import numpy as np

from fusion_center.localization.array_geometry import spreads_m
from fusion_center.tdoa.acceptance import (
    MORE,
    RIVAL_COST,
    AcceptanceTest,
    NotEnoughError,
    Solution,
)
from fusion_center.tdoa.fit import Fit
from fusion_center.tdoa.least_squares import SOURCE_VALUES, UNKNOWN_M, XYZ, Guesses, Problem
from fusion_center.tdoa.multistart import (
    FROM_NEAR,
    REFINED,
    STARTS,
    initial_guesses,
    local_minima,
    ranked,
    searched_again,
)
from fusion_center.tdoa.observations import Arrivals
from fusion_center.tdoa.procrustes import largest_move_m
from protocol.arrays import Floats, centring

REDUNDANCY = 30  # equations beyond the unknowns
WORST_ERROR_M = 0.08  # predicted for a microphone, of the part that more claps would lessen
WORST_MEDIAN_M = 0.15  # of the microphones' whole errors, with the bias
RIGID_MOTIONS = 6  # three shifts and three rotations, which no sound tells
ONE_CLOCK = np.array([0, 0, 0, 1e-4, 1e-6])  # standard deviations that fix an offset and a drift
ONE_CRYSTAL = np.array([0, 0, 0, 0, 1e-6])  # and a drift alone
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
    shape_unknowns = 3 * count - RIGID_MOTIONS
    unknowns = shape_unknowns + count - 1, SOURCE_VALUES
    test, starts = AcceptanceTest(free, arrivals, REDUNDANCY, unknowns), _starts(free, rough)
    fit = Fit(free, local_minima(free, starts, mirror_nodes=True), *unknowns).with_fitted_noise()

    # Channels that share a crystal have no drifts, and those of one recorder no offsets either.
    # The answer is the better for knowing it. Free values always fit somewhat better, so each must
    # gain 2: Akaike's criterion.
    steady, seeds = _tied(free, ONE_CRYSTAL, 0.0, fit.minima.take(list(range(REFINED))))
    minima = searched_again(steady, ranked(steady, steady.descend(seeds, FROM_NEAR)))
    fit = _simpler(fit, replace(fit, problem=steady, minima=minima), 2 * count)
    prior = np.outer(arrivals.one_clock_s, [0, 0, 0, speed_m_s, 0])
    tied, seeds = _tied(free, ONE_CLOCK, prior, starts)
    minima = local_minima(tied, seeds, mirror_nodes=True)
    fit = _simpler(fit, Fit(tied, minima, shape_unknowns, SOURCE_VALUES), RIVAL_COST + 2 * count)
    try:
        return _if_precise(test.accept(fit, _distance_m, speed_m_s), fit, arrivals.names)
    except NotEnoughError:
        # Sources on a line or plane fit many bent shapes too, so only a fit held flat tells.
        for axes, need in DEGENERATE.items():
            flat = replace(free, low=np.multiply(free.low, axes), high=np.multiply(free.high, axes))
            held = Fit(flat, local_minima(flat, starts), *unknowns).under(fit.problem.noise)
            freed = count + (3 - sum(axes)) * len(free.heard)
            margin = (RIVAL_COST + 2 * freed) / fit.problem.noise.design_effect
            if test.beats_chance(held) and held.cost < fit.cost + margin:
                raise NotEnoughError(need) from None
        raise


def _tied(
    problem: Problem, stds: Floats, values: Floats | float, starts: Guesses
) -> tuple[Problem, Guesses]:
    """Both with the nodes held at these values, in the columns where `stds` is not 0."""
    prior, prior_stds = (
        np.where(stds, values, problem.prior),
        np.where(stds, stds, problem.prior_stds),
    )
    tied = replace(problem, prior=prior, prior_stds=prior_stds)
    return tied, Guesses(np.where(stds, prior, starts.nodes), starts.sources)


def _simpler(fit: Fit, simple: Fit, margin: float) -> Fit:
    """The simple one, unless it costs this much more. Unseen bias widens the margin."""
    margin *= fit.inflation / fit.problem.noise.design_effect
    is_enough = simple.under(fit.problem.noise).cost < fit.cost + margin
    return simple.with_fitted_noise() if is_enough else fit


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


def _if_precise(solution: Solution, fit: Fit, names: list[str]) -> Solution:
    if spreads_m(solution.sources)[-1] < LEVEL_M:
        raise NotEnoughError(AT_ONE_HEIGHT)
    errors_m = solution.errors_m
    if errors_m.max() > WORST_ERROR_M * fit.inflation**0.5 or np.median(errors_m) > WORST_MEDIAN_M:
        known = f"{names[errors_m.argmax()]} is known only to {100 * errors_m.max():.0f} cm"
        raise NotEnoughError(f"{known}; go on near it, high and low")
    return solution
