"""Each hypothesis's paths, and a step of weighted least squares on their arrivals."""

import math
from typing import NamedTuple

import numpy as np

from fusion_center.localization.compiled import inlined, invert, kernel
from protocol.arrays import Floats, Integers

# The columns of a hypothesis: its position, the emission time as a distance, the share by which
# sound is slower than stated, and how much further out than stated each plane is.
XYZ, EMISSION, SLOWNESS, PLANES = slice(3), 3, 4, 5

# Standard deviations.
SLOWNESS_ERROR = 0.006  # 3.5 °C
PLANE_ERROR_M = 0.03  # of a wall, the floor or the ceiling
ECHO_ERROR_M = 0.012  # that an echo's path has beyond the direct one's: no wall is quite flat
HEIGHT_ERROR_M = 0.05  # of a mouth about a height that is given
BEYOND_M = 1.5  # that sources spread further about the microphones' centre than those do
NEAR_M = 0.1  # of a hit. It also damps the step, as an echo is lost beyond that

MOVED_PLANE_COST = 7.0  # in log likelihood, of a plane that is much further off than that
MOVED_PLANE_M = PLANE_ERROR_M * math.sqrt(2 * MOVED_PLANE_COST)  # from where that is likelier
OTHER_HEIGHT = 0.05  # the probability that a source is not at the height given: someone stands up
ECHO_REDUNDANCY = 3.0  # a microphone's echoes share its error of position, so each counts less


class Paths(NamedTuple):
    """Each is `(hypotheses, channels, paths)`, and path 0 is the direct one.

    Attributes:
        lags: When each arrives.
        slopes: Of the length, by x, y, z and the path's own plane, on a fourth axis.
    """

    lengths_m: Floats
    lags: Floats
    slopes: Floats


class Prior(NamedTuple):
    """Of a source's position, before any sound: a Gaussian between bounds, and a likely height."""

    mean: Floats
    precisions: Floats
    low: Floats
    high: Floats
    height_m: float
    height_density: float  # at that height, over an even spread's; 0 if none is given


class Timing(NamedTuple):
    """The errors of arrivals."""

    lag_m: float
    blur_m: float  # the standard deviation of a peak whose z-score is 1
    floor_m2: float  # the variance of any


@kernel
def traced(
    values: Floats, ends: Floats, normals: Floats, lag_m: float, paths: int
) -> tuple[Floats, Floats, Floats]:
    """The `Paths` to the first so many of each microphone's images `(channels, paths, 3)`."""
    shape = (len(values), len(ends), paths)
    lengths_m, lags, slopes = np.empty(shape), np.empty(shape), np.empty((*shape, 4))
    for h, channel, path in np.ndindex(shape):
        a, b, c = 0.0, 0.0, 0.0
        if path:
            a, b, c = 2 * normals[path - 1, 0], 2 * normals[path - 1, 1], 2 * normals[path - 1, 2]
        moved_m = values[h, PLANES + path - 1]
        x = values[h, 0] - ends[channel, path, 0] + moved_m * a
        y = values[h, 1] - ends[channel, path, 1] + moved_m * b
        z = values[h, 2] - ends[channel, path, 2] + moved_m * c
        lengths_m[h, channel, path] = length_m = math.sqrt(x * x + y * y + z * z) + 1e-6
        range_m = length_m * (1 + values[h, SLOWNESS]) + values[h, EMISSION]
        lags[h, channel, path] = range_m / lag_m
        for column, slope in enumerate((x, y, z, x * a + y * b + z * c)):
            slopes[h, channel, path, column] = slope / length_m
    return lengths_m, lags, slopes


