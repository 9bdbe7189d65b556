"""The likelihood's local maxima: many starts get a cheap pass, and ever fewer a dearer one."""

import math
from dataclasses import replace

import numpy as np

from fusion_center.localization import path_model
from fusion_center.localization.arrivals import Arrivals, responses
from fusion_center.localization.gauss_newton import MOVED_PLANE_COST, PLANES, XYZ
from fusion_center.localization.grid_search import distinct
from fusion_center.localization.position_fit import OUTSIDE_SCORE, Hypotheses, PositionFit
from protocol.arrays import Floats

# How far the positions may still be off in each round, and who goes on after the first two.
FIRST_SLACK_M, SECOND_SLACK_M, LAST_SLACK_M = 0.03, 0.025, 0.015
SECOND_SHARE, SECOND_GAP_M = 0.3, 0.04  # of the starts; and how far apart they must lie
LAST_SHARE, LAST_GAP_M = 0.15, 0.1
FEWEST_SECOND, FEWEST_LAST = 6, 3  # so that the best has rivals to be judged against
PASSES = 2  # in each round

# An echo is found only from near its true position, and the direct paths often leave that vague.
# So the best few starts are also tried at these z-scores along their two loosest axes.
SPREADS = np.array(
    [(0, 0, z) for z in (-2, -1.3, -0.65, 0.65, 1.3, 2)]
    + [(0, y, z) for y in (-1.2, 1.2) for z in (-1, 0, 1)]
)
SPREAD_SHARE, SPREAD_GAP_M = 0.02, 0.2  # of the starts; and how far apart they must lie
LEAST_SPREAD_M, MOST_SPREAD_M = 0.03, 0.3  # standard deviations

PLANE_MOVES_M = np.arange(-0.45, 0.46, 0.02)  # a wall may be mismeasured, or behind a shelf
ECHO_LAGS = 1000  # after the direct sound, in which its echoes are then sought

# No sound comes before the direct one, so a peak in these lags counts against the position.
EARLY_LAGS, EARLY_GAP = 400, 12
EARLY_Z = 3.0  # chance and the other channels' echoes reach this
EARLY_COST = 2.5  # in log likelihood, for each unit of z above that
BROKEN_COST = 8.0  # at most, as it may be the channel that is wrong


def local_maxima(fit: PositionFit, starts: Floats) -> Hypotheses:
    """Those that these `(starts, 3)` lead to."""
    count, (channels, paths, _) = len(starts), fit.ends.shape

    def passes(found: Hypotheses, slack_m: float) -> Hypotheses:
        for _ in range(PASSES):
            found = fit.step(found, slack_m, paths)
        return found

    values, nothing = np.hstack([starts, np.zeros((count, 1 + paths))]), np.zeros(count)
    found = Hypotheses(values, Arrivals.unknown(count, channels, paths), *[nothing] * 4)
    found = passes(_spread(fit.step(found, FIRST_SLACK_M, paths=1)), FIRST_SLACK_M)
    found = passes(
        found.best(max(math.ceil(SECOND_SHARE * count), FEWEST_SECOND), SECOND_GAP_M),
        SECOND_SLACK_M,
    )
    found = found.best(max(math.ceil(LAST_SHARE * count), FEWEST_LAST), LAST_GAP_M)
    if paths > 1:
        _move_planes(fit, found)
    found = passes(found, LAST_SLACK_M)
    early_costs = _early_costs(fit, found) * (not fit.correlations.is_narrowband)
    scores = found.scores - np.minimum(early_costs, BROKEN_COST).sum(axis=1)
    space = fit.neighbourhood.space
    scores[~space.contains(found.positions, space.slack_m)] = OUTSIDE_SCORE
    return replace(found, scores=scores, early_costs=early_costs)


def _spread(found: Hypotheses) -> Hypotheses:
    """These hypotheses, and copies of the best few across their uncertainty."""
    count = len(found.values)
    rows = distinct(found.positions, found.scores, SPREAD_GAP_M, math.ceil(SPREAD_SHARE * count))
    narrowing = np.diag(np.arange(PLANES) < 3) / MOST_SPREAD_M**2
    covariances = np.linalg.inv(found.information[rows] + narrowing)
    variances, axes = np.linalg.eigh(covariances[:, XYZ, XYZ])
    steps_m = SPREADS * np.maximum(np.sqrt(variances), LEAST_SPREAD_M)[:, None] @ axes.mT
    # The emission time and the slowness follow, so that the direct paths still fit.
    steps = steps_m @ np.linalg.solve(covariances[:, XYZ, XYZ], covariances[:, XYZ])
    found = found.take(np.concatenate([np.arange(count), rows.repeat(len(SPREADS))]))
    found.values[count:, :PLANES] += steps.reshape(-1, PLANES)
    return found


def _move_planes(fit: PositionFit, found: Hypotheses) -> None:
    """In place, each plane whose echoes clearly come from elsewhere."""
    z, expected = _residuals(fit, found, 0, ECHO_LAGS)
    lengths_m, _, slopes = fit.paths(found.values)
    # `(hypotheses, channels, planes, moves)`: each echo's detour, by the law of cosines.
    steps_m = 2 * (PLANE_MOVES_M - found.values[:, None, PLANES:, None])
    echoes_m = lengths_m[:, :, 1:, None]
    along_m = echoes_m * slopes[:, :, 1:, 3:]
    detours_m = (
        np.sqrt(np.abs(echoes_m**2 + steps_m * (along_m + steps_m))) - lengths_m[..., :1, None]
    )
    lags = (detours_m / fit.correlations.lag_m).clip(0, ECHO_LAGS - 1).astype(np.intp)
    heights = np.take_along_axis(z, lags.reshape(*lags.shape[:2], -1), axis=2).reshape(lags.shape)
    ratios = path_model.ratios(expected[..., 1:, None], heights)
    is_apart = detours_m > 2 * path_model.MERGED_M
    log_ratios = np.sum(is_apart * np.log1p(path_model.PRIORS.echo * (ratios - 1)), axis=1)
    stated = np.maximum(found.arrivals.planes[:, :, 1:].sum(axis=1), 0)
    is_moved = log_ratios.max(axis=2) > stated + MOVED_PLANE_COST
    found.values[:, PLANES:][is_moved] = PLANE_MOVES_M[log_ratios.argmax(axis=2)][is_moved]


def _early_costs(fit: PositionFit, found: Hypotheses) -> Floats:
    """By each channel's highest peak before its direct sound."""
    z, _ = _residuals(fit, found, EARLY_LAGS + EARLY_GAP, EARLY_LAGS)
    return np.asarray(EARLY_COST * np.maximum(z.max(axis=2) - EARLY_Z, 0))


def _residuals(fit: PositionFit, found: Hypotheses, lead: int, size: int) -> tuple[Floats, Floats]:
    """Each response less its paths, from `lead` lags before the direct sound; and their heights.

    Both are z-scores against the clutter.
    """
    lengths_m, lags, _ = fit.paths(found.values)
    starts = np.rint(lags[..., 0]).astype(np.intp) - lead
    z, norms = responses(
        fit.pairs, found.arrivals, np.arange(len(fit.ends)), starts, size, lead, True
    )
    strengths = found.arrivals.strengths[:, None, None] * norms[..., None]
    expected = strengths * path_model.gains(lengths_m)
    deviations = np.sqrt(1 + path_model.PRIORS.clutter * expected[..., :1] ** 2)
    return np.divide(z, deviations, dtype=np.float32), expected / deviations
