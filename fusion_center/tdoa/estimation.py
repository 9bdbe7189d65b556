"""When one sound reached each channel, found with no position: each has a delay of its own."""

from dataclasses import dataclass

import numpy as np

from fusion_center.localization.gcc import Correlations
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE

STARTS = 3  # of the strongest pairs: any one may be two echoes that meet
SWEEPS = 3  # over all the channels, at most
HELD_SHARE = 0.8  # of a pair's highest peak: a fit that reaches this has found that peak
FLIP_GAIN = 1.15  # a negative peak must be this much higher: a true one has deep troughs beside it
# In deviations of chance.
HEARD = 5.5  # above the highest lag of a channel of noise
CLEAR = 6.5  # at the median channel
# The direct sound is the first peak, but two echoes that meet can be higher.
DIRECT_SHARE = 0.6
CHOICE_SHARE = 0.38  # a lower peak is still the direct one if the clocks say so
ECHO_LAGS = round(0.012 * SAMPLE_RATE)  # the furthest that such echoes trail it
RIPPLE_LAGS = round(0.0005 * SAMPLE_RATE)  # peaks this near a higher one are its own ripples
SAME_S = 18e-6  # RMS between two looks at a still source
DIRECT_IN_BOTH = 0.6  # of the channels, for two looks to be compared
CHOICES = 4  # peaks kept for each channel
FEWEST_CHANNELS = 3  # with two, nothing checks their one delay


@dataclass(frozen=True, eq=False)
class Delays:
    """For each of these `rows`, `CHOICES` delays: its likely direct sound, then other peaks."""

    rows: Integers
    choices_s: Floats  # (rows, CHOICES), up to a common term

    def agrees_with(self, other: "Delays") -> bool:
        """Whether both are of one place, but for an echo or two."""
        _, own, others = np.intersect1d(self.rows, other.rows, return_indices=True)
        if len(own) < FEWEST_CHANNELS:
            return False
        gaps_s = self.choices_s[own, 0] - other.choices_s[others, 0]
        gaps_s = np.abs(gaps_s - np.median(gaps_s))
        direct = gaps_s < RIPPLE_LAGS / SAMPLE_RATE
        return bool(
            direct.mean() > DIRECT_IN_BOTH and np.sqrt(np.mean(gaps_s[direct] ** 2)) < SAME_S
        )


def find_delays(correlations: Correlations) -> Delays | None:
    """The delays that give the highest sum over the pairs, if that stands clear of chance."""
    table = _Table(correlations)
    fit = _best_fit(table)
    heard = np.flatnonzero(fit.peaks > HEARD)
    if np.median(fit.peaks) < CLEAR or len(heard) < FEWEST_CHANNELS:
        return None
    lags = np.array([_choices(fit.response(row), fit.lags[row]) for row in heard.tolist()])
    # Lags wrap round with the frame; of the ways to unwrap them, take the tightest.
    turns = np.exp(2j * np.pi * lags[:, 0] / table.size)
    middle = np.angle(turns.sum()) / (2 * np.pi) * table.size
    lags -= table.size * np.round((lags[:, :1] - middle) / table.size)
    return Delays(heard, (lags - middle) / SAMPLE_RATE)


class _Table:
    """The pairs' correlations in deviations of chance, with lag 0 first."""

    def __init__(self, correlations: Correlations) -> None:
        self.first, self.second = correlations.first, correlations.second
        self.channels, self.size = int(self.second.max()) + 1, correlations.values.shape[1]
        deviations = np.sqrt(correlations.variances)[:, None]
        self.values = np.fft.ifftshift(correlations.values / deviations, axes=1)

    def against(self, channel: int) -> Floats:
        """How well each channel matches this one, were it so many samples later."""
        rows = np.zeros((self.channels, self.size), np.float32)
        rows[:channel] = self.values[self.second == channel]
        rows[channel + 1 :] = np.roll(self.values[self.first == channel, ::-1], 1, axis=1)
        return rows


class _Fit:
    """Places the channels one by one from a pair, the clearest next, then improves each."""

    def __init__(self, table: _Table, pair: int) -> None:
        self._table = table
        self.lags, self._signs = np.zeros(table.channels, int), np.zeros(table.channels)
        self._sums = np.zeros((table.channels, table.size), np.float32)
        self._place(int(table.second[pair]), 0, 1)
        self._improve(int(table.first[pair]))
        while len(waiting := np.flatnonzero(self._signs == 0)):
            self._improve(waiting[np.abs(self._sums[waiting]).max(axis=1).argmax()])
        for _ in range(SWEEPS):
            moved = [self._improve(channel) for channel in range(table.channels)]
            if not any(moved):
                break
        reached = self._sums[np.arange(table.channels), self.lags] * self._signs
        self.peaks = reached / np.sqrt(table.channels - 1)

    def response(self, channel: int) -> Floats:
        return np.asarray(self._sums[channel] * self._signs[channel] / np.sqrt(len(self.lags) - 1))

    def holds(self, pair: int) -> bool:
        """Whether the pair sits on its own highest peak, so that a start there tells no more."""
        table = self._table
        lag = self.lags[table.first[pair]] - self.lags[table.second[pair]]
        return bool(abs(table.values[pair, lag]) > HELD_SHARE * np.abs(table.values[pair]).max())

    def _improve(self, channel: int) -> bool:
        sums = self._sums[channel]
        usual = -1 if self._signs.sum() < 0 else 1
        sign = usual if FLIP_GAIN * (usual * sums).max() >= (-usual * sums).max() else -usual
        lag = int((sign * sums).argmax())
        if (lag, sign) == (self.lags[channel], self._signs[channel]):
            return False
        self._place(channel, lag, sign)
        return True

    def _place(self, channel: int, lag: int, sign: int) -> None:
        rows = self._table.against(channel)
        if self._signs[channel]:
            self._sums -= np.float32(self._signs[channel]) * np.roll(rows, self.lags[channel], 1)
        self._sums += sign * np.roll(rows, lag, axis=1)
        self.lags[channel], self._signs[channel] = lag, sign


def _best_fit(table: _Table) -> _Fit:
    strongest, *others = np.argsort(-np.abs(table.values).max(axis=1))[:STARTS]
    best = _Fit(table, strongest)
    for pair in others:
        if not best.holds(pair):
            best = max(best, _Fit(table, pair), key=lambda fit: fit.peaks.sum())
    return best


def _choices(response: Floats, top: int) -> Floats:
    """The lags of the high peaks up to the highest, between samples; the first repeats to fill."""
    start = top - ECHO_LAGS
    near = response.take(np.arange(start - 1, top + RIPPLE_LAGS), mode="wrap")
    before, here, after = near[:-2], near[1:-1], near[2:]
    tall = np.flatnonzero((here > before) & (here >= after) & (here > CHOICE_SHARE * response[top]))
    peaks: list[int] = []
    for peak in tall[np.argsort(-here[tall])]:
        if all(abs(peak - higher) > RIPPLE_LAGS for higher in peaks):
            peaks.append(peak)
    peaks = peaks[:CHOICES] or [ECHO_LAGS]
    clear = [peak for peak in peaks if here[peak] > max(DIRECT_SHARE * response[top], HEARD)]
    direct = min([peaks[0], *clear])
    others = [peak for peak in peaks if peak != direct]
    at = np.array([direct, *others] + [direct] * (CHOICES - len(peaks)))
    # The top of the parabola through each peak and its two neighbours.
    bend = np.minimum(before[at] - 2 * here[at] + after[at], -1e-9)
    return np.asarray(start + at + (before[at] - after[at]) / (2 * bend), float)
