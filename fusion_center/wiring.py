"""Finds and mends channels that disagree with the rest: inverted, mixed up or out of place."""

from itertools import combinations

import numpy as np

from fusion_center.hearing import Hearing
from fusion_center.search import FINE_CELL_M, Peak, best
from protocol.arrays import Floats
from protocol.encoding import SAMPLE_RATE

Faults = dict[int, str]  # by microphone

SURE_EVIDENCE = 8.5  # no microphone is blamed on less
CLEAR_GAIN = 1.1  # a mended array must score this much more: freedom alone gains a little
POLARITY_CELLS = 60
POLARITY_ROUNDS = 3
SOUND_SUPPORT = 5.0  # deviations that the median channel must give before one is missed
MISSING_SHARE = 0.35  # of the median channel's support
ARRIVAL_SUPPORT = 5.0  # deviations: above the highest that chance gives over all delays
FIRST_ARRIVAL_SHARE = 0.7  # of the strongest arrival; an echo can be that strong, but comes later
MISPLACED_M = 1.0  # a path that is further off than this is no slip of the tape measure
SAME_PATH_M = 0.1
ORDERLY_FIT = 0.45  # under this share of the pairs' own peaks, no place suits the channels
STRONG_PAIRS = 5.0  # deviations: pairs whose peaks are this high hear a source
REORDER_GAIN = 1.5


def mend(hearing: Hearing) -> tuple[Hearing, Faults]:
    """The look with its faulty channels put right or left out, and what was wrong with each."""
    faults: Faults = {}
    for step in (_mend_polarity, _mend_order, _mend_misfits):
        hearing, found = step(hearing)
        faults |= found
    return hearing, faults if hearing.evidence >= SURE_EVIDENCE else {}


def _mend_polarity(hearing: Hearing) -> tuple[Hearing, Faults]:
    signs = _best_signs(hearing)
    if signs.min() > 0:
        return hearing, {}
    flipped = hearing.again(hearing.values * signs[:, None, None])
    if flipped.peaks[0].score < CLEAR_GAIN * hearing.peaks[0].score + 1:
        return hearing, {}
    inverted = hearing.microphones[signs < 0].tolist()
    return flipped, dict.fromkeys(inverted, "inverted: its two wires are swapped")


