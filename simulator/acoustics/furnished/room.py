"""Impulse responses of a furnished room: direct sound, first echoes, scattering and a tail."""

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from simulator.acoustics.furnished import transducers
from simulator.acoustics.furnished.diffraction import FloorPlan, shadow_gains
from simulator.acoustics.furnished.echoes import Surfaces
from simulator.acoustics.furnished.materials import reverberation_times_s
from simulator.acoustics.furnished.paths import LEAD, TAPS, Paths, filters, impulse_responses, unit
from simulator.acoustics.furnished.reverberation import Reverberation
from simulator.acoustics.furnished.scatterers import Scatterers
from simulator.acoustics.shoebox import NEAREST_M
from simulator.scene.config import Scene
from simulator.scene.furnishing import Furnishing
from simulator.scene.source import SceneSource

DETOURS_M = (0.04, 0.5)  # round what hides a microphone: from a monitor to a wardrobe
LENGTH_IN_RT60 = 1.2  # low frequencies ring for longer than the stated time


class FurnishedRoom:
    """One source's responses `(channels, length)` at a scene's true microphones at `time_s`.

    Sample 0 is the emission. The furniture depends on the scene's seed alone, so it stays where
    it is when a source moves or the RT60 changes.
    """

    def __init__(
        self, scene: Scene, furnishing: Furnishing, source: SceneSource, time_s: float = 0.0
    ) -> None:
        room, self._scene = scene.floor_plan, scene
        self.microphones = scene.true_microphones(time_s)
        count = len(self.microphones)
        self._speed_m_s = speed_m_s = scene.layout().speed_of_sound
        self._samples_per_m = SAMPLE_RATE / speed_m_s
        longest_way_m = room.region.floor.length / 2 + room.ceiling_m + DETOURS_M[1]
        reach_m = longest_way_m + LENGTH_IN_RT60 * scene.rt60_s * speed_m_s
        self.length = int(reach_m * self._samples_per_m) + TAPS

        self._plan = FloorPlan(room)
        self._facing = unit(np.array(source.facing, float)) if source.facing else None
        mismatch_db = scene.microphones.mismatch_db
        self._capsules = transducers.capsule_gains(count, mismatch_db, scene.random("capsules"))
        hidden = np.isin(np.arange(1, count + 1), source.hidden_from)
        shortest_m, longest_m = DETOURS_M  # small things are the more common: even in the logarithm
        self._detours_m = (
            hidden * shortest_m * (longest_m / shortest_m) ** scene.random("detours").random(count)
        )
        self._surfaces = Surfaces(room, furnishing, scene.random("surfaces"))
        self._things = Scatterers(room, furnishing.furniture, speed_m_s, scene.random("things"))
        self._rt60s_s = reverberation_times_s(room, furnishing, scene.rt60_s)

    def direct(self, positions: Floats) -> tuple[Floats, Floats]:
        """The delays in samples and the gains, `(channels, points)`, of the shortest paths."""
        lengths_m = self._shortest_m(positions)
        return lengths_m * self._samples_per_m, 1 / np.maximum(lengths_m, NEAREST_M)

    def coloured(self, sound: Floats, position: Floats) -> Floats:
        """`(channels, samples)`: a sound through all of the shortest paths but `direct`'s part."""
        taps = filters(self._gains(self._direct(position)), np.zeros(len(self.microphones)))
        return np.asarray(signal.fftconvolve(taps, sound[None], axes=1)[:, LEAD:][:, : len(sound)])

    def early(self, position: Floats, first_order: int = 0) -> Floats:
        """The first echoes, and the direct sound too unless `first_order` is 1."""
        parts = [] if first_order else [self._direct(position)]
        if self._scene.rt60_s:
            mirrored = self._surfaces.echoes(position, self.microphones)
            scattered = self._things.echoes(position, self.microphones, self._plan)
            parts.append(self._things.thinned(Paths.joined(mirrored, scattered)))
        shape = len(self.microphones), self.length
        if not parts:
            return np.zeros(shape, np.float32)
        paths = Paths.joined(*parts)
        gains = self._gains(paths) / np.maximum(paths.lengths_m, NEAREST_M)[:, None]
        # What hides a microphone is in the way of the echoes that come from nearly the same side.
        direct = self._direct(position)
        shadowed = (paths.lengths_m < direct.lengths_m[paths.channels]).nonzero()
        gains[shadowed] *= direct.gains[paths.channels[shadowed]]
        lengths_m = np.maximum(paths.lengths_m, direct.lengths_m[paths.channels])
        return impulse_responses(paths.channels, lengths_m * self._samples_per_m, gains, shape)

    def late(self, position: Floats) -> Floats:
        """The diffuse tail, which is another at each position."""
        if not self._scene.rt60_s:
            return np.zeros((len(self.microphones), self.length), np.float32)
        radiated = 1.0 if self._facing is None else transducers.MOUTH_DIFFUSE_GAINS
        field = Reverberation(self._scene.floor_plan, self._rt60s_s, self._speed_m_s, self.length)
        random = self._scene.random(f"tail at {position.round(3).tolist()}")
        nearest_m = self._shortest_m(position[None])[:, 0]
        return field.tails(nearest_m, self._capsules * radiated, random)

    def _shortest_m(self, positions: Floats) -> Floats:
        return self._plan.shortest_ways_m(self.microphones, positions) + self._detours_m[:, None]

    def _direct(self, position: Floats) -> Paths:
        rays = self.microphones - position
        lengths_m = self._shortest_m(position[None])[:, 0]
        gains = shadow_gains(lengths_m - np.linalg.norm(rays, axis=1), self._speed_m_s)
        return Paths(np.arange(len(rays)), lengths_m, unit(rays), -unit(rays), gains)

    def _gains(self, paths: Paths) -> Floats:
        gains = paths.gains * self._capsules[paths.channels]
        if self._facing is None:
            return gains
        return gains * transducers.mouth_gains(paths.departures @ self._facing)
