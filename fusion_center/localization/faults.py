"""Names the channels that a source shows to be broken, by the likelihood that located it.

A channel that lacks the direct sound is most likely hidden, which is no fault. A fault is named
only if the paths that it predicts are there, and outweigh how rare it is.
"""

import math
from functools import cache

import numpy as np

from fusion_center.localization import path_model
from fusion_center.localization.arrivals import responses
from fusion_center.localization.position_fit import Hypotheses, PositionFit, evidence
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE

# The log likelihood ratio that each fault must reach: its prior odds, and 20 to 1 beyond them.
INVERTED_COST = 8.0
MOVED_COST = 6.0  # in time or in space
SWAPPED_COST = 12.0  # for both channels together
SUSPECT_SHARE = 0.6  # of the median channel's evidence; one with more needs no second look
LEAST_MOVE_M, MOST_MOVE_M = 0.1, 0.75  # a smaller error of position is the tape measure's
MOVE_STEP_M = 0.06  # about a peak's width
SLACK_M = 0.02  # of the paths' lengths, for that step


def diagnose(fit: PositionFit, source: Hypotheses, channels: Integers) -> dict[int, str]:
    """The faults by channel, given one hypothesis that is trusted. Row n is `channels[n]`."""
    arrivals, names = source.arrivals, fit.layout.names
    inverted = (arrivals.inverted[0] > INVERTED_COST) & (arrivals.probabilities[0, :, 0] > 0.5)
    faults = dict.fromkeys(np.flatnonzero(inverted).tolist(), "inverted: its two wires are swapped")
    healthy = arrivals.evidence[0] - source.early_costs[0]
    rows = np.flatnonzero(healthy < SUSPECT_SHARE * np.sort(healthy)[len(healthy) // 2]).tolist()
    suspects = _Suspects(fit, source) if rows else None
    swaps = {}
    for row in rows if suspects else ():
        assert suspects
        likelihood = suspects.likelihood(row)
        swaps[row] = likelihood(suspects.predicted) - healthy[row]
        log_ratio, fault = max(suspects.delayed(row, likelihood), suspects.moved(row, likelihood))
        if log_ratio - healthy[row] > MOVED_COST:
            faults[row] = fault
    for row in rows:
        for other in rows:
            if other != row and swaps[row][other] + swaps[other][row] > SWAPPED_COST:
                faults[row] = f"swapped with {names[channels[other]]}"
    return {int(channels[row]): fault for row, fault in faults.items()}


class _Likelihood:
    """One channel's log likelihood ratio, for any lags `(guesses, paths)` of a visible source."""

    def __init__(self, curves: Floats, start: int) -> None:
        self._curves, self._start = curves, start

    def __call__(self, lags: Floats) -> Floats:
        columns = (lags + (0.5 - self._start)).astype(np.intp).T
        pairs = zip(self._curves, columns, strict=True)
        return np.asarray(sum(curve.take(own, mode="clip") for curve, own in pairs))


class _Suspects:
    """Each channel's whole response to a source."""

    def __init__(self, fit: PositionFit, source: Hypotheses) -> None:
        self._fit, self._source = fit, source
        (lengths_m, _), self._reach = fit.geometry(source.values), len(fit.pairs.overlap) // 2
        [self.predicted] = fit.predicted(source.values, lengths_m)
        self._starts = np.rint(self.predicted[:, 0]).astype(np.intp) - self._reach
        [found], [norms] = responses(
            fit.pairs, source.arrivals, self._starts[None], 2 * self._reach, self._reach, False
        )
        expected = source.arrivals.strengths * path_model.gains(lengths_m[0]) * norms[:, None]
        deviations = np.sqrt(1 + path_model.PRIORS.clutter * expected[:, :1] ** 2)
        self._z, self._expected = found / deviations, expected / deviations

    def likelihood(self, row: int) -> _Likelihood:
        (table, expected_steps, z_steps), priors = evidence(), path_model.PRIORS
        columns = (self._z[row] * z_steps + 0.5).clip(0, table.shape[1] - 1).astype(np.intp)
        levels = (
            (self._expected[row] * expected_steps + 0.5).clip(0, len(table) - 1).astype(np.intp)
        )
        _, _, window = self._fit.windows(SLACK_M)
        ratios = np.array([np.convolve(table[n].take(columns), window, "same") for n in levels])
        planes = self._source.arrivals.planes[0]
        log_odds = priors.plane_log_odds + planes.sum(axis=0) - planes[row]
        present = priors.echo * (1 + np.tanh(log_odds / 2)) / 2 * (self._expected[row] > 0)
        present[0] = priors.visible
        return _Likelihood(np.log1p(present[:, None] * (ratios - 1)), self._starts[row])

    def delayed(self, row: int, likelihood: _Likelihood) -> tuple[float, str]:
        delays = np.arange(-self._reach, self._reach, 2)
        delays = delays[np.abs(delays) * self._fit.correlations.lag_m > LEAST_MOVE_M]
        log_ratios = likelihood(self.predicted[row] + delays[:, None])
        delay = delays[log_ratios.argmax()]
        when = f"{1000 * abs(delay) / SAMPLE_RATE:.1f} ms {'late' if delay > 0 else 'early'}"
        return _log_mean(log_ratios), f"shifted in time or position: it hears sound {when}"

    def moved(self, row: int, likelihood: _Likelihood) -> tuple[float, str]:
        fit = self._fit
        if fit.ends.shape[1] == 1:  # only echoes tell a move from a delay
            return -math.inf, ""
        # By reciprocity, a microphone hears the source's images.
        rays = fit.microphones[row] - fit.layout.propagation.images(self._source.positions)[0]
        moves_m = _moves()
        squares = (
            2 * moves_m @ rays.T + np.sum(rays**2, axis=1) + np.sum(moves_m**2, axis=1)[:, None]
        )
        longer_m = np.sqrt(np.abs(squares)) - np.linalg.norm(rays, axis=1)
        log_ratios = likelihood(self.predicted[row] + longer_m / fit.correlations.lag_m)
        x, y, z = fit.microphones[row] + moves_m[log_ratios.argmax()]
        return _log_mean(log_ratios), f"misplaced: it seems to be near ({x:.1f}, {y:.1f}, {z:.1f})"


def _log_mean(logs: Floats) -> float:
    return float(logs.max() + np.log(np.mean(np.exp(logs - logs.max()))))


@cache
def _moves() -> Floats:
    """The errors of position to try, `(moves, 3)`."""
    steps = np.arange(-MOST_MOVE_M, MOST_MOVE_M, MOVE_STEP_M)
    grid = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)
    sizes_m = np.linalg.norm(grid, axis=1)
    return np.asarray(grid[(sizes_m > LEAST_MOVE_M) & (sizes_m < MOST_MOVE_M)])
