"""Names the channels that a source shows to be broken, by the likelihood that located it.

A channel that lacks the direct sound is most likely hidden, which is no fault. A fault is named
only if the paths that it predicts are there, and outweigh how rare it is.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from fusion_center.localization import path_model
from fusion_center.localization.arrivals import responses
from fusion_center.localization.compiled import kernel
from fusion_center.localization.confidence import AMPLE_FREQUENCIES, LIKELY, Candidate
from fusion_center.localization.grid_search import FINE_CELL_M
from fusion_center.localization.groups import earshot_m
from fusion_center.localization.position_fit import Hypotheses, PositionFit
from fusion_center.localization.search import Search
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout

# The log likelihood ratio that each fault must reach, against a healthy channel.
INVERTED_COST = 4.0
REORDERED_COST = 15.0  # for all the channels together
# Clutter fits a delay or a move by chance. So their cost falls with the signs of a bare room: the
# median channel's evidence and the share of the echoes that are found. It rises with the channel's
# own evidence. The weights are those of a logistic regression on bare and furnished rooms.
SHIFTED_COST, USUAL_WEIGHT, ECHO_WEIGHT, OWN_WEIGHT = 9.5, 0.22, 12.0, 0.3
AMPLE_EVIDENCE = 14.0  # more tells of many channels, and not of a barer room
UNKNOWN_ECHOES = 0.4  # the share that is assumed with no room: between furnished and bare
SIGN_COST = -math.log(path_model.PRIORS.inverted)  # that an inverted channel lacks in evidence
FAINT_DOUBT = 0.3  # for each nat more that it lacks: a hidden channel's trough passes for a peak
DETOUR_DOUBT = 3.0  # of a move, if the direct path is missing: a detour and clutter may fit one
HIDDEN_DOUBT = 6.0  # where another channel seems hidden, the suspect may well be hidden too
MOST_RINGING = 0.35  # of the GCC's peak: a deeper trough passes for an inverted channel's peak
UNPITCHED_FREQUENCIES = 150.0  # bins: a note fills fewer, and repeats its paths at each period
CROWD_DOUBT, FEW_CHANNELS = 3.0, 16  # for each factor e more: each is a chance of a false alarm
SUSPECT_SHARE = 0.6  # of the median channel's evidence; one with more needs no second look
IN_FRAME = 0.5  # of a frame: a channel that hears the source later shares too little to be judged
LEAST_MOVE_M, MOST_MOVE_M = 0.1, 0.75  # a smaller error of position is the tape measure's
MOVE_STEP_M = 0.05  # about a peak's width
SWAP_SUSPECTS = 4  # the channels with the least evidence, among which a swap is sought
SWAP_GAIN = 2.0  # in SRP, for it to be fitted
NOISE_LAGS = np.arange(-600, 900)  # about the direct sound: where a response's own spread is taken


def diagnose(found: Sequence[Candidate], channels: Integers) -> dict[int, str]:
    """The faults by channel that all the likely sources show. Their row n is `channels[n]`.

    Furniture misleads about one path, but a fault is there for a source at any position.
    """
    first, *others = (each for each in found if each.confidence >= LIKELY)
    faults = _faults(first.search, first.is_precise)
    if faults and not first.search.is_thorough:  # a rough position may make a channel misfit
        faults = _faults(first.search.thorough(), first.is_precise)
    for other in others if faults else ():
        shown = _faults(other.search, other.is_precise)
        faults = {row: faults[row] for row in faults.keys() & shown}
    return {int(channels[row]): fault for row, fault in faults.items()}


def _faults(search: Search, is_precise: bool) -> dict[int, str]:
    fit, source = search.fit, search.best
    if fit.correlations.ringing > MOST_RINGING or fit.correlations.frequencies < AMPLE_FREQUENCIES:
        return {}
    arrivals = source.arrivals
    explained = arrivals.evidence[0] - source.early_costs[0]
    usual = _usual(explained)
    is_seen = arrivals.probabilities[0, :, 0] > 0.5
    doubts = HIDDEN_DOUBT * (np.count_nonzero(~is_seen) > ~is_seen)
    site = fit.neighbourhood.layout.microphones
    doubts = doubts + CROWD_DOUBT * max(math.log(len(site) / FEW_CHANNELS), 0)
    reach_m = earshot_m(np.linalg.norm(site - source.positions, axis=1))
    doubts[np.linalg.norm(fit.microphones - source.positions, axis=1) > reach_m] = np.inf
    expected = min(usual, AMPLE_EVIDENCE)
    shortfalls = np.maximum(expected - explained - SIGN_COST, 0)
    inverted = is_seen & (arrivals.inverted[0] > INVERTED_COST + FAINT_DOUBT * shortfalls + doubts)
    faults = dict.fromkeys(np.flatnonzero(inverted).tolist(), "inverted: its two wires are swapped")
    # With a vague position, an arrival that misfits may be that position's own error.
    if not is_precise or fit.correlations.frequencies < UNPITCHED_FREQUENCIES:
        return faults
    echoes = arrivals.probabilities[0, :, 1:]
    echo_share = echoes.mean() if echoes.size else UNKNOWN_ECHOES
    discount = USUAL_WEIGHT * expected + ECHO_WEIGHT * echo_share
    costs = SHIFTED_COST - discount + OWN_WEIGHT * explained + doubts
    [lags] = fit.paths(source.values, 1).lags[..., 0]
    in_frame = np.abs(lags - lags.min()) < IN_FRAME * len(fit.pairs.overlap)
    # Put right, a channel explains about as much as the others: no costlier fault can pay.
    may_pay = (explained < SUSPECT_SHARE * usual) & (costs < usual - explained)
    for row in set(np.flatnonzero(in_frame & may_pay).tolist()) - faults.keys():
        suspect = Suspect(fit, source, row)
        delayed, moved = suspect.delayed(), suspect.moved()
        log_ratio = np.logaddexp(delayed[0], moved[0] - DETOUR_DOUBT * ~is_seen[row])
        if log_ratio > costs[row]:
            faults[row] = max(delayed, moved)[1]
    return faults


Reordered = tuple[Search, dict[int, str]]  # a search with the channels in another order, and why


def shifted(stated: Search, channels: Integers) -> Reordered | None:
    """If the sound shows that the whole list is off by one row."""
    layout = stated.layout
    orders = [(channels + shift) % len(layout.names) for shift in (1, -1)]
    searches = [(stated.at(layout.microphones[rows]), rows) for rows in orders]
    other, rows = max(searches, key=lambda each: each[0].power.max())
    if other.power.max() > stated.power.max() and _is_likelier(other, stated):
        return other, _named(channels, rows, layout, "shifted by one in the list: it carries")
    return None


def swapped(stated: Search, channels: Integers) -> Reordered | None:
    """If it shows that two channels have changed places."""
    layout, best = stated.layout, stated.best
    suspects = best.arrivals.evidence[0].argsort()[:SWAP_SUSPECTS]
    if best.arrivals.evidence[0, suspects[1]] > SUSPECT_SHARE * _usual(best.arrivals.evidence[0]):
        return None

    def power(order: Integers) -> float:
        return float(stated.srp.at(best.positions.T, FINE_CELL_M, stated.fit.ends[order])[0])

    orders = [listed := np.arange(len(channels))]
    for one, other in combinations(suspects, 2):
        orders.append(np.where(listed == one, other, np.where(listed == other, one, listed)))
    powers = [power(order) for order in orders]
    rows = channels[orders[np.argmax(powers)]]
    search = stated.at(layout.microphones[rows])
    if max(powers) > powers[0] + SWAP_GAIN and _is_likelier(search, stated):
        return search, _named(channels, rows, layout, "swapped with")
    return None


def _is_likelier(reordered: Search, stated: Search) -> bool:
    return bool(reordered.best.scores[0] > stated.best.scores[0] + REORDERED_COST)


def _named(channels: Integers, rows: Integers, layout: Layout, fault: str) -> dict[int, str]:
    pairs = zip(channels.tolist(), rows.tolist(), strict=True)
    return {channel: f"{fault} {layout.names[row]}" for channel, row in pairs if channel != row}


def _usual(evidence: Floats) -> float:
    return float(np.sort(evidence)[len(evidence) // 2])


class Suspect:
    """One channel's whole response. Each method gives a fault's log likelihood ratio."""

    def __init__(self, fit: PositionFit, source: Hypotheses, row: int) -> None:
        self._fit, self._source, self._row = fit, source, row
        lengths_m, [self._predicted], _ = fit.paths(source.values)
        self._reach = len(fit.pairs.overlap) // 2
        starts = np.rint(self._predicted[:, 0]).astype(np.intp) - self._reach
        [[found]], [[norm]] = responses(
            fit.pairs,
            source.arrivals,
            np.array([row]),
            starts[None],
            2 * self._reach,
            self._reach,
            False,
        )
        deviation = found.take(self._reach + NOISE_LAGS, mode="wrap").std() + 1e-6
        amplitudes = source.arrivals.strengths * path_model.gains(lengths_m)[0, row]
        self._start = starts[row]
        self._curves = self._path_ratios(found / deviation, amplitudes * norm / deviation)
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
        if not fit.neighbourhood.propagation.planes[:, :2].any():  # and only a wall's, which way
            return -math.inf, ""
        # By reciprocity, a microphone hears the source's images.
        propagation, lag_m = fit.neighbourhood.propagation, fit.correlations.lag_m
        rays = (stated - propagation.images(self._source.positions)[0]) / lag_m
        firsts = self._predicted[self._row] + 0.5 - self._start
        moves_m = _moves()
        log_ratios = _moved_ratios(self._curves, firsts, rays, moves_m * np.float32(1 / lag_m))
        # Behind a plane lies its own image, which would pass for it.
        for *normal, offset_m in propagation.planes:
            if 0 <= (gap_m := normal @ stated - offset_m) < MOST_MOVE_M:
                log_ratios[np.float32(normal) @ moves_m < -gap_m] = -np.inf
        x, y, z = stated + moves_m[:, log_ratios.argmax()]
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
        return np.asarray(np.log(1 + present[:, None] * (ratios - 1) + 1e-9), np.float32)

    def _at(self, lags: Floats) -> Floats:
        """The log likelihood ratio of each row of `(guesses, paths)`."""
        columns = (lags + (0.5 - self._start)).astype(np.intp).T
        pairs = zip(self._curves, columns, strict=True)
        return np.asarray(sum(curve.take(own, mode="clip") for curve, own in pairs))


def _log_mean(logs: Floats) -> float:
    return float(logs.max() + np.log(np.mean(np.exp(logs - logs.max()))))


@cache
def _moves() -> Floats:
    """The errors of position to try, `(3, moves)`."""
    steps = np.arange(-MOST_MOVE_M, MOST_MOVE_M, MOVE_STEP_M, dtype=np.float32)
    grid = np.array(np.meshgrid(steps, steps, steps)).reshape(3, -1)
    lengths_m = np.linalg.norm(grid, axis=0)
    return grid[:, (lengths_m > LEAST_MOVE_M) & (lengths_m < MOST_MOVE_M)].copy()


@kernel
def _moved_ratios(curves: Floats, columns: Floats, rays: Floats, moves: Floats) -> Floats:
    """Each move's sum of the paths' curves, at columns that shift as the rays grow. All in lags."""
    log_ratios, last = np.zeros(moves.shape[1], np.float32), np.int32(curves.shape[1] - 1)
    for path in range(len(curves)):
        a, b, c = np.float32(rays[path, 0]), np.float32(rays[path, 1]), np.float32(rays[path, 2])
        origin, curve = np.float32(columns[path] - math.sqrt(a * a + b * b + c * c)), curves[path]
        for n in range(len(log_ratios)):
            x, y, z = a + moves[0, n], b + moves[1, n], c + moves[2, n]
            column = np.int32(origin + np.sqrt(x * x + y * y + z * z))
            log_ratios[n] += curve[np.uint32(min(max(column, np.int32(0)), last))]
    return log_ratios
