"""Where a sound came from: a coarse grid, robust least squares, and importance sampling."""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from fusion_center.event_search.arrival_model import ERROR_PRIORS, PARAMETERS, ArrivalModel
from protocol.arrays import Floats

CELLS = 14  # of the grid, from the middle to the furthest microphone
STARTS = 16  # cells that are refined
MODES = 4  # distinct fits that are sampled about
ROUNDS = 3  # of EM at each error
DRAWS = 96  # about each fit at each error
PRIOR_DRAWS = 256  # which find the mass that lies far from every fit
FREEDOM = 4  # of Student's t about a fit: detours give the posterior long tails
RANGE_ERROR = 0.25  # of the range: with more, only the bearing is told
PLANE_WAVE = 4.0  # array radii: further off, the few draws that fit overstate how well it is known
BEARING_ERROR = 0.25  # radians: a posterior that lies mostly within this has a bearing
ONE_SIGMA = (0.16, 0.5, 0.84)  # the quantiles
MOST_WEIGHT = 0.01  # of one draw in a mean, lest chance move it
WIDER = 1.3  # than the fit's own deviations


class Posterior(NamedTuple):
    """Weighted hypotheses `(draws, 7)`, the fits `(fits, 7)`, and the Bayes factor over chance."""

    draws: Floats
    weights: Floats
    fits: Floats
    evidence: float

    @classmethod
    def of(cls, draws: Floats, weights: Floats, fits: Floats) -> Self:
        weights = weights + 1e-300
        return cls(draws, weights / weights.sum(), fits, float(weights.mean()))

    def about(self, radius_m: float) -> tuple[Floats, float]:
        """The hypothesis that has the most mass within this distance across, and that mass."""
        centres = self.fits
        for _ in range(2):  # mean shift
            near = np.minimum(self._near(centres, radius_m), MOST_WEIGHT) + 1e-300
            centres = near @ self.draws / near.sum(axis=1, keepdims=True)
        masses = self._near(centres, radius_m).sum(axis=1)
        return centres[masses.argmax()], float(masses.max())

    def mass_about(self, hypothesis: Floats, radius_m: float) -> float:
        return float(self._near(hypothesis[None], radius_m).sum())

    def along_bearing(self, inside_m: float, least: float) -> tuple[Floats, float] | None:
        """A hypothesis at the median range and the mass along its bearing, if only that is known.

        That mass must be over `least`, and the range beyond the array's radius `inside_m`.
        """
        across = self.draws[:, 0] + 1j * self.draws[:, 1]
        ranges_m = np.abs(across)
        heading = self.weights @ (across / ranges_m)
        along = self.weights * (np.abs(np.angle(across * heading.conj())) < BEARING_ERROR)
        if (mass := float(along.sum())) <= max(least, 0.5):
            return None
        low, middle, high = np.quantile(ranges_m, ONE_SIGMA, weights=along, method="inverted_cdf")
        has_range = high - low < 2 * RANGE_ERROR * middle and middle < PLANE_WAVE * inside_m
        if middle < inside_m or has_range:
            return None
        along *= np.abs(ranges_m - middle) < RANGE_ERROR * middle
        return along @ self.draws / along.sum(), mass

    def covariance(self, hypothesis: Floats, furthest_m: float) -> Floats:
        """Of the position about this one. Draws that lie further count as lying so far."""
        offsets = self.draws[:, :3] - hypothesis[:3]
        offsets /= np.maximum(np.hypot(*offsets[:, :2].T) / furthest_m, 1)[:, None]
        return np.asarray((offsets.T * self.weights) @ offsets)

    def _near(self, centres: Floats, radius_m: float) -> Floats:
        offsets = self.draws[:, :2] - centres[:, None, :2]
        return np.asarray(self.weights * (np.vecdot(offsets, offsets) < radius_m**2))


def posteriors(model: ArrivalModel) -> tuple[Posterior, Posterior]:
    """Given good clocks; and given poor ones, with which any sound fits some position."""
    cell_m, widest_m = model.radius_m / CELLS, model.errors_m[-1]
    fits = _best_cells(model, math.hypot(cell_m, widest_m))
    for blur_m in (cell_m, cell_m / 2):
        fits, _, _ = _refined(model, fits, math.hypot(blur_m, widest_m))
    stages = []
    for error_m in model.errors_m[::-1]:
        fits, precisions, scores = _refined(model, fits, error_m)
        kept = _distinct(fits, scores, widest_m)
        stages.append((fits[kept], precisions[kept]))
    fits, precisions, _ = _refined(model, stages[0][0], model.poor_clocks_m)
    fits, precisions = map(np.concatenate, zip(*stages, (fits, precisions), strict=True))
    draws, density = _sampled(model, fits, precisions)
    lags_m = model.lags_m(draws)
    errors_m, prior = [*model.errors_m, model.poor_clocks_m], np.exp(model.log_prior(draws))
    *each, poor = (model.likelihoods(lags_m, e)[0].prod(axis=1) * prior / density for e in errors_m)
    return Posterior.of(draws, ERROR_PRIORS @ each, fits), Posterior.of(draws, poor, fits)


