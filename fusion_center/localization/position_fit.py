"""Fits positions by expectation-maximisation: infer the arrivals, then solve for the source.

The likelihood has many local maxima. So many starts get a cheap pass, and ever fewer a dearer one.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fusion_center.localization import path_model
from fusion_center.localization.arrivals import (
    LATE_WINDOW,
    WINDOW,
    Arrivals,
    Evidence,
    Pairs,
    responses,
    update,
)
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.grid_search import distinct
from protocol.arrays import Flags, Floats, Integers
from protocol.layout import Layout

# The columns of a hypothesis: its position, the emission time as a distance, the share by which
# sound is slower than stated, and how much further out than stated each plane is.
XYZ, EMISSION, SLOWNESS, PLANES = slice(3), 3, 4, 5
SAME_TDOA_M = 0.06  # RMS: so are those whose TDOAs differ by less than a peak's width
APART_M = 0.25  # sources nearer than this are one

# Standard deviations.
SLOWNESS_ERROR = 0.006  # 3.5 °C
PLANE_ERROR_M = 0.03  # of a wall, the floor or the ceiling
ECHO_ERROR_M = 0.012  # that an echo's path has beyond the direct one's: no wall is quite flat
HEIGHT_ERROR_M = 0.05  # of a mouth about a height that is given
BEYOND_M = 1.5  # that sources spread further about the microphones' centre than those do
OUTSIDE_SCORE = -1e3
NEAR_M = 0.1  # a position this near is a hit
STEP_M = 0.1  # damps a step of Gauss–Newton, as an echo is lost beyond that

ANY_SIGN = 0.4  # the prior of a negative peak, for a narrowband sound
OTHER_HEIGHT = 0.05  # the probability that a source is not at the height given: someone stands up
ECHO_REDUNDANCY = 3.0  # a microphone's echoes share its error of position, so each counts less
PEAK_BLUR = 1.5  # a peak's timing error, in units of 1 / (wavenumber · z-score)
# No sound comes before the direct one. A peak there counts against the position.
EARLY_LAGS, EARLY_GAP = 400, 12
EARLY_Z = 3.0  # chance and the other channels' echoes reach this
EARLY_COST = 2.5  # in log likelihood, for each unit of z above that
BROKEN_COST = 8.0  # at most, as it may be the channel that is wrong


class Round(NamedTuple):
    """Passes over the best `share` of the starts that lie `gap_m` apart."""

    share: float
    gap_m: float
    slacks_m: tuple[float, ...]  # how far the positions may still be off, at each pass


FIRST_SLACK_M = 0.03  # half a fine cell
ROUNDS = (
    Round(1, 0, (0.03, 0.03)),
    Round(0.3, 0.04, (0.025, 0.025)),
    Round(0.15, 0.1, (0.015,) * 2),
)
# An echo is found only from near its true position, and the direct paths often leave that vague.
# So the best few are also tried at these z-scores along their two loosest axes.
SPREAD_STARTS, SPREAD_GAP_M, LEAST_SPREAD_M = 2, 0.2, 0.03
MOST_SPREAD_M = 0.3
SPREADS = np.array(
    [(0, 0, z) for z in (-2, -1.3, -0.65, 0.65, 1.3, 2)]
    + [(0, y, z) for y in (-1.2, 1.2) for z in (-1, 0, 1)]
)


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """Positions with their inferred arrivals. The first axis of each array is the hypothesis.

    Attributes:
        values: `(hypotheses, 4 + paths)`: see `XYZ`, `EMISSION`, `SLOWNESS` and `PLANES`.
        information: The inverse of their covariance.
        scores: The log of the posterior mass of each, against there being no source.
        misfits: The weighted sum of the squared residuals of its arrivals.
        early_costs: `(hypotheses, channels)`, what peaks before the direct sound cost.
    """

    values: Floats
    arrivals: Arrivals
    information: Floats
    scores: Floats
    misfits: Floats
    early_costs: Floats

    @property
    def positions(self) -> Floats:
        return self.values[:, XYZ]

    @property
    def degrees(self) -> Floats:
        """About how many independent arrivals each rests on."""
        counts = self.arrivals.probabilities.sum(axis=1)
        return np.asarray(counts[:, 0] + counts[:, 1:].sum(axis=1) / ECHO_REDUNDANCY)

    def take(self, rows: Integers | list[int]) -> Self:
        arrivals = Arrivals._make(each[rows] for each in self.arrivals)
        rest = (
            each[rows] for each in (self.information, self.scores, self.misfits, self.early_costs)
        )
        return type(self)(self.values[rows], arrivals, *rest)

    def best(self, count: int, gap_m: float) -> Self:
        """The best first, with none near a better one."""
        return self.take(distinct(self.positions, self.scores, gap_m, count))


@dataclass(frozen=True, eq=False)
class PositionFit:
    """For one window's correlations, heard at `microphones`: `(channels, 3)` of the layout's."""

    correlations: Correlations
    layout: Layout
    microphones: Floats
    echoes: bool
    taken: tuple[Floats, ...] = ()  # positions of other sources, which are ruled out

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs.of(self.correlations)

    @cached_property
    def ends(self) -> Floats:
        """Each microphone and its images in the planes, `(channels, paths, 3)`."""
        images = self.layout.propagation.images(self.microphones)
        return images if self.echoes and not self.correlations.is_narrowband else images[:, :1]

    @cached_property
    def _priors(self) -> path_model.Priors:
        priors = path_model.PRIORS
        return priors._replace(inverted=ANY_SIGN) if self.correlations.is_narrowband else priors

    @cached_property
    def _expected(self) -> tuple[Floats, Floats]:
        """The mean and precision of a source's position, before any sound."""
        return self.microphones.mean(axis=0), (self.microphones.std(axis=0) + BEYOND_M) ** -2

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        (low, high), slack_m = self.layout.space.bounds, self.layout.space.slack_m
        return low - slack_m / 2, high + slack_m / 2

    def search(self, starts: Floats) -> Hypotheses:
        """The local maxima that these `(starts, 3)` lead to, the best first."""
        count, (channels, paths, _) = len(starts), self.ends.shape
        values, nothing = np.pad(starts, ((0, 0), (0, 1 + paths))), np.zeros(count)
        found = Hypotheses(values, Arrivals.unknown(count, channels, paths), *[nothing] * 4)
        found = self._spread(self.step(found, FIRST_SLACK_M, paths=1))
        for share, gap_m, slacks_m in ROUNDS:
            found = found.best(math.ceil(share * count), gap_m) if share < 1 else found
            for slack_m in slacks_m:
                found = self.step(found, slack_m, paths)
        early_costs = self._early_costs(found) * (not self.correlations.is_narrowband)
        scores = found.scores - np.minimum(early_costs, BROKEN_COST).sum(axis=1)
        scores[~self.layout.space.contains(found.positions, self.layout.space.slack_m)] = (
            OUTSIDE_SCORE
        )
        return replace(found, scores=scores, early_costs=early_costs).best(count, 0)

    def step(self, found: Hypotheses, slack_m: float, paths: int) -> Hypotheses:
        """Update the arrivals in place, and take a step of weighted least squares on them."""
        values, arrivals, lag_m = found.values, found.arrivals, self.correlations.lag_m
        lengths_m, slopes = self.geometry(values, paths)
        predicted = self.predicted(values, lengths_m)
        gains, windows = path_model.gains(lengths_m), self.windows(slack_m)
        update(self.pairs, evidence(), self._priors, predicted, gains, windows, arrivals)

        count, size = len(values), slopes.shape[-1]
        residuals_m = (arrivals.lags[..., :paths] - predicted).reshape(count, -1) * lag_m
        heights = arrivals.heights[..., :paths] + 1e-3
        variances = (PEAK_BLUR / self.correlations.rms_wavenumber / heights) ** 2
        variances += self.layout.position_error_m**2 + lag_m**2
        variances[..., 1:] = ECHO_REDUNDANCY * (variances[..., 1:] + ECHO_ERROR_M**2)
        weights = (arrivals.probabilities[..., :paths] / variances).reshape(count, -1)
        slopes = slopes.reshape(count, -1, size)
        weighted = slopes.mT * weights[:, None]
        log_priors, means, precisions = self._prior(values[:, :size])
        information = weighted @ slopes + precisions[:, None] * np.eye(size)
        pulls = weighted @ residuals_m[..., None]
        pulls[..., 0] += precisions * (means - values[:, :size])
        moved, damped = values.copy(), _narrowed(information, STEP_M)
        moved[:, :size] += np.linalg.solve(damped, pulls)[..., 0]
        moved[:, XYZ] = moved[:, XYZ].clip(*self._bounds)
        # The posterior mass near each maximum, by Laplace's approximation.
        widths = -np.linalg.slogdet(_narrowed(information, NEAR_M))[1] / 2
        scores = arrivals.evidence.sum(axis=1) + log_priors + widths
        misfits = np.einsum("hn,hn,hn->h", weights, residuals_m, residuals_m)
        for position in self.taken:
            scores[self.is_same(moved[:, XYZ], position)] = OUTSIDE_SCORE
        return Hypotheses(moved, arrivals, information, scores, misfits, found.early_costs)

    def is_same(self, positions: Floats, other: Floats) -> Flags:
        """Which of `(points, 3)` are near the other, or have its TDOAs, as a mirror image does."""
        ranges_m = np.linalg.norm(positions[:, None] - self.microphones, axis=2)
        gaps_m = ranges_m - np.linalg.norm(other - self.microphones, axis=1)
        near = np.linalg.norm(positions - other, axis=1) < APART_M
        return np.asarray(near | (gaps_m.std(axis=1) < SAME_TDOA_M))

    def geometry(self, values: Floats, paths: int | None = None) -> tuple[Floats, Floats]:
        """The lengths `(hypotheses, channels, paths)` in metres, and their slopes by the values."""
        rays = values[:, None, None, XYZ] - self.ends[:, :paths]
        lengths_m = np.sqrt(np.einsum("hcpd,hcpd->hcp", rays, rays)) + 1e-6
        rays /= lengths_m[..., None]
        echoes = np.arange(lengths_m.shape[2] - 1)
        normals = self.layout.propagation.planes[echoes, :3]
        by_plane = 2 * np.einsum("hcpd,pd->hcp", rays[:, :, 1:], normals)
        lengths_m[..., 1:] += by_plane * values[:, None, PLANES + echoes]
        slopes = np.zeros((*lengths_m.shape, PLANES + len(echoes)))
        slopes[..., XYZ], slopes[..., EMISSION], slopes[..., SLOWNESS] = rays, 1, lengths_m
        slopes[:, :, 1 + echoes, PLANES + echoes] = by_plane
        return np.maximum(lengths_m, 1e-6), slopes

    def predicted(self, values: Floats, lengths_m: Floats) -> Floats:
        """The lags at which paths of these lengths arrive."""
        ranges_m = (
            lengths_m * (1 + values[:, SLOWNESS, None, None]) + values[:, EMISSION, None, None]
        )
        return np.asarray(ranges_m / self.correlations.lag_m)

    def windows(self, slack_m: float) -> tuple[Floats, Floats, Floats]:
        """The priors of a direct, a hidden and a reflected path's arrival about the predicted."""
        blur_m = PEAK_BLUR / self.correlations.rms_wavenumber / 4
        direct_m = math.hypot(slack_m, self.layout.position_error_m, blur_m)
        offsets_m = (np.arange(WINDOW) - WINDOW // 2) * self.correlations.lag_m
        direct, echo = (
            np.exp(-((offsets_m / deviation_m) ** 2) / 2)
            for deviation_m in (direct_m, math.hypot(direct_m, ECHO_ERROR_M))
        )
        hidden = np.arange(LATE_WINDOW - 4) >= WINDOW - 4
        direct, hidden, echo = ((w / w.sum()).astype(np.float32) for w in (direct, hidden, echo))
        return direct, hidden, echo

    def _early_costs(self, found: Hypotheses) -> Floats:
        """By each channel's highest peak before its direct sound."""
        lengths_m, _ = self.geometry(found.values, 1)
        lead = EARLY_LAGS + EARLY_GAP
        starts = np.rint(self.predicted(found.values, lengths_m)[..., 0]).astype(np.intp) - lead
        early, norms = responses(self.pairs, found.arrivals, starts, EARLY_LAGS, lead, True)
        expected = found.arrivals.strengths[:, None] * path_model.gains(lengths_m)[..., 0] * norms
        peaks = early.max(axis=2) / np.sqrt(1 + path_model.PRIORS.clutter * expected**2)
        return np.asarray(EARLY_COST * np.maximum(peaks - EARLY_Z, 0))

    def _prior(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Each hypothesis's log prior density, and the means and precisions of a Gaussian there."""
        means, precisions = np.zeros((2, *values.shape))
        means[:, XYZ], precisions[:, XYZ] = self._expected
        means[:, EMISSION], precisions[:, EMISSION] = values[:, EMISSION], BEYOND_M**-2
        precisions[:, SLOWNESS], precisions[:, PLANES:] = SLOWNESS_ERROR**-2, PLANE_ERROR_M**-2
        log_priors = -np.sum(precisions * (values - means) ** 2, axis=1) / 2
        if (height_m := self.layout.height) is None:
            return log_priors, means, precisions
        span_m = self.layout.space.top_m - self.layout.space.bottom_m
        at_height = np.exp(-(((values[:, 2] - height_m) / HEIGHT_ERROR_M) ** 2) / 2)
        at_height *= (1 - OTHER_HEIGHT) * span_m / (math.sqrt(math.tau) * HEIGHT_ERROR_M)
        held = at_height / (at_height + OTHER_HEIGHT) / HEIGHT_ERROR_M**2
        precisions[:, 2] += held
        means[:, 2] += held / precisions[:, 2] * (height_m - means[:, 2])
        return log_priors + np.log(at_height + OTHER_HEIGHT), means, precisions

    def _spread(self, found: Hypotheses) -> Hypotheses:
        """These hypotheses, and copies of the best few across their uncertainty."""
        count = len(found.values)
        rows = distinct(found.positions, found.scores, SPREAD_GAP_M, SPREAD_STARTS)
        covariances = np.linalg.inv(_narrowed(found.information[rows], MOST_SPREAD_M))
        variances, axes = np.linalg.eigh(covariances[:, XYZ, XYZ])
        steps_m = SPREADS * np.maximum(np.sqrt(variances), LEAST_SPREAD_M)[:, None] @ axes.mT
        # The emission time and the slowness follow, so that the direct paths still fit.
        steps = steps_m @ np.linalg.solve(covariances[:, XYZ, XYZ], covariances[:, XYZ])
        found = found.take(np.concatenate([np.arange(count), rows.repeat(len(SPREADS))]))
        found.values[count:, :PLANES] += steps.reshape(-1, PLANES)
        return found


def _narrowed(information: Floats, deviation_m: float) -> Floats:
    """Times a Gaussian about the position."""
    return np.asarray(information + np.diag(np.arange(information.shape[-1]) < 3) / deviation_m**2)


def evidence() -> Evidence:
    return Evidence(path_model.ratio_table(), path_model.EXPECTED_STEPS, path_model.Z_STEPS)