def _best_signs(hearing: Hearing) -> Floats:
    """The signs u that raise uᵀRu most at any likely place, R being the pairs' correlations."""
    search, correlations, cells = hearing.search, hearing.correlations, hearing.cells
    channels = len(hearing.values)
    positions = correlations.positions(search.direct.lengths_m(cells.points))
    either = correlations.rectified().widened(FINE_CELL_M).at(positions).sum(axis=0).ravel()
    count = max(8, POLARITY_CELLS * 8 // max(channels, 8))
    points = search.split(best(cells.points, either, count), FINE_CELL_M)
    points = np.vstack([points, [peak.point for peak in hearing.peaks]])
    pairs = correlations.at(correlations.positions(search.direct.lengths_m(points)))[:, 0, 0].T
    matrices = np.zeros((len(points), channels, channels), np.float32)
    matrices[:, correlations.first, correlations.second] = pairs
    matrices += matrices.mT.copy()
    signs = matrices[np.arange(len(points)), np.einsum("nij,nij->ni", matrices, matrices).argmax(1)]
    for _ in range(POLARITY_ROUNDS):
        signs = signs + np.einsum("nij,nj->ni", matrices, signs) / np.abs(pairs).max()
        signs = np.where(signs < 0, np.float32(-1), np.float32(1))
    scores = np.einsum("ni,nij,nj->n", signs, matrices, signs) / 2
    if scores.max() < CLEAR_GAIN * pairs.sum(axis=1).max():
        return np.ones(channels, np.float32)
    chosen = signs[scores.argmax()]
    return np.asarray(chosen if chosen.sum() >= 0 else -chosen)


def _mend_order(hearing: Hearing) -> tuple[Hearing, Faults]:
    """Try the list of microphones moved by one, where pairs hear a source that fits no place."""
    correlations = hearing.correlations
    strong = np.median(correlations.values.max(axis=1) / np.sqrt(correlations.variances))
    if strong < STRONG_PAIRS or correlations.fit(hearing.peaks[0].direct_m) > ORDERLY_FIT:
        return hearing, {}
    names = hearing.layout.names
    for shift in (1, -1):
        moved = hearing.again(hearing.values, (hearing.microphones + shift) % len(names))
        if moved.peaks[0].score > REORDER_GAIN * hearing.peaks[0].score:
            pairs = zip(hearing.microphones.tolist(), moved.microphones, strict=True)
            return moved, {
                stated: f"shifted by one in the list: it carries the sound of {names[true]}"
                for stated, true in pairs
            }
    return hearing, {}


def _mend_misfits(hearing: Hearing) -> tuple[Hearing, Faults]:
    """Leave out the channels that give the strongest source no support, or swap them back."""
    peak, names = hearing.peaks[0], hearing.layout.names
    support = _support(hearing, peak)
    usual = np.median(support)
    misfits = np.flatnonzero(support < MISSING_SHARE * usual)
    spare = len(support) - len(misfits) - hearing.layout.nodes_needed
    if usual < SOUND_SUPPORT or not len(misfits) or spare < 0:
        return hearing, {}
    detours_m = {row: _detour_m(hearing, peak, row) for row in misfits.tolist()}
    direct_m = peak.direct_m[:, 0, 0]
    for one, other in combinations(detours_m, 2):
        gap_m = direct_m[other] - direct_m[one]
        if max(abs(detours_m[one] - gap_m), abs(detours_m[other] + gap_m)) < SAME_PATH_M:
            order = hearing.microphones.copy()
            first, second = order[[one, other]].tolist()
            order[[one, other]] = second, first
            return hearing.again(hearing.values, order), {
                first: f"swapped with {names[second]}",
                second: f"swapped with {names[first]}",
            }
    faults = {
        int(hearing.microphones[row]): _misfit(detour_m, hearing.correlations.lag_m)
        for row, detour_m in detours_m.items()
    }
    kept = np.delete(np.arange(len(support)), misfits)
    return hearing.again(hearing.values[kept], hearing.microphones[kept]), faults


def _misfit(detour_m: float, lag_m: float) -> str:
    if np.isinf(detour_m):
        return "out of step: it hears only noise, or its channel is shifted far in time"
    delay_ms = 1000 * abs(detour_m) / lag_m / SAMPLE_RATE
    when = f"it hears the source {delay_ms:.1f} ms {'late' if detour_m > 0 else 'early'}"
    if abs(detour_m) < MISPLACED_M:
        return f"misplaced by {abs(detour_m):.2f} m or more, or shifted in time: {when}"
    return f"shifted in time, or at another place: {when}"


def _support(hearing: Hearing, peak: Peak) -> Floats:
    """The steered power of each channel's own pairs, in deviations."""
    correlations = hearing.correlations
    rows = np.concatenate([correlations.first, correlations.second])
    terms, chance = (np.tile(part[:, 0], 2) for part in correlations.pair_terms(peak.lengths_m))
    return np.asarray(np.bincount(rows, terms) / np.sqrt(np.bincount(rows, chance)))


def _detour_m(hearing: Hearing, peak: Peak, row: int) -> float:
    """How much longer than its stated path this channel's first arrival takes; inf for none."""
    correlations = hearing.correlations
    reach = correlations.values.shape[1] // 2
    detours_m = np.arange(-reach, reach, dtype=np.float32) * correlations.lag_m
    lengths_m = peak.direct_m.repeat(len(detours_m), axis=2)
    lengths_m[row] += detours_m
    own = correlations.of_channel(row)
    support = own.at(own.positions(lengths_m)).sum(axis=0).ravel() / np.sqrt(own.variances.sum())
    if support.max() < ARRIVAL_SUPPORT:
        return np.inf
    return float(detours_m[np.argmax(support >= FIRST_ARRIVAL_SHARE * support.max())])
