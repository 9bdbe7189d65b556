"""Array types. Audio is `(channels, samples)` and positions are `(points, 3)`, in metres."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
