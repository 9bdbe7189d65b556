"""Made-up arrival times, with noise and echoes."""

import numpy as np
from support.free_field import LAYOUT, MICROPHONES

from fusion_center.tdoa.observations import Arrivals

SPEED = LAYOUT.speed_of_sound
OFFSETS_S = np.linspace(-0.01, 0.01, 8)


def positions_of(count, seed, low=(1, 1, 0.8), high=(5, 4, 2)):
    return np.random.default_rng(seed).uniform(low, high, (count, 3))


def arrivals_of(positions, seed=0, microphones=MICROPHONES, drift=0.0, echoes=0.02, noise_m=0.003):
    random, times_s = np.random.default_rng(seed), np.arange(len(positions), dtype=float)
    ranges_m = np.linalg.norm(positions[:, None] - microphones, axis=2)
    ranges_m += random.normal(0, noise_m, ranges_m.shape) + random.uniform(
        0, 9, (len(positions), 1)
    )
    ranges_m += (random.random(ranges_m.shape) < echoes) * random.uniform(0.3, 3, ranges_m.shape)
    delays_s = (
        ranges_m / SPEED - OFFSETS_S - np.outer(times_s - times_s[-1], random.normal(0, drift, 8))
    )
    return Arrivals(
        names=list(LAYOUT.names),
        time_s=times_s[-1],
        times_s=times_s,
        delays_s=delays_s.tolist(),
        leads_s=np.zeros_like(delays_s).tolist(),
        drifts=[0] * 8,
        one_clock_s=[0] * 8,
        drift_errors=[max(drift, 1e-6)] * 8,
    )