@kernel
def weighted(heights: Floats, probabilities: Floats, timing: Timing) -> Floats:
    """Each arrival's weight in the least squares, `(hypotheses, channels, paths)`."""
    weights = np.empty(heights.shape)
    for h, channel, path in np.ndindex(heights.shape):
        variance = (timing.blur_m / (heights[h, channel, path] + 1e-3)) ** 2 + timing.floor_m2
        if path:
            variance = ECHO_REDUNDANCY * (variance + ECHO_ERROR_M**2)
        weights[h, channel, path] = probabilities[h, channel, path] / variance
    return weights


@inlined
def _begin(prior: Prior, values: Floats, information: Floats, pulls: Floats) -> float:
    """The log prior density. Its Gaussian approximation there starts the normal equations."""
    information[:], log_density = 0, 0.0
    for n in range(len(pulls)):
        mean, precision = 0.0, PLANE_ERROR_M**-2 if n >= PLANES else SLOWNESS_ERROR**-2
        if n < EMISSION:
            mean, precision = prior.mean[n], prior.precisions[n]
        elif n == EMISSION:
            mean, precision = values[n], BEYOND_M**-2
        cost = precision * (values[n] - mean) ** 2 / 2
        if n >= PLANES and cost > MOVED_PLANE_COST:  # then it may as well be where it is now
            mean, cost = values[n], MOVED_PLANE_COST
        information[n, n], pulls[n] = precision, precision * (mean - values[n])
        log_density -= cost
    gap_m = prior.height_m - values[2]
    at_height = (1 - OTHER_HEIGHT) * math.exp(-min((gap_m / HEIGHT_ERROR_M) ** 2 / 2, 50))
    at_height *= prior.height_density
    held = at_height / (at_height + OTHER_HEIGHT) / HEIGHT_ERROR_M**2
    information[2, 2] += held
    pulls[2] += held * gap_m
    return log_density + math.log(at_height + OTHER_HEIGHT)


@kernel
def stepped(
    values: Floats,
    paths: Paths,
    lags: Integers,
    weights: Floats,
    prior: Prior,
    timing: Timing,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The values after one step towards these arrivals, and their information matrices.

    Also the log of the prior's mass near each, by Laplace's approximation, and the weighted sum of
    the squared residuals.
    """
    count, channels, echoes = paths.lags.shape
    size, moved = PLANES + echoes - 1, values.copy()
    informations, log_masses, misfits = (
        np.empty((count, size, size)),
        np.empty(count),
        np.zeros(count),
    )
    pulls, slopes, damped = np.empty(size), np.ones(PLANES), np.empty((size, size))
    for h in range(count):
        information = informations[h]
        log_prior = _begin(prior, values[h], information, pulls)
        for channel, path in np.ndindex(channels, echoes):
            weight = weights[h, channel, path]
            if not weight:
                continue
            residual_m = (lags[h, channel, path] - paths.lags[h, channel, path]) * timing.lag_m
            misfits[h] += weight * residual_m**2
            for i in range(EMISSION):
                slopes[i] = paths.slopes[h, channel, path, i]
            slopes[SLOWNESS] = paths.lengths_m[h, channel, path]
            plane, by_plane = PLANES + path - 1, paths.slopes[h, channel, path, 3]  # 0 if direct
            for i in range(PLANES):
                pulls[i] += weight * slopes[i] * residual_m
                for j in range(PLANES):
                    information[i, j] += weight * slopes[i] * slopes[j]
                information[i, plane] += weight * slopes[i] * by_plane
                information[plane, i] += weight * slopes[i] * by_plane
            information[plane, plane] += weight * by_plane**2
            pulls[plane] += weight * by_plane * residual_m
        for i, j in np.ndindex(size, size):
            damped[i, j] = information[i, j] + (i == j < EMISSION) / NEAR_M**2
        log_masses[h] = log_prior - math.log(invert(damped)) / 2
        for i, j in np.ndindex(size, size):
            moved[h, i] += damped[i, j] * pulls[j]
        for i in range(EMISSION):
            moved[h, i] = min(max(moved[h, i], prior.low[i]), prior.high[i])
    return moved, informations, log_masses, misfits
