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
