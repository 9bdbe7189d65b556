"""Steered response power (SRP), summed over likelihood ratios.

Plain SRP sums the pairs' GCC at a point's TDOAs. Here each z-score is first turned into the
likelihood ratio of a peak against none, so that a pair which heard nothing costs little.
"""

import math
from functools import cache

import numpy as np

from fusion_center.localization.compiled import inlined, kernel
from fusion_center.localization.gcc import Correlations
from protocol.arrays import Floats, Integers

PEAK_HEIGHTS = np.array([0, 1, 1.5, 2, 3])  # z-scores that a pair's peak has, equally often
MOST_Z = 5.0  # higher peaks are no likelier to be direct: strong echoes make them too
NEGATIVE = 0.03  # the probability that one channel of a pair is inverted
TEMPERING = 0.6  # the pairs share their channels' echoes, so they are not independent
SLACK_M = 0.07  # the width of a peak, and the errors of the microphones' positions
ECHO_WEIGHT = 0.4  # of a term with one echo in it, as that may be absent
TWO_ECHOES_WEIGHT = 0.3
LEAST_DETOUR_M = 0.2  # and a cell's width: an echo with less is left out
WEIGHTS = np.array([1, ECHO_WEIGHT, TWO_ECHOES_WEIGHT], np.float32)
HALF = np.float32(0.5)
STRIDE = 2  # lags: the sound ends at 8 kHz, so every other one will do
STEPS = 256  # of the table of ratios
CHUNK_POINTS = 512  # at a time, so that the work stays in the processor's cache


class SteeredResponse:
    """The SRP of one window, for cells of any size."""

    def __init__(self, correlations: Correlations) -> None:
        self._first, self._second = correlations.first, correlations.second
        self._lag_m = STRIDE * correlations.lag_m
        self._sums = _second_sums(correlations.values, _ratio_table())
        self._tables: dict[float, Floats] = {}

    def at(self, points: Floats, cell_m: float, ends: Floats) -> Floats:
        """The log likelihood ratio of a source in the cell round each of `(3, points)`.

        `ends` is `(channels, paths, 3)`: the microphones, and then any of their images.
        """
        if cell_m not in self._tables:
            reach = int(math.hypot(cell_m, SLACK_M) / self._lag_m / 3)
            self._tables[cell_m] = np.log(_triangular_means(self._sums, reach))
        scale = np.float32(1 / self._lag_m)
        return _summed(
            self._tables[cell_m],
            self._first,
            self._second,
            np.multiply(ends, scale, dtype=np.float32, order="C"),
            np.multiply(points, scale, dtype=np.float32, order="C"),
            WEIGHTS,
            round((LEAST_DETOUR_M + cell_m) / self._lag_m),
        )


@cache
def _ratio_table() -> Floats:
    z, heights = np.linspace(-MOST_Z, MOST_Z, STEPS), PEAK_HEIGHTS[:, None]
    ratios = np.exp(heights * z - heights**2 / 2).mean(axis=0)
    return np.asarray(((1 - NEGATIVE) * ratios + NEGATIVE * ratios[::-1]) ** TEMPERING, np.float32)


@kernel
def _second_sums(values: Floats, ratios: Floats) -> Floats:
    """The running sum of the running sum of each pair's likelihood ratios."""
    sums = np.empty((len(values), values.shape[1] // STRIDE))
    gain, last = np.float32((STEPS - 1) / 2 / MOST_Z), np.float32(STEPS - 1)
    for pair in range(len(sums)):
        once = twice = 0.0
        for lag in range(sums.shape[1]):
            step = values[pair, STRIDE * lag] * gain + np.float32(STEPS / 2)
            once += ratios[np.uintp(np.int32(min(max(step, np.float32(0)), last)))]
            twice += once
            sums[pair, lag] = twice
    return sums


@kernel
def _triangular_means(sums: Floats, reach: int) -> Floats:
    """The ratios' mean over `reach` lags to each side, taken twice. The ends keep the first."""
    means, width = np.empty(sums.shape, np.float32), 2 * reach + 1
    for pair in range(len(sums)):
        means[pair] = sums[pair, 0]
        early, middle, late = sums[pair], sums[pair, width:], sums[pair, 2 * width :]
        out = means[pair, width + 1 :]
        for lag in range(len(late) - 1):
            out[lag] = (late[lag] - 2 * middle[lag] + early[lag]) * (1 / width**2)
    return means


@kernel
def _summed(
    table: Floats,
    first: Integers,
    second: Integers,
    ends: Floats,
    points: Floats,
    weights: Floats,
    detour: int,
) -> Floats:
    """Each point's sum of the pairs' rows at its TDOAs. All lengths are in lags.

    An echo meets the other channel's direct path, and its echo from the same plane.
    """
    (channels, paths, _), total = ends.shape, np.zeros(points.shape[1], np.float32)
    delays = np.empty((channels, paths, CHUNK_POINTS), np.int32)
    for start in range(0, len(total), CHUNK_POINTS):
        chunk = slice(start, start + CHUNK_POINTS)
        x, y, z, sums = points[0][chunk], points[1][chunk], points[2][chunk], total[chunk]
        for channel, path in np.ndindex(channels, paths):
            (a, b, c), own = ends[channel, path], delays[channel, path]
            for n in range(len(sums)):
                own[n] = np.sqrt((x[n] - a) ** 2 + (y[n] - b) ** 2 + (z[n] - c) ** 2) + HALF
            direct, nowhere = delays[channel, 0], (1 + channel * paths + path) << 14
            for n in range(len(sums) if path else 0):  # else the direct peak would count twice
                own[n] = own[n] if own[n] - direct[n] > detour else nowhere
        for pair in range(len(table)):
            row, one, other = table[pair], delays[first[pair]], delays[second[pair]]
            _add(sums, weights[0], row, one[0], other[0])
            for path in range(1, paths):
                _add(sums, weights[1], row, one[path], other[0])
                _add(sums, weights[1], row, one[0], other[path])
                _add(sums, weights[2], row, one[path], other[path])
    return total


@inlined
def _add(sums: Floats, weight: float, row: Floats, later: Integers, earlier: Integers) -> None:
    centre, last = np.int32(len(row) // 2), np.int32(len(row) - 1)
    for n in range(len(sums)):
        lag = min(max(np.int32(later[n] - earlier[n] + centre), np.int32(0)), last)
        sums[n] += weight * row[np.uint32(lag)]
