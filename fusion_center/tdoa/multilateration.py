"""The place that best explains arrivals on agreeing clocks, of which a few may be wrong."""

from itertools import product

import numpy as np

from protocol.arrays import Floats
from protocol.layout import Layout

SCALES_M = (1.0, 1.0, 0.5, 0.5, 0.25, 0.12, 0.06, 0.04, 0.04)  # of Cauchy's loss, step by step
HINT_SCALE_M = 0.06  # the widest for a hint: a good start must not be led away
START_SHARES = np.array([*product((0.2, 0.8), (0.2, 0.8), (0.25, 0.75)), (0.5, 0.5, 0.5)])
DAMPING = 1e-3  # keeps a step finite along an axis that is held, or that nothing tells
LONGEST_STEP_M = 1.5  # straight rays hold no further
NEAREST_M = 1e-3  # so that a point on a microphone has a direction
BEYOND_M = 0.3  # outside the room: no talker stands there, so such a fit is one of chance


def multilaterate(places: Floats, ranges_m: Floats, layout: Layout, hint: Floats | None) -> Floats:
    """Ranges share an unknown term. Gauss–Newton runs from several starts at once."""
    low, high = layout.bounds
    free = high > low
    points = low + START_SHARES * (high - low)
    if hint is not None:
        points = np.vstack([np.where(free, hint, low), points])
    ranges_m = ranges_m - np.median(ranges_m)
    for scale_m in SCALES_M:
        rays, misses_m = _misses(points, places, ranges_m)
        scales_m = np.full((len(points), 1), scale_m)
        if hint is not None:
            scales_m[0] = min(scale_m, HINT_SCALE_M)
        weights = 1 / (1 + (misses_m / scales_m) ** 2)
        slopes = np.concatenate([rays * free, np.ones((*misses_m.shape, 1))], axis=2)
        weighted = slopes.mT * weights[:, None]
        normal = weighted @ slopes + DAMPING * np.eye(4)
        moves = np.linalg.solve(normal, weighted @ misses_m[..., None])
        points = points + moves[:, :3, 0].clip(-LONGEST_STEP_M, LONGEST_STEP_M)
        points = points.clip(low - BEYOND_M * free, high + BEYOND_M * free)
    misses_m = _misses(points, places, ranges_m)[1]
    costs = np.log1p((misses_m / SCALES_M[-1]) ** 2).sum(axis=1)
    return np.asarray(points[costs.argmin()])


def directions(point: Floats, places: Floats) -> tuple[Floats, Floats]:
    """The unit vectors from places to a point, and their distances."""
    rays = point - places
    distances_m = np.maximum(np.sqrt(np.einsum("...d,...d->...", rays, rays)), NEAREST_M)
    return rays / distances_m[..., None], distances_m


def _misses(points: Floats, places: Floats, ranges_m: Floats) -> tuple[Floats, Floats]:
    rays, distances_m = directions(points[:, None], places)
    misses_m = ranges_m - distances_m
    return rays, misses_m - np.sort(misses_m, axis=1)[:, len(places) // 2, None]
