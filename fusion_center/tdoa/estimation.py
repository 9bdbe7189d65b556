"""Each channel's delay, from the generalised cross-correlations (GCC) of all pairs at once.

No position is assumed. The delays τ and polarities s maximise Σ sᵢ sⱼ Rᵢⱼ(τᵢ − τⱼ) over the pairs,
by coordinate ascent, where R is the GCC (Knapp and Carter 1976) as a z-score.
"""

from dataclasses import dataclass

import numpy as np

from fusion_center.localization.gcc import Correlations
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE

STARTS = 3  # of the strongest pairs: any one may be two echoes that meet
SWEEPS = 3  # over all the channels, at most
HELD_SHARE = 0.8  # of a pair's highest peak: a fit that reaches this has found that peak
FLIP_GAIN = 1.15  # a negative peak must be this much higher: a true one has deep troughs beside it
HEARD_Z = 5.5  # above the highest lag of a channel of noise
CLEAR_Z = 6.5  # at the median channel
DIRECT_SHARE = 0.6  # the direct sound is the first peak, but two echoes that meet can be higher
CANDIDATE_SHARE = 0.38  # a lower peak is still the direct one if the clocks say so
ECHO_LAGS = round(0.012 * SAMPLE_RATE)  # the furthest that such echoes trail it
RIPPLE_LAGS = round(0.0005 * SAMPLE_RATE)  # peaks this near a higher one are its side lobes
SAME_S = 18e-6  # RMS between two estimates for a still source
DIRECT_IN_BOTH = 0.6  # of the channels, for two estimates to be compared
CANDIDATES = 4  # peaks kept for each channel
FEWEST_CHANNELS = 3  # with two, nothing checks their one delay


@dataclass(frozen=True, eq=False)
class Delays:
    """For each of these `rows`, its likely direct sound's delay, and then other peaks'."""

    rows: Integers
    candidates_s: Floats  # (rows, CANDIDATES), up to a common term

    def agrees_with(self, other: "Delays") -> bool:
        """Whether both come from one position, but for an echo or two."""
        _, own, others = np.intersect1d(self.rows, other.rows, return_indices=True)
        if len(own) < FEWEST_CHANNELS:
            return False
        gaps_s = self.candidates_s[own, 0] - other.candidates_s[others, 0]
        gaps_s = np.abs(gaps_s - np.median(gaps_s))
        direct = gaps_s < RIPPLE_LAGS / SAMPLE_RATE
        return bool(direct.mean() > DIRECT_IN_BOTH and np.mean(gaps_s[direct] ** 2) < SAME_S**2)


def find_delays(correlations: Correlations) -> Delays | None:
    """The delays of the channels that heard the strongest sound; None if it may be chance."""
    gcc = np.fft.ifftshift(correlations.values / np.sqrt(correlations.variances)[:, None], axes=1)
    pairs, size = (correlations.first, correlations.second), gcc.shape[1]
    strongest, *others = np.argsort(-np.abs(gcc).max(axis=1))[:STARTS]
    fit = _Ascent(gcc, *pairs, strongest)
    for pair in others:
        if not fit.is_on_highest_peak(pair):  # else a start there tells no more
            fit = max(fit, _Ascent(gcc, *pairs, pair), key=lambda each: each.peaks.sum())
    heard = np.flatnonzero(fit.peaks > HEARD_Z)
    if np.median(fit.peaks) < CLEAR_Z or len(heard) < FEWEST_CHANNELS:
        return None
    lags = np.array([_candidates(fit.responses[row], fit.lags[row]) for row in heard])
    # Lags wrap round with the frame, so unwrap them about their circular mean.
    middle = np.angle(np.exp(2j * np.pi * lags[:, 0] / size).sum()) / (2 * np.pi) * size
    lags -= size * np.round((lags[:, :1] - middle) / size)
    return Delays(heard, (lags - middle) / SAMPLE_RATE)


class _Ascent:
    """Adds the channels one by one to a starting pair, the clearest next, then improves each.

    `responses` is each channel's GCC with all the others at their lags, and `peaks` its height.
    """

    def __init__(self, gcc: Floats, first: Integers, second: Integers, start: int) -> None:
        self._gcc, self._first, self._second = gcc, first, second
        channels = int(second.max()) + 1
        self.lags, self._signs = np.zeros(channels, int), np.zeros(channels, np.float32)
        self._sums = np.zeros((channels, gcc.shape[1]), np.float32)
        self._set(second[start], 0, 1)
        self._improve(first[start])
        while len(waiting := np.flatnonzero(self._signs == 0)):
            self._improve(waiting[np.abs(self._sums[waiting]).max(axis=1).argmax()])
        for _ in range(SWEEPS):
            if not sum(map(self._improve, range(channels))):
                break
        self.responses = self._sums * self._signs[:, None] / np.sqrt(channels - 1)
        self.peaks = self.responses[range(channels), self.lags]

    def is_on_highest_peak(self, pair: int) -> bool:
        lag = self.lags[self._first[pair]] - self.lags[self._second[pair]]
        return bool(abs(self._gcc[pair, lag]) > HELD_SHARE * np.abs(self._gcc[pair]).max())

    def _improve(self, channel: int) -> bool:
        sums = self._sums[channel]
        usual = -1 if self._signs.sum() < 0 else 1
        sign = usual if FLIP_GAIN * (usual * sums).max() >= (-usual * sums).max() else -usual
        lag = int((sign * sums).argmax())
        if moved := (lag, sign) != (self.lags[channel], self._signs[channel]):
            self._set(channel, lag, sign)
        return moved

    def _set(self, channel: int, lag: int, sign: int) -> None:
        against = np.zeros_like(self._sums)  # each channel's GCC with this one
        against[:channel] = self._gcc[self._second == channel]
        against[channel + 1 :] = np.roll(self._gcc[self._first == channel, ::-1], 1, axis=1)
        if self._signs[channel]:
            self._sums -= self._signs[channel] * np.roll(against, self.lags[channel], axis=1)
        self._sums += sign * np.roll(against, lag, axis=1)
        self.lags[channel], self._signs[channel] = lag, sign


def _candidates(response: Floats, top: int) -> Floats:
    """The lags of the high peaks up to the highest, between samples; the first repeats to fill."""
    start, height = top - ECHO_LAGS, response[top]
    near = response.take(np.arange(start - 1, top + RIPPLE_LAGS), mode="wrap")
    before, here, after = near[:-2], near[1:-1], near[2:]
    tall = np.flatnonzero((here > before) & (here >= after) & (here > CANDIDATE_SHARE * height))
    peaks: list[int] = []
    for peak in tall[np.argsort(-here[tall])]:
        if all(abs(peak - higher) > RIPPLE_LAGS for higher in peaks):
            peaks.append(peak)
    peaks = peaks[:CANDIDATES] or [ECHO_LAGS]
    clear = [peak for peak in peaks if here[peak] > max(DIRECT_SHARE * height, HEARD_Z)]
    direct = min([peaks[0], *clear])
    others = [peak for peak in peaks if peak != direct]
    at = np.array([direct, *others] + [direct] * (CANDIDATES - len(peaks)))
    # Parabolic interpolation through each peak and its two neighbours.
    bend = np.minimum(before[at] - 2 * here[at] + after[at], -1e-9)
    return np.asarray(start + at + (before[at] - after[at]) / (2 * bend), float)