@cache
def _grid() -> tuple[Floats, Floats]:
    """Cells `(cells, 2)` in array radii, and their areas. Outside, they are even in 1 / range."""
    axis = np.arange(0.5 - 2 * CELLS, 2 * CELLS) / CELLS
    cells = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    cells = cells[np.hypot(*cells.T) < 2 - 0.5 / CELLS]
    even = np.maximum(np.hypot(*cells.T), 1)
    stretch = 1 / (even * (2 - even))
    return cells * stretch[:, None], stretch / (2 - even) ** 2


def _best_cells(model: ArrivalModel, error_m: float) -> Floats:
    cells, areas = _grid()
    points = np.tile(model.means, (len(cells), 1))
    points[:, :2] = model.radius_m * cells
    # Off the microphones' plane, in which a fit could tell neither up nor down.
    points[:, 2] += min(model.deviations[2], model.radius_m) / 2
    ratios = model.likelihoods(model.lags_m(points), error_m)[0].prod(axis=1)
    scores = ratios * areas * np.exp(model.log_prior(points))
    best = np.argsort(-scores)[: 8 * STARTS]
    return np.asarray(points[best[_distinct(points[best], scores[best], 1.5 * error_m, STARTS)]])


def _distinct(points: Floats, scores: Floats, apart_m: float, most: int = MODES) -> list[int]:
    """The best, and each next one that lies apart from those before."""
    across, left, kept = points[:, 0] + 1j * points[:, 1], scores.copy(), list[int]()
    while len(kept) < most and left[best := int(left.argmax())] > 1e-4 * scores.max():
        kept.append(best)
        left[np.abs(across - across[best]) < apart_m] = 0
    return kept or [0]


def _refined(model: ArrivalModel, fits: Floats, error_m: float) -> tuple[Floats, Floats, Floats]:
    """EM with Gauss–Newton steps. Gives the fits, their precisions and their masses (Laplace)."""
    for _ in range(ROUNDS):
        ratios, weights, pulls = model.likelihoods(model.lags_m(fits), error_m)
        slopes, priors = model.jacobian(fits), model.prior_precisions(fits)
        precisions = (slopes.mT * weights[:, None]) @ slopes
        precisions += (priors + 1e-9)[:, None] * np.eye(PARAMETERS)
        gradients = (pulls[:, None] @ slopes)[:, 0] - priors * (fits - model.means)
        steps = np.linalg.solve(precisions, gradients[..., None])[..., 0]
        longest_m = (model.radius_m + np.hypot(*fits[:, :2].T)) / 2  # the paths are not linear
        fits = fits + steps / np.maximum(np.hypot(*steps[:, :2].T) / longest_m, 1)[:, None]
    masses = ratios.prod(axis=1) * np.exp(model.log_prior(fits))
    return fits, precisions, masses / np.sqrt(np.linalg.det(precisions))


@cache
def _standard_draws() -> tuple[Floats, Floats]:
    """Of Student's t, and of the prior in its own units. In opposite pairs, so with no bias."""
    random = np.random.default_rng(0)
    shape = (len(ERROR_PRIORS) + 1) * MODES, DRAWS // 2
    about = random.normal(size=(*shape, PARAMETERS))
    about /= np.sqrt(random.chisquare(FREEDOM, (*shape, 1)) / FREEDOM)
    prior = random.normal(size=(PRIOR_DRAWS, PARAMETERS))
    prior[:, :2] /= np.sqrt(random.chisquare(2, (PRIOR_DRAWS, 1)))
    return np.concatenate([about, -about], axis=1), prior


def _sampled(model: ArrivalModel, fits: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Draws about the fits and from the prior, and the density of that mixture at each."""
    about, prior = _standard_draws()
    roots = np.linalg.cholesky(precisions) / WIDER
    about = fits[:, None] + about[: len(fits)] @ np.linalg.inv(roots)
    scales, own_m = model.deviations.copy(), 2 * model.errors_m[-1]
    scales[:2], scales[3] = model.near_m, own_m
    draws = np.concatenate([*about, model.means + prior * scales])
    scores = (draws - fits[:, None]) @ roots
    power = (FREEDOM + PARAMETERS) / 2
    scale = gammaln(power) - gammaln(FREEDOM / 2) - PARAMETERS / 2 * math.log(FREEDOM * np.pi)
    heights = np.diagonal(roots, axis1=1, axis2=2).prod(axis=1) * math.exp(scale)
    density = DRAWS * heights @ (1 + np.vecdot(scores, scores) / FREEDOM) ** -power
    log_prior = model.log_prior(draws) - (draws[:, 3] / own_m) ** 2 / 2
    density += PRIOR_DRAWS * np.exp(log_prior) / (own_m * math.sqrt(2 * np.pi))
    return draws, density / len(draws)
