"""Names the channels that a source shows to be broken, by the likelihood that located it.

A channel that lacks the direct sound is most likely hidden, which is no fault. A fault is named
only if the paths that it predicts are there, and outweigh how rare it is.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np

from fusion_center.localization import path_model
from fusion_center.localization.arrivals import responses
from fusion_center.localization.grid_search import FINE_CELL_M
from fusion_center.localization.position_fit import Hypotheses, PositionFit
from fusion_center.localization.search import Search
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE

# The log likelihood ratio that each fault must reach, against a healthy channel.
INVERTED_COST = 4.0
DELAYED_COST = 2.0
MOVED_COST = 0.5
REORDERED_COST = 15.0  # for all the channels together
# Where the model explains little of the healthy channels, the room is full of clutter, which fits a
# fault by chance. The costs then rise by the median channel's shortfall, a move's the most.
AMPLE_EVIDENCE = 12.0
DELAYED_DOUBT, MOVED_DOUBT = 0.35, 2.0
HIDDEN_DOUBT = 6.0  # where another channel seems hidden, the suspect may well be hidden too
SUSPECT_SHARE = 0.6  # of the median channel's evidence; one with more needs no second look
LEAST_MOVE_M, MOST_MOVE_M = 0.1, 0.75  # a smaller error of position is the tape measure's
MOVE_STEP_M = 0.05  # about a peak's width
SWAP_SUSPECTS = 4  # the channels with the least evidence, among which a swap is sought
SWAP_GAIN = 2.0  # in SRP, for it to be fitted
NOISE_LAGS = np.arange(-600, 900)  # about the direct sound: where a response's own spread is taken


def diagnose(fit: PositionFit, source: Hypotheses, channels: Integers) -> dict[int, str]:
    """The faults by channel, given one hypothesis that is trusted. Row n is `channels[n]`."""
    if fit.correlations.is_narrowband:
        return {}
    arrivals = source.arrivals
    explained = arrivals.evidence[0] - source.early_costs[0]
    usual = np.sort(explained)[len(explained) // 2]
    is_seen = arrivals.probabilities[0, :, 0] > 0.5
    doubts = HIDDEN_DOUBT * (np.count_nonzero(~is_seen) > ~is_seen)
    inverted = is_seen & (arrivals.inverted[0] > INVERTED_COST + doubts)
    faults = dict.fromkeys(np.flatnonzero(inverted).tolist(), "inverted: its two wires are swapped")
    shortfall = max(AMPLE_EVIDENCE - usual, 0)
    rows = np.flatnonzero(explained < SUSPECT_SHARE * usual).tolist()
    for row in set(rows) - faults.keys():
        suspect = _Suspect(fit, source, row)
        (delayed, when), (moved, where) = suspect.delayed(), suspect.moved()
        margin, fault = max(
            (delayed - DELAYED_COST - DELAYED_DOUBT * shortfall, when),
            (moved - MOVED_COST - MOVED_DOUBT * shortfall, where),
        )
        if margin > doubts[row]:
            faults[row] = fault
    return {int(channels[row]): fault for row, fault in faults.items()}


def reordered(stated: Search, channels: Integers) -> tuple[Search, dict[int, str]]:
    """The search and its faults, if the sound shows that the channels are in another order."""
    layout = stated.layout
    for rows, fault in _likely_orders(stated, channels):
        other = stated.at(layout.microphones[rows])
        if other.best.scores[0] > stated.best.scores[0] + REORDERED_COST:
            moved = {int(c): row for c, row in zip(channels, rows, strict=True) if c != row}
            return other, {c: fault.format(layout.names[row]) for c, row in moved.items()}
    return stated, {}


def _likely_orders(stated: Search, channels: Integers) -> Iterator[tuple[Integers, str]]:
    """Those that raise the SRP, and so are worth a fit: the list moved by one, or two swapped."""
    layout, best = stated.layout, stated.best
    for shift in (1, -1):
        rows = (channels + shift) % len(layout.names)
        if stated.at(layout.microphones[rows]).power.max() > stated.power.max():
            yield rows, "shifted by one in the list: it carries {}"

    def power(order: Integers) -> float:
        return float(stated.srp.at(best.positions.T, FINE_CELL_M, stated.fit.ends[order])[0])

    orders = [listed := np.arange(len(channels))]
    for one, other in combinations(best.arrivals.evidence[0].argsort()[:SWAP_SUSPECTS], 2):
        orders.append(np.where(listed == one, other, np.where(listed == other, one, listed)))
    powers = [power(order) for order in orders]
    if max(powers) > powers[0] + SWAP_GAIN:
        yield channels[orders[np.argmax(powers)]], "swapped with {}"


class _Suspect:
    """One channel's whole response. Each method gives a fault's log likelihood ratio."""

    def __init__(self, fit: PositionFit, source: Hypotheses, row: int) -> None:
        self._fit, self._source, self._row = fit, source, row
        (lengths_m, _), self._reach = fit.geometry(source.values), len(fit.pairs.overlap) // 2
        [self._predicted] = fit.predicted(source.values, lengths_m)
        starts = np.rint(self._predicted[:, 0]).astype(np.intp) - self._reach
        [found], [norms] = responses(
            fit.pairs, source.arrivals, starts[None], 2 * self._reach, self._reach, False
        )
        deviation = found[row].take(self._reach + NOISE_LAGS, mode="wrap").std() + 1e-6
        amplitudes = source.arrivals.strengths * path_model.gains(lengths_m[0, row])
        self._start = starts[row]
        self._curves = self._path_ratios(
            found[row] / deviation, amplitudes * norms[row] / deviation
        )
        # Healthy, each path may lie a few lags from where it is predicted.
        jittered = self._predicted[row] + np.arange(-4, 5)[:, None]
        healthy = max(source.arrivals.evidence[0, row], _log_mean(self._at(jittered)))
        self._healthy = float(healthy - source.early_costs[0, row])

    def delayed(self) -> tuple[float, str]:
        delays = np.arange(-self._reach, self._reach, 2)
        delays = delays[np.abs(delays) * self._fit.correlations.lag_m > LEAST_MOVE_M]
        log_ratios = self._at(self._predicted[self._row] + delays[:, None])
        delay = delays[log_ratios.argmax()]
        when = f"{1000 * abs(delay) / SAMPLE_RATE:.1f} ms {'late' if delay > 0 else 'early'}"
        fault = f"shifted in time or position: it hears sound {when}"
        return _log_mean(log_ratios) - self._healthy, fault

    def moved(self) -> tuple[float, str]:
        fit, stated = self._fit, self._fit.microphones[self._row]
        if len(self._curves) == 1:  # only echoes tell a move from a delay
            return -math.inf, ""
        # By reciprocity, a microphone hears the source's images.
        rays = (stated - fit.layout.propagation.images(self._source.positions)[0]).astype(
            np.float32
        )
        (moves_m, squares), lengths_m = _moves(), np.linalg.norm(rays, axis=1)
        longer_m = np.sqrt(np.abs(2 * moves_m @ rays.T + lengths_m**2 + squares)) - lengths_m
        log_ratios = self._at(self._predicted[self._row] + longer_m / fit.correlations.lag_m)
        # Behind a plane lies its own image, which would pass for it.
        normals, offsets_m = np.hsplit(fit.layout.propagation.planes, [3])
        gaps_m = normals @ stated - offsets_m[:, 0]
        log_ratios[(moves_m @ normals[gaps_m >= 0].T < -gaps_m[gaps_m >= 0]).any(axis=1)] = -np.inf
        x, y, z = stated + moves_m[log_ratios.argmax()]
        fault = f"misplaced: it seems to be near ({x:.1f}, {y:.1f}, {z:.1f})"
        return _log_mean(log_ratios) - self._healthy, fault

    def _path_ratios(self, z: Floats, expected: Floats) -> Floats:
        """The log likelihood ratio of each path at each lag. The direct one must be there."""
        priors, (window, _, _) = path_model.PRIORS, self._fit.windows(0)
        at_lags = path_model.ratios(expected[:, None], z)
        ratios = np.array([np.convolve(row, window, "same") for row in at_lags])
        planes = self._source.arrivals.planes[0]
        log_odds = priors.plane_log_odds + planes.sum(axis=0) - planes[self._row]
        present = priors.echo * (1 + np.tanh(log_odds / 2)) / 2 * (expected > 0)
        present[0] = 1
        return np.asarray(np.log(1 + present[:, None] * (ratios - 1) + 1e-9))

    def _at(self, lags: Floats) -> Floats:
        """The log likelihood ratio of each row of `(guesses, paths)`."""
        columns = (lags + (0.5 - self._start)).astype(np.intp).T
        pairs = zip(self._curves, columns, strict=True)
        return np.asarray(sum(curve.take(own, mode="clip") for curve, own in pairs))


def _log_mean(logs: Floats) -> float:
    return float(logs.max() + np.log(np.mean(np.exp(logs - logs.max()))))


@cache
def _moves() -> tuple[Floats, Floats]:
    """The errors of position to try, `(moves, 3)`, and their squared lengths `(moves, 1)`."""
    steps = np.arange(-MOST_MOVE_M, MOST_MOVE_M, MOVE_STEP_M, dtype=np.float32)
    grid = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)
    squares = np.sum(grid**2, axis=1)
    tried = (squares > LEAST_MOVE_M**2) & (squares < MOST_MOVE_M**2)
    return grid[tried], squares[tried, None]
