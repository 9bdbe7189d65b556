"""Tells what happened to one node, from its arrivals at several source positions.

The other nodes locate each source. If this node's residual is 0 at all of them, nothing happened.
If it is constant, its clock has jumped. If it varies with the source, the node has moved. Each case
frees other unknowns in the same least squares, and the one with the most evidence wins.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from fusion_center.stages import FoundPosition
from fusion_center.sync.acoustic_update import MICROPHONE_M, SAME_POSITION_M
from fusion_center.sync.integrity.detection import ROBUST_SPARE
from fusion_center.tdoa.fit import Fit
from fusion_center.tdoa.least_squares import (
    BEYOND_M,
    EMISSION,
    OFFSET,
    UNKNOWN_M,
    XYZ,
    Guesses,
    Problem,
)
from fusion_center.tdoa.multilateration import multilaterate
from fusion_center.tdoa.multistart import SETTLING, WIDEST_SCALE_M
from fusion_center.tdoa.noise import Noise
from fusion_center.tdoa.observations import Arrivals
from protocol.arrays import Floats
from protocol.layout import Layout

NOISE = Noise(0.02)  # of an arrival against a source that few others have located
ENOUGH = 4.5  # nats: more than one spare equation can give, as one may fit by chance
LOST = -5.0  # nats for "nothing happened": two positions that do not fit, so it is no echo
HIDDEN_SHARE = 0.7  # of the seats, for a node that stands behind furniture
RIVAL = 2.0  # nats: another minimum this near the best may be the true one
CARRIED_M = 3.0  # the prior standard deviation of a move, on each axis
WORST_ERROR_M = 0.3  # across the floor, of a position that is worth using
SCALES_M = np.geomspace(WIDEST_SCALE_M, NOISE.scale_m, 16)
START_SHARES = np.array([*product((0.1, 0.5, 0.9), (0.1, 0.5, 0.9), (0.15, 0.85))])


@dataclass(frozen=True)
class Explanation:
    """The corrections to the node's clock hold at `Arrivals.time_s`."""

    evidence: float  # ln of the Bayes factor against arrivals that are unrelated to the sources
    has_moved: bool
    has_jumped: bool
    offset_s: float
    drift: float
    found: FoundPosition | None = None  # of a move that has enough evidence
    is_unique: bool = True


def identify(
    arrivals: Arrivals, layout: Layout, clock_stds_s: Floats, *, own_clock: bool
) -> tuple[Explanation | None, bool]:
    """What happened to the last node, if that is clear; and whether something surely did.

    Among many nodes, where a wrong one misleads no position, a late one may be merely hidden.
    """
    if (located := _located(arrivals, layout, clock_stds_s)) is None:
        return None, False
    moves = (True,) if arrivals.names[-1] in layout.unplaced else (False, True)
    cases = product(moves, (False, True) if own_clock else (False,))
    tried = [_explain(*located, arrivals, layout, *case) for case in cases]
    best = max(tried, key=lambda each: each.evidence)
    # A move may change the ranges of a few seats alike, and so pass for a jump.
    rival = max([0, *(each.evidence for each in tried if each.has_moved != best.has_moved)])
    is_clear = best.evidence > rival + ENOUGH and best.is_unique
    may_be_hidden = len(arrivals.names) > layout.nodes_needed + ROBUST_SPARE
    healthy = tried[0].evidence + may_be_hidden * _detour_gain(*located)
    return best if is_clear else None, healthy < LOST


def _detour_gain(problem: Problem, start: Guesses) -> float:
    """ln of how much likelier the last node's late arrivals are if furniture may hide it."""
    residuals_m = problem.residuals_m(start)[0, :, -1]
    direct = NOISE.log_ratios(residuals_m)
    either = np.logaddexp(direct, math.log(HIDDEN_SHARE))
    return float(_seat_weights(start) @ ((either - direct) * (residuals_m > 0)))


def _seat_weights(start: Guesses) -> Floats:
    """Of the sources, so that a seat counts once."""
    sources = start.sources[0, :, XYZ]
    return np.asarray(1 / np.sum(cdist(sources, sources) < SAME_POSITION_M, axis=1))


