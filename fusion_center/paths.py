"""How sound gets from a point to each microphone: directly, and by one bounce off each wall."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from protocol.arrays import Floats

REFLECTION = 0.7  # of a wall, in amplitude: between plaster and carpet
DIFFUSE_M = 1.5  # nearer than this the direct sound outweighs the rest, and gains no more weight
MERGED_M = 0.15  # an echo with less detour than this is one with the direct sound


@dataclass(frozen=True, eq=False)
class Paths:
    """The microphones and their images in the walls, `(channels, paths, 3)`; path 0 is direct."""

    ends: Floats

    @classmethod
    def of(cls, microphones: Floats, room: tuple[float, float, float] | None = None) -> Self:
        ends = np.repeat(microphones[:, None], 1 if room is None else 7, axis=1)
        for axis, side in enumerate(room or ()):
            ends[:, 1 + 2 * axis, axis] *= -1
            ends[:, 2 + 2 * axis, axis] = 2 * side - microphones[:, axis]
        return cls(ends.astype(np.float32))

    def lengths_m(self, points: Floats) -> Floats:
        """Each path's length from each of the points, `(channels, paths, points)`."""
        points = points.astype(np.float32)
        ends = self.ends.reshape(-1, 3)
        squares = (points**2).sum(axis=1) - 2 * ends @ points.T + (ends**2).sum(axis=1)[:, None]
        return np.sqrt(np.maximum(squares, 0)).reshape(*self.ends.shape[:2], -1)


def gains(lengths_m: Floats) -> Floats:
    """Each path's amplitude as a share of all that its microphone hears."""
    detours = (lengths_m[:, 1:] - lengths_m[:, :1]) / MERGED_M
    amplitudes = 1 / np.sqrt(lengths_m**2 + DIFFUSE_M**2)
    amplitudes[:, 1:] *= REFLECTION * np.minimum(detours, 1)
    return np.asarray(DIFFUSE_M * amplitudes)
