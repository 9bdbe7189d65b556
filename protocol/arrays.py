"""Array types. Audio is `(channels, samples)` and positions are `(points, 3)`, in metres."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def centring(count: int) -> Floats:
    """The matrix that takes the mean of so many values from each."""
    return np.eye(count) - 1 / max(count, 1)


@lru_cache(maxsize=32)
def gaussian_kernel(size: int, deviation: float, reach: float) -> Floats:
    """The matrix that sums neighbours by a bell curve, cut off at `reach` deviations."""
    gaps = np.subtract.outer(np.arange(size), np.arange(size)) / deviation
    return np.asarray(np.exp(-(gaps**2) / 2) * (np.abs(gaps) < reach), np.float32)


def running_maximum(rows: Floats, reach: int) -> Floats:
    """Each value replaced by the largest within `reach` of it. A row's ends see the next row's."""
    flat, covered = np.pad(rows.ravel(), reach), 1
    while covered < 2 * reach + 1:
        step = min(covered, 2 * reach + 1 - covered)
        flat = np.maximum(flat[:-step], flat[step:])
        covered += step
    return flat.reshape(rows.shape)
