"""Multilateration: one source's position from TDOAs on synchronised clocks, despite outliers."""

from itertools import product

import numpy as np

from fusion_center.tdoa.least_squares import EMISSION, XYZ, Guesses, Problem
from fusion_center.tdoa.noise import Noise
from protocol.arrays import Floats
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
    low, high = layout.bounds
    starts, widest_m = low + START_SHARES * (high - low), np.full(len(START_SHARES), np.inf)
    if hint is not None:
        starts = np.vstack([np.where(high > low, hint, low), starts])
        widest_m = np.append(HINT_SCALE_M, widest_m)
    nodes = np.pad(microphones, ((0, 0), (0, 2)))  # with no offset or drift
    heard = np.ones((1, len(nodes)), bool)
    problem = Problem(ranges_m[None], heard, np.zeros(1), nodes, noise=NOISE).within(low, high)
    guesses = Guesses(nodes[None], np.pad(starts, ((0, 0), (0, 1)))[:, None])
    for scale_m in SCALES_M:
        # With few arrivals one outlier would lead the emission time astray, but not its median.
        guesses.sources[..., EMISSION] += np.sort(problem.residuals_m(guesses))[
            ..., len(nodes) // 2
        ]
        guesses = problem.step(guesses, np.minimum(scale_m, widest_m), fix_nodes=True)
    return np.asarray(guesses.sources[problem.source_costs(guesses).argmin(), 0, XYZ])
