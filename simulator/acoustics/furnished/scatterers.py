"""Things that stand about a room, each of which sends some sound on in all directions."""

from dataclasses import replace

import numpy as np

from protocol.arrays import Floats
from protocol.room import Room
from simulator.acoustics.furnished.diffraction import FloorPlan
from simulator.acoustics.furnished.paths import OCTAVES_HZ, Paths, unit

THINGS_PER_M2 = 1.2  # of floor, in a crowded room
MOST_THINGS = 150  # in a hall, the echoes of any more are lost in the reverberation
RADII_M = (0.08, 0.45)  # from a lamp to an armchair
HIGHEST_M = 2.0


class Scatterers:
    """Rigid spheres. One of radius a returns a/2 of the pressure on it at 1 m (Morse and Ingard,
    Theoretical Acoustics, section 8.2), and little of waves longer than its circumference.
    """

    def __init__(
        self, room: Room, furniture: float, speed_m_s: float, random: np.random.Generator
    ) -> None:
        low, high = room.region.bounds
        high[2] = min(high[2], HIGHEST_M)
        count = min(round(furniture * THINGS_PER_M2 * np.prod((high - low)[:2])), MOST_THINGS)
        positions = random.uniform(low, high, (count, 3))
        self._positions = positions[room.region.contains(positions)]
        self._radii_m = random.uniform(*RADII_M, len(self._positions))
        ka_squared = np.square(2 * np.pi * np.outer(self._radii_m, OCTAVES_HZ) / speed_m_s)
        self._strengths_m = self._radii_m[:, None] / 2 * ka_squared / (1 + ka_squared)
        cross_sections_m2 = 4 * np.pi * np.sum(self._strengths_m**2, axis=0)
        self._scattered_per_m = cross_sections_m2 / (room.region.floor.area * room.ceiling_m)

    def thinned(self, paths: Paths) -> Paths:
        """Without the energy that, on average, the things scatter out of a path so long."""
        left = np.exp(-np.outer(paths.lengths_m, self._scattered_per_m) / 2)
        return replace(paths, gains=paths.gains * left)

    def echoes(self, source: Floats, microphones: Floats, plan: FloorPlan) -> Paths:
        """By each thing that both the source and the microphone see."""
        seen = plan.in_view(np.vstack([source, microphones]), self._positions)
        channels, things = np.nonzero(seen[0] & seen[1:])
        positions = self._positions[things]
        legs_m = np.linalg.norm([positions - source, microphones[channels] - positions], axis=2)
        lengths_m = legs_m.sum(axis=0)
        spreading = lengths_m / np.maximum(legs_m, self._radii_m[things]).prod(axis=0)
        gains = self._strengths_m[things] * spreading[:, None]
        arrivals = unit(positions - microphones[channels])
        return Paths(channels, lengths_m, unit(positions - source), arrivals, gains)
