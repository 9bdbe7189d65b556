"""The microphones as one source meets them, and its direct sound at each."""

from typing import NamedTuple, Self

import numpy as np
from scipy import signal

from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE
from protocol.simulation import Point
from simulator.acoustics.furnished import transducers
from simulator.acoustics.furnished.diffraction import FloorPlan, shadow_gains
from simulator.acoustics.furnished.paths import LEAD, Paths, filters, unit
from simulator.acoustics.shoebox import NEAREST_M
from simulator.scene.config import Scene
from simulator.scene.source import SceneSource

DETOURS_M = (0.04, 0.5)  # round what hides a microphone: from a monitor to a wardrobe


class Receivers(NamedTuple):
    """Positions `(channels, 3)`, gains `(channels, octaves)`, and detours round what hides them."""

    positions: Floats
    capsules: Floats
    detours_m: Floats

    @classmethod
    def of(cls, scene: Scene, source: SceneSource, time_s: float) -> Self:
        """The scene's true microphones at this time."""
        positions = scene.true_microphones(time_s)
        count, mismatch_db = len(positions), scene.microphones.mismatch_db
        capsules = transducers.capsule_gains(count, mismatch_db, scene.random("capsules"))
        hidden = np.isin(np.arange(1, count + 1), source.hidden_from)
        shortest_m, longest_m = DETOURS_M  # small things are the more common: even in the logarithm
        drawn = shortest_m * (longest_m / shortest_m) ** scene.random("detours").random(count)
        return cls(positions, capsules, hidden * drawn)

    def take(self, channels: Integers, points: Floats) -> "Receivers":
        """These channels, and then ideal receivers at these `(points, 3)`."""
        return Receivers(
            np.vstack([self.positions[channels], points]),
            np.pad(self.capsules[channels], ((0, len(points)), (0, 0)), constant_values=1),
            np.pad(self.detours_m[channels], (0, len(points))),
        )


class DirectSound:
    """By the shortest path to each receiver, from a source that may be `facing` one way."""

    def __init__(
        self, plan: FloorPlan, receivers: Receivers, facing: Point | None, speed_m_s: float
    ) -> None:
        self.microphones, self._capsules, self._detours_m = receivers
        self._plan, self._speed_m_s = plan, speed_m_s
        self._samples_per_m = SAMPLE_RATE / speed_m_s
        self._facing = unit(np.array(facing, float)) if facing else None

    def direct(self, positions: Floats) -> tuple[Floats, Floats]:
        """The delays in samples and the gains, `(channels, points)`, of the shortest paths."""
        lengths_m = self._shortest_m(positions)
        gains = 1 / np.maximum(lengths_m, NEAREST_M)
        return self._or_straight_m(lengths_m, positions) * self._samples_per_m, gains

    def coloured(self, sound: Floats, position: Floats) -> Floats:
        """`(channels, samples)`: a sound through all of the shortest paths but `direct`'s part."""
        taps = filters(self._gains(self._direct(position)), np.zeros(len(self.microphones)))
        return np.asarray(signal.fftconvolve(taps, sound[None], axes=1)[:, LEAD:][:, : len(sound)])

    def _shortest_m(self, positions: Floats) -> Floats:
        """Infinite where no door leads there."""
        return self._plan.shortest_ways_m(self.microphones, positions) + self._detours_m[:, None]

    def _or_straight_m(self, lengths_m: Floats, positions: Floats) -> Floats:
        straight_m = np.linalg.norm(self.microphones[:, None] - positions, axis=2)
        return np.where(np.isfinite(lengths_m), lengths_m, straight_m)

    def _direct(self, position: Floats) -> Paths:
        rays, ways_m = self.microphones - position, self._shortest_m(position[None])
        gains = shadow_gains(ways_m[:, 0] - np.linalg.norm(rays, axis=1), self._speed_m_s)
        lengths_m = self._or_straight_m(ways_m, position[None])[:, 0]
        return Paths(np.arange(len(rays)), lengths_m, unit(rays), -unit(rays), gains)

    def _gains(self, paths: Paths) -> Floats:
        gains = paths.gains * self._capsules[paths.channels]
        if self._facing is None:
            return gains
        return gains * transducers.mouth_gains(paths.departures @ self._facing)
