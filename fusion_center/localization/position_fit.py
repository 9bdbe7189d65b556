"""Fits positions by expectation-maximisation: infer the arrivals, then solve for the source."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.localization import path_model
from fusion_center.localization.arrivals import (
    LATE_WINDOW,
    WINDOW,
    Arrivals,
    Pairs,
    update,
)
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.grid_search import distinct
from protocol.arrays import Flags, Floats, Integers
from protocol.layout import Layout

# The columns of a hypothesis: its position, the emission time as a distance, the share by which
# sound is slower than stated, and how much further out than stated each plane is.
XYZ, EMISSION, SLOWNESS, PLANES = slice(3), 3, 4, 5
APART_M = 0.25  # sources nearer than this are one
SAME_TDOA_M = 0.06  # RMS: so are those whose TDOAs differ by less than a peak's width
NEAR_M = 0.1  # a position this near is a hit
OUTSIDE_SCORE = -1e3  # in log likelihood: a position outside the search region never wins

# Standard deviations.
SLOWNESS_ERROR = 0.006  # 3.5 °C
PLANE_ERROR_M = 0.03  # of a wall, the floor or the ceiling
ECHO_ERROR_M = 0.012  # that an echo's path has beyond the direct one's: no wall is quite flat
HEIGHT_ERROR_M = 0.05  # of a mouth about a height that is given
BEYOND_M = 1.5  # that sources spread further about the microphones' centre than those do
STEP_M = 0.1  # damps a step of Gauss–Newton, as an echo is lost beyond that

ANY_SIGN = 0.4  # the prior of a negative peak, for a narrowband sound
MOVED_PLANE_COST = 7.0  # in log likelihood, of a plane that is much further off than that
OTHER_HEIGHT = 0.05  # the probability that a source is not at the height given: someone stands up
ECHO_REDUNDANCY = 3.0  # a microphone's echoes share its error of position, so each counts less
PEAK_BLUR = 1.5  # a peak's timing error, in units of 1 / (wavenumber · z-score)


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

    def step(self, found: Hypotheses, slack_m: float, paths: int) -> Hypotheses:
        """Update the arrivals in place, and take a step of weighted least squares on them."""
        values, arrivals, lag_m = found.values, found.arrivals, self.correlations.lag_m
        lengths_m, slopes = self.geometry(values, paths)
        predicted = self.predicted(values, lengths_m)
        gains, windows = path_model.gains(lengths_m), self.windows(slack_m)
        update(self.pairs, path_model.evidence(), self._priors, predicted, gains, windows, arrivals)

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
        moved, damped = values.copy(), narrowed(information, STEP_M)
        moved[:, :size] += np.linalg.solve(damped, pulls)[..., 0]
        moved[:, XYZ] = moved[:, XYZ].clip(*self._bounds)
        # The posterior mass near each maximum, by Laplace's approximation.
        widths = -np.linalg.slogdet(narrowed(information, NEAR_M))[1] / 2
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
        ends = self.ends[:, :paths]
        echoes = np.arange(ends.shape[1] - 1)
        normals = self.layout.propagation.planes[echoes, :3]
        rays = values[:, None, None, XYZ] - ends
        rays[:, :, 1:] += 2 * values[:, None, PLANES + echoes, None] * normals
        lengths_m = np.sqrt(np.einsum("hcpd,hcpd->hcp", rays, rays)) + 1e-6
        rays /= lengths_m[..., None]
        by_plane = 2 * np.einsum("hcpd,pd->hcp", rays[:, :, 1:], normals)
        slopes = np.zeros((*lengths_m.shape, PLANES + len(echoes)))
        slopes[..., XYZ], slopes[..., EMISSION], slopes[..., SLOWNESS] = rays, 1, lengths_m
        slopes[:, :, 1 + echoes, PLANES + echoes] = by_plane
        return lengths_m, slopes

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

    def _prior(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Each hypothesis's log prior density, and the means and precisions of a Gaussian there."""
        means, precisions = np.zeros((2, *values.shape))
        means[:, XYZ], precisions[:, XYZ] = self._expected
        means[:, EMISSION], precisions[:, EMISSION] = values[:, EMISSION], BEYOND_M**-2
        precisions[:, SLOWNESS], precisions[:, PLANES:] = SLOWNESS_ERROR**-2, PLANE_ERROR_M**-2
        costs = precisions * (values - means) ** 2 / 2
        is_moved = costs[:, PLANES:] > MOVED_PLANE_COST  # then it may as well be where it is now
        costs[:, PLANES:][is_moved] = MOVED_PLANE_COST
        means[:, PLANES:][is_moved] = values[:, PLANES:][is_moved]
        log_priors = -costs.sum(axis=1)
        if (height_m := self.layout.height) is None:
            return log_priors, means, precisions
        span_m = self.layout.space.top_m - self.layout.space.bottom_m
        at_height = np.exp(-(((values[:, 2] - height_m) / HEIGHT_ERROR_M) ** 2) / 2)
        at_height *= (1 - OTHER_HEIGHT) * span_m / (math.sqrt(math.tau) * HEIGHT_ERROR_M)
        held = at_height / (at_height + OTHER_HEIGHT) / HEIGHT_ERROR_M**2
        precisions[:, 2] += held
        means[:, 2] += held / precisions[:, 2] * (height_m - means[:, 2])
        return log_priors + np.log(at_height + OTHER_HEIGHT), means, precisions


def narrowed(information: Floats, deviation_m: float) -> Floats:
    """Times a Gaussian about the position."""
    return np.asarray(information + np.diag(np.arange(information.shape[-1]) < 3) / deviation_m**2)
