"""The arrivals that the GCC bears out best, with no geometry to bind them.

With crossed cables or separate clocks, some channels fit a position by chance. Free arrivals then
explain far more than that position does.
"""

import numpy as np

from fusion_center.localization.compiled import kernel
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.srp import STRIDE
from protocol.arrays import Floats, Integers

REFERENCES = 4  # the clearest channels, from each of which the ascent starts
ROUNDS = 2


def free_power(gcc: Correlations) -> float:
    """The most that `power_at` gives, by coordinate ascent."""
    reach = (gcc.values.shape[1] // 4 - 1) // STRIDE  # so that each TDOA lies within the frame
    lags = gcc.values.shape[1] // 2 + STRIDE * np.arange(-2 * reach, 2 * reach + 1)
    starts = np.argsort(-gcc.channel_peaks)[:REFERENCES]
    found = _ascended(gcc.values, lags, gcc.first, gcc.second, starts, ROUNDS)
    return max(power_at(gcc, STRIDE * arrivals) for arrivals in found)


def power_at(gcc: Correlations, arrivals: Floats | Integers) -> float:
    """The pairs' mean squared z-score at these lags `(channels,)`, give or take one."""
    centre = gcc.values.shape[1] // 2
    tdoas = np.rint(arrivals[gcc.first] - arrivals[gcc.second]).astype(np.intp)
    columns = (centre + tdoas[:, None] + [-1, 0, 1]).clip(0, 2 * centre - 1)
    peaks = np.abs(np.take_along_axis(gcc.values, columns, axis=1)).max(axis=1)
    return float(peaks @ peaks / gcc.variances.sum())


@kernel
def _ascended(
    values: Floats, lags: Integers, first: Integers, second: Integers, starts: Integers, rounds: int
) -> Integers:
    """Arrivals `(starts, channels)` in strides. Each channel in turn takes its best lag."""
    channels, reach = second[-1] + 1, len(lags) // 4
    powers = np.zeros((channels, channels, len(lags)), np.float32)
    for pair in range(len(values)):
        forth, back = powers[first[pair], second[pair]], powers[second[pair], first[pair]]
        for n in range(len(lags)):
            forth[n] = back[len(lags) - 1 - n] = max(values[pair, lags[n]], np.float32(0)) ** 2
    arrivals, sums = np.zeros((len(starts), channels), np.intp), np.empty(2 * reach + 1, np.float32)
    for row in range(len(starts)):
        own = arrivals[row]
        for turn, channel in np.ndindex(rounds + 1, channels):
            sums[:] = 0
            for other in range(channels):
                if turn or other == starts[row]:
                    window = powers[channel, other, reach - (own[other] if turn else 0) :]
                    for n in range(len(sums)):
                        sums[n] += window[n]
            own[channel] = sums.argmax() - reach if turn or channel != starts[row] else 0
    return arrivals
