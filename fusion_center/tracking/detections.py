"""When a source was at the position where a window found it.

A walker stays within a wavelength of one point for only about 0.1 s. The solver therefore finds
it as one or more sharp sources, each made of a few frames, and those frames give the time.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fusion_center.stages import Source
from protocol.arrays import Floats


@dataclass(frozen=True, eq=False)
class Detection:
    """A source that stood at its position from about `time_s − spread_s` to `time_s + spread_s`."""

    source: Source
    time_s: float
    spread_s: float

    @classmethod
    def of(cls, source: Source, frames_s: Floats) -> Self:
        """From the times of the window's last frames. With no `activity`, all count alike."""
        weights = np.ones(len(frames_s))
        if source.activity is not None and source.activity[-len(frames_s) :].max() > 0:
            # Squared, so that the many frames of noise do not outvote the few of sound.
            weights = np.maximum(source.activity[-len(frames_s) :], 0).astype(float) ** 2
        time_s = float(np.average(frames_s, weights=weights))
        return cls(source, time_s, math.sqrt(np.average((frames_s - time_s) ** 2, weights=weights)))

    @property
    def point(self) -> Floats:
        return np.array(self.source.position)

    @property
    def variance_m2(self) -> float:
        return float(np.trace(self.source.covariance))

    def gap_s(self, time_s: float) -> float:
        """How long before or after the detection this time lies."""
        return max(abs(time_s - self.time_s) - self.spread_s, 0.0)
