"""Fits positions by expectation-maximisation: infer the arrivals, then solve for the source."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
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
from fusion_center.localization.gauss_newton import (
    BEYOND_M,
    ECHO_ERROR_M,
    ECHO_REDUNDANCY,
    HEIGHT_ERROR_M,
    XYZ,
    Paths,
    Prior,
    Timing,
    stepped,
    traced,
    weighted,
)
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.grid_search import distinct
from fusion_center.localization.groups import Neighbourhood
from protocol.arrays import Flags, Floats, Integers

APART_M = 0.25  # sources nearer than this are one
SAME_TDOA_M = 0.06  # RMS: so are those whose TDOAs differ by less than a peak's width
OUTSIDE_SCORE = -1e3  # in log likelihood: a position outside the search region never wins
ANY_SIGN = 0.4  # the prior of a negative peak, for a narrowband sound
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
    neighbourhood: Neighbourhood
    microphones: Floats
    echoes: bool
    taken: tuple[Floats, ...] = ()  # positions of other sources, which are ruled out

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs.of(self.correlations)

    @cached_property
    def ends(self) -> Floats:
        """Each microphone and its images in the planes, `(channels, paths, 3)`."""
        images = self.neighbourhood.propagation.images(self.microphones)
        return images if self.echoes and not self.correlations.is_narrowband else images[:, :1]

    @cached_property
    def _priors(self) -> path_model.Priors:
        priors = path_model.PRIORS
        return priors._replace(inverted=ANY_SIGN) if self.correlations.is_narrowband else priors

    @cached_property
    def _prior(self) -> Prior:
        space, height_m = self.neighbourhood.space, self.neighbourhood.layout.height
        (low, high), span_m = space.bounds, space.top_m - space.bottom_m
        return Prior(
            self.microphones.mean(axis=0),
            (self.microphones.std(axis=0) + BEYOND_M) ** -2,
            low - space.slack_m / 2,
            high + space.slack_m / 2,
            float(height_m or 0),
            0.0 if height_m is None else span_m / (math.sqrt(math.tau) * HEIGHT_ERROR_M),
        )

    @cached_property
    def _timing(self) -> Timing:
        lag_m, blur_m = self.correlations.lag_m, PEAK_BLUR / self.correlations.rms_wavenumber
        return Timing(lag_m, blur_m, self.neighbourhood.layout.position_error_m**2 + lag_m**2)

    def step(self, found: Hypotheses, slack_m: float, paths: int) -> Hypotheses:
        """Update the arrivals in place, and take a step of weighted least squares on them."""
        arrivals, expected = found.arrivals, self.paths(found.values, paths)
        gains, windows = path_model.gains(expected.lengths_m), self.windows(slack_m)
        update(
            self.pairs, path_model.evidence(), self._priors, expected.lags, gains, windows, arrivals
        )
        heard = arrivals.lags, self.weights(arrivals)
        moved, information, scores, misfits = stepped(
            found.values, expected, *heard, self._prior, self._timing
        )
        scores += arrivals.evidence.sum(axis=1)
        for position in self.taken:
            scores[self.is_same(moved[:, XYZ], position)] = OUTSIDE_SCORE
        return Hypotheses(moved, arrivals, information, scores, misfits, found.early_costs)

    def weights(self, arrivals: Arrivals) -> Floats:
        """Of each path in the least squares: its probability over its variance."""
        return weighted(arrivals.heights, arrivals.probabilities, self._timing)

    def is_same(self, positions: Floats, other: Floats) -> Flags:
        """Which of `(points, 3)` are near the other, or have its TDOAs, as a mirror image does."""
        ranges_m = np.linalg.norm(positions[:, None] - self.microphones, axis=2)
        gaps_m = ranges_m - np.linalg.norm(other - self.microphones, axis=1)
        near = np.linalg.norm(positions - other, axis=1) < APART_M
        return np.asarray(near | (gaps_m.std(axis=1) < SAME_TDOA_M))

    def paths(self, values: Floats, count: int | None = None) -> Paths:
        """Of these hypotheses: the first so many to each microphone, or else all."""
        planes, lag_m = self.neighbourhood.propagation.planes, self.correlations.lag_m
        return Paths(*traced(values, self.ends, planes, lag_m, count or self.ends.shape[1]))

    def windows(self, slack_m: float) -> tuple[Floats, Floats, Floats]:
        """The priors of a direct, a hidden and a reflected path's arrival about the predicted."""
        direct_m = math.hypot(
            slack_m, self.neighbourhood.layout.position_error_m, self._timing.blur_m / 4
        )
        return _windows(round(direct_m, 3), self.correlations.lag_m)


@lru_cache(maxsize=256)
def _windows(direct_m: float, lag_m: float) -> tuple[Floats, Floats, Floats]:
    offsets_m = (np.arange(WINDOW) - WINDOW // 2) * lag_m
    direct, echo = (
        np.exp(-((offsets_m / deviation_m) ** 2) / 2)
        for deviation_m in (direct_m, math.hypot(direct_m, ECHO_ERROR_M))
    )
    hidden = np.arange(LATE_WINDOW - 4) >= WINDOW - 4
    direct, hidden, echo = ((w / w.sum()).astype(np.float32) for w in (direct, hidden, echo))
    return direct, hidden, echo
