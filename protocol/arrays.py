"""Array types. Audio is `(channels, samples)` and positions are `(points, 3)`, in metres."""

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


def running_maximum(rows: Floats, reach: int) -> Floats:
    """Each value replaced by the largest within `reach` of it. A row's ends see the next row's."""
    flat, covered = np.pad(rows.ravel(), reach), 1
    while covered < 2 * reach + 1:
        step = min(covered, 2 * reach + 1 - covered)
        flat = np.maximum(flat[:-step], flat[step:])
        covered += step
    return flat.reshape(rows.shape)
