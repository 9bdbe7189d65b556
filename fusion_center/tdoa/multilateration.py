"""Multilateration: one source's position from TDOAs on synchronised clocks, despite outliers."""

from dataclasses import replace
from itertools import product

import numpy as np

from fusion_center.tdoa.least_squares import EMISSION, XYZ, Guesses, Problem
from fusion_center.tdoa.noise import Noise
from protocol.arrays import Flags, Floats
from protocol.layout import Layout

SCALES_M = (1.0, 1.0, 0.5, 0.5, 0.25, 0.12, 0.06, 0.04, 0.04)  # of the Cauchy loss, step by step
NOISE = Noise(0.023, 0.065)  # wider than an arrival's own, as the clocks are in doubt too
HINT_SCALE_M = 0.06  # the widest for a hint: a good start must not be led away
START_SHARES = np.array([*product((0.2, 0.8), (0.2, 0.8), (0.25, 0.75)), (0.5, 0.5, 0.5)])


def multilaterate(
    microphones: Floats, ranges_m: Floats, layout: Layout, hint: Floats | None
) -> Floats:
    """The position `(3,)` from ranges `(microphones,)` that share an unknown term.

    The search starts all over the room, and at the `hint`.
    """
    used = np.ones((1, len(microphones)), bool)
    [positions], [residuals_m] = local_fits(microphones[None], used, ranges_m, layout, hint)
    return np.asarray(positions[NOISE.costs(residuals_m).sum(axis=1).argmin()])


def local_fits(
    arrays: Floats, used: Flags, ranges_m: Floats, layout: Layout, hint: Floats | None
) -> tuple[Floats, Floats]:
    """Where each start ends, for each of several arrays `(arrays, microphones, 3)` at once.

    Only the microphones that are `used`, `(arrays, microphones)`, steer the search. Gives the
    positions `(arrays, starts, 3)`, and all the residuals `(arrays, starts, microphones)`.
    """
    low, high = layout.bounds
    starts, widest_m = low + START_SHARES * (high - low), np.full(len(START_SHARES), np.inf)
    if hint is not None:
        starts = np.vstack([np.where(high > low, hint, low), starts])
        widest_m = np.append(HINT_SCALE_M, widest_m)
    shape, count = (len(arrays), len(starts), -1), len(ranges_m)
    nodes = np.pad(arrays, ((0, 0), (0, 0), (0, 2))).repeat(len(starts), 0)  # no offset or drift
    everyone = Problem(ranges_m[None], np.ones((1, count), bool), np.zeros(1), nodes[0])
    problem = replace(everyone, heard=used.repeat(len(starts), 0)[:, None]).within(low, high)
    guesses = Guesses(nodes, np.tile(np.pad(starts, ((0, 0), (0, 1))), (len(arrays), 1))[:, None])
    widest_m = np.tile(widest_m, len(arrays))
    for scale_m in SCALES_M:
        # With few arrivals one outlier would lead the emission time astray, but not its median.
        guesses.sources[..., EMISSION] += np.sort(problem.residuals_m(guesses))[..., count // 2]
        guesses = problem.step(guesses, np.minimum(scale_m, widest_m), fix_nodes=True)
    return guesses.sources[..., XYZ].reshape(shape), everyone.residuals_m(guesses).reshape(shape)
