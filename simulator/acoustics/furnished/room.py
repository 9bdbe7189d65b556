"""Impulse responses of a furnished room: direct sound, first echoes, scattering and a tail."""

import numpy as np

from protocol.arrays import Floats
from protocol.building import rooms_of
from protocol.codec.encoding import SAMPLE_RATE
from protocol.room import Region
from protocol.simulation import Point
from simulator.acoustics.furnished import transducers
from simulator.acoustics.furnished.diffraction import FloorPlan
from simulator.acoustics.furnished.direct import DETOURS_M, DirectSound, Receivers
from simulator.acoustics.furnished.echoes import Surfaces
from simulator.acoustics.furnished.materials import reverberation_times_s
from simulator.acoustics.furnished.paths import TAPS, Paths, impulse_responses
from simulator.acoustics.furnished.reverberation import Reverberation
from simulator.acoustics.furnished.scatterers import Scatterers
from simulator.acoustics.shoebox import NEAREST_M
from simulator.scene.config import Scene
from simulator.scene.furnishing import Furnishing

LENGTH_IN_RT60 = 1.2  # low frequencies ring for longer than the stated time


def response_length(scene: Scene, region: Region) -> int:
    """In samples: for the longest way across the region, and then the reverberation."""
    longest_way_m = region.floor.length / 2 + region.top_m + DETOURS_M[1]
    reach_m = longest_way_m + LENGTH_IN_RT60 * scene.rt60_s * scene.speed_of_sound
    return int(reach_m * (SAMPLE_RATE / scene.speed_of_sound)) + TAPS


class FurnishedRoom(DirectSound):
    """One source's responses `(channels, length)` in a scene's room, or in that of this `name`.

    Sample 0 is the emission. The furniture depends on the scene's seed alone, so it stays where
    it is when a source moves or the RT60 changes.
    """

    def __init__(
        self,
        scene: Scene,
        furnishing: Furnishing,
        receivers: Receivers,
        facing: Point | None = None,
        name: str | None = None,
    ) -> None:
        room, speed_m_s, own = rooms_of(scene.room)[name], scene.speed_of_sound, name or ""
        super().__init__(FloorPlan(room.region.floor), receivers, facing, speed_m_s)
        self._scene, self._room = scene, room
        self.length = response_length(scene, room.region)
        self._surfaces = Surfaces(room, furnishing, scene.random(f"surfaces{own}"))
        things = scene.random(f"things{own}")
        self._things = Scatterers(room, furnishing.furniture, speed_m_s, things)
        self._rt60s_s = reverberation_times_s(room, furnishing, scene.rt60_s)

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
        field = Reverberation(self._room, self._rt60s_s, self._speed_m_s, self.length)
        random = self._scene.random(f"tail at {position.round(3).tolist()}")
        nearest_m = self._direct(position).lengths_m
        return field.tails(nearest_m, self._capsules * radiated, random)
