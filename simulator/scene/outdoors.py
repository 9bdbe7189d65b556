"""The scene's `[outdoors]`: the ground, the air and the trees, in place of a room."""

import math
from typing import Literal

import numpy as np
from pydantic import Field, FiniteFloat

from protocol.arrays import Floats
from simulator.scene.source import SceneTable

Ground = Literal["snow", "forest", "grass", "hard"]

STRAY = 0.1  # of the spacing, on each axis: a recorder goes on the nearest tree
HEIGHTS_M = (1.2, 2.2)  # within a person's reach


class Outdoors(SceneTable):
    """Level ground at z = 0, with no walls; docs/simulator.md explains each key."""

    ground: Ground = "grass"
    trees: float = Field(0.3, ge=0, le=1)
    wind_m_s: tuple[FiniteFloat, FiniteFloat] = (0.0, 0.0)
    wind_is_known: bool = True
    turbulence: float = Field(5e-6, ge=0, le=1e-4)  # the variance of the air's refractive index
    humidity_percent: float = Field(70.0, ge=10, le=100)
    spacing_m: float = Field(60.0, ge=1, le=2500)

    def drawn_microphones(self, count: int, random: np.random.Generator) -> Floats:
        """`(count, 3)` in rows, roughly on a triangular grid that begins at the origin."""
        row, column = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
        grid = np.column_stack([column + row % 2 / 2, row * math.sqrt(3) / 2])
        across_m = self.spacing_m * (grid + random.uniform(-STRAY, STRAY, grid.shape))
        return np.column_stack([across_m, random.uniform(*HEIGHTS_M, count)]).round(3)
