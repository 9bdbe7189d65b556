"""How sound gets from a point to each microphone: directly, and by one bounce off each wall."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from protocol.arrays import Complexes, Floats
from protocol.room import Propagation

REFLECTION = 0.6  # of a wall, in amplitude: between plaster and carpet
DIFFUSE_M = 1.5  # nearer than this the direct sound outweighs the rest, and gains no more weight
MERGED_M = 0.15  # an echo with less detour than this is one with the direct sound


@dataclass(frozen=True, eq=False)
class Paths:
    """The microphones and their images in the walls, `(channels, paths, 3)`; path 0 is direct."""

    ends: Floats

    @classmethod
    def of(cls, microphones: Floats, propagation: Propagation | None = None) -> Self:
        ends = propagation.images(microphones) if propagation else microphones[:, None]
        return cls(ends.astype(np.float32))

    @property
    def count(self) -> int:
        return int(self.ends.shape[1])

    def lengths_m(self, points: Floats) -> Floats:
        """Each path's length from each of the points, `(channels, paths, points)`."""
        ends = self.ends.reshape(-1, 3)
        centre = ends[0]  # near the points, so that single precision keeps the millimetres
        ends, columns = ends - centre, points.T.astype(np.float32, order="C") - centre[:, None]
        squares = (-2 * ends) @ columns
        squares += np.einsum("dn,dn->n", columns, columns)
        squares += np.einsum("ed,ed->e", ends, ends)[:, None]
        np.sqrt(np.abs(squares, out=squares), out=squares)
        return np.asarray(squares.reshape(*self.ends.shape[:2], -1))


def gains(lengths_m: Floats) -> Floats:
    """Each path's amplitude, as a share of all that its microphone hears."""
    amplitudes = DIFFUSE_M / np.sqrt(lengths_m**2 + DIFFUSE_M**2)
    detours_m = lengths_m[:, 1:] - lengths_m[:, :1]
    amplitudes[:, 1:] *= REFLECTION / MERGED_M * np.minimum(detours_m, MERGED_M)
    return np.asarray(amplitudes)


def steering(lengths_m: Floats, wavenumbers: Floats) -> Complexes:
    """a = Σ gain·exp(−jk·length), `(bins, channels)`, for one point's `(channels, paths)`."""
    phases = wavenumbers.astype(np.float32)[:, None, None] * lengths_m
    weights = gains(lengths_m)
    real, imaginary = (np.einsum("fmk,mk->fm", part(phases), weights) for part in (np.cos, np.sin))
    return np.asarray(real - 1j * imaginary)