def _located(
    arrivals: Arrivals, layout: Layout, clock_stds_s: Floats
) -> tuple[Problem, Guesses] | None:
    """The sources that the last node heard and the others can check, as those locate them."""
    microphones, speed_m_s = layout.positions_of(arrivals.names), layout.speed_of_sound
    whole = Problem.of(arrivals, speed_m_s, microphones, MICROPHONE_M, layout.nodes_needed + 1)
    stds = np.array(whole.prior_stds)
    stds[:, OFFSET] = np.hypot(clock_stds_s * speed_m_s, MICROPHONE_M)
    whole = replace(whole, prior_stds=stds, noise=NOISE).within(*layout.bounds)
    if not (whole := whole.of_sources(whole.heard[:, -1])).heard.any():
        return None
    others = _without_last(whole)
    sources = np.zeros((1, len(whole.heard), EMISSION + 1))
    for source, ranges_m, heard in zip(sources[0], whole.ranges_m, others.heard, strict=True):
        source[XYZ] = multilaterate(microphones[heard], ranges_m[heard], layout, None)
        distances_m = np.linalg.norm(microphones - source[XYZ], axis=1)
        source[EMISSION] = np.median((ranges_m - distances_m)[heard])
    guess = Guesses(whole.prior[None], sources)
    for scale_m in SETTLING:
        guess = others.step(guess, scale_m, fix_nodes=False)
    real = Fit(others, guess, 0, layout.nodes_needed).real
    kept = Guesses(guess.nodes, guess.sources[:, real])
    return (whole.of_sources(real), kept) if real.any() else None


def _explain(
    problem: Problem, start: Guesses, arrivals: Arrivals, layout: Layout, moved: bool, jumped: bool
) -> Explanation:
    weights = _seat_weights(start)
    before = _log_posteriors(_without_last(problem), start, weights)[0]
    prior, stds, guesses = problem.prior.copy(), np.array(problem.prior_stds), start.take([0])
    if moved:
        low, high = layout.space.bounds
        if arrivals.names[-1] in layout.unplaced:
            prior[-1, XYZ] = (low + high) / 2
        guesses, stds[-1, XYZ] = start.take([0] * len(START_SHARES)), CARRIED_M
        guesses.nodes[:, -1, XYZ] = low + START_SHARES * (high - low)
    if jumped:
        stds[-1, OFFSET] = UNKNOWN_M
        guesses.nodes[:, -1, OFFSET] -= np.median(problem.residuals_m(guesses)[..., -1], axis=1)
    problem = replace(problem, prior=prior, prior_stds=stds)
    for scale_m in SCALES_M if moved else SETTLING:
        guesses = problem.step(guesses, scale_m, fix_nodes=False)
    if moved:
        guesses = problem.step(_with_mirrored(guesses, layout), NOISE.scale_m, fix_nodes=False)

    # Each unknown can make one residual vanish, which tells nothing: Occam's factor.
    peak = float(NOISE.log_ratios(0.0))
    occam = 3 * peak * moved + min(peak, math.log(math.hypot(1, stds[-1, OFFSET] / NOISE.std_m)))
    evidence = _log_posteriors(problem, guesses, weights) - before - occam
    if moved and layout.floor_plan:
        evidence[layout.space.distances_m(guesses.nodes[:, -1, XYZ]) > BEYOND_M] = -np.inf
    best = guesses.take([int(evidence.argmax())])
    node, speed_m_s = best.nodes[0, -1], layout.speed_of_sound
    offset_m, drift_m_s = node[OFFSET:] - best.nodes[0, :-1, OFFSET:].mean(axis=0)
    offset_m += drift_m_s * (arrivals.time_s - arrivals.middle_s)
    clock = Explanation(evidence.max(), moved, jumped, offset_m / speed_m_s, drift_m_s / speed_m_s)
    if not moved or evidence.max() < ENOUGH:
        return clock
    gaps_m = np.abs(guesses.nodes[evidence > evidence.max() - RIVAL, -1, XYZ] - node[XYZ])
    covariance = Fit(problem, best, 0, layout.nodes_needed).covariance()[-1, XYZ, -1, XYZ]
    errors_m = np.maximum(np.sqrt(np.abs(covariance.diagonal())), gaps_m.max(axis=0))
    [position] = layout.space.nearest(node[None, XYZ]) if layout.floor_plan else node[None, XYZ]
    found = FoundPosition(tuple(position.tolist()), float(np.linalg.norm(errors_m)))
    return replace(clock, found=found, is_unique=errors_m[:2].max() < WORST_ERROR_M)


def _with_mirrored(guesses: Guesses, layout: Layout) -> Guesses:
    """Talkers sit near one plane, so the last node's mirror image in it may serve as well."""
    heights_m = 2 * guesses.sources[..., 2].mean(axis=1) - guesses.nodes[:, -1, 2]
    low, high = layout.space.bounds
    [inside] = np.nonzero((low[2] < heights_m) & (heights_m < high[2]))
    both = guesses.take([*range(len(heights_m)), *inside.tolist()])
    both.nodes[len(heights_m) :, -1, 2] = heights_m[inside]
    return both


def _without_last(problem: Problem) -> Problem:
    heard = problem.heard.copy()
    heard[:, -1] = False
    return replace(problem, heard=heard)


def _log_posteriors(problem: Problem, guesses: Guesses, weights: Floats) -> Floats:
    ratios = np.sum(NOISE.log_ratios(problem.residuals_m(guesses)) * problem.heard, axis=2)
    z_scores = (guesses.nodes - problem.prior) / problem.prior_stds
    return np.asarray(ratios @ weights - np.sum(z_scores**2, axis=(1, 2)) / 2)
