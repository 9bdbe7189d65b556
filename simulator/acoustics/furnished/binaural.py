"""What two ears hear in a furnished room: each of its paths through the head's response."""

import numpy as np
from scipy import fft

from protocol.arrays import Complexes, Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.head import EAR_RATE, SPEED_OF_SOUND, TAPS, Head
from protocol.room import Room
from simulator.acoustics.binaural import SAMPLES_PER_M, level_azimuths
from simulator.acoustics.furnished import paths, transducers
from simulator.acoustics.furnished.diffraction import FloorPlan
from simulator.acoustics.furnished.echoes import Surfaces
from simulator.acoustics.furnished.materials import reverberation_times_s
from simulator.acoustics.furnished.paths import Paths, unit
from simulator.acoustics.furnished.reverberation import Reverberation
from simulator.acoustics.furnished.scatterers import Scatterers
from simulator.acoustics.shoebox import NEAREST_M
from simulator.scene.furnishing import Furnishing

DECIMATION = SAMPLE_RATE // EAR_RATE
PATH_TAPS = 160  # holds a path's filter, the ear's microphone and the head's response
MISMATCH_DB = 1.5  # σ of each ear's sensitivity
DIFFUSE_DEG = 10  # between the directions that make up a diffuse field


class FurnishedBinauralRoom:
    """One still talker at `mouth`, who faces along `facing`, in a convex room.

    The head is level, with its ears at `ears_m`. With an `rt60_s` of 0 there are no echoes.
    """

    def __init__(
        self,
        room: Room,
        rt60_s: float,
        head: Head,
        ears_m: float,
        mouth: Floats,
        facing: Floats,
        random: np.random.Generator,
    ) -> None:
        self._ears_m, self._mouth, self._facing, self._rt60_s = ears_m, mouth, facing, rt60_s
        reach_m = room.region.floor.length + rt60_s * SPEED_OF_SOUND
        self.length = fft.next_fast_len(int(reach_m * SAMPLES_PER_M) + PATH_TAPS, real=True)
        furnishing = Furnishing()
        self._plan = FloorPlan(room.region.floor)
        self._surfaces = Surfaces(room, furnishing, random)
        self._things = Scatterers(room, furnishing.furniture, SPEED_OF_SOUND, random)
        self._rt60s_s = reverberation_times_s(room, furnishing, rt60_s)
        self._room, self._seed = room, int(random.integers(2**32))

        capsules = paths.filters(transducers.capsule_gains(2, MISMATCH_DB, random), np.zeros(2))
        self._spectra = fft.rfft(head.responses, PATH_TAPS) * _spectra(capsules, PATH_TAPS)
        around = fft.rfft(fft.irfft(self._spectra[::DIFFUSE_DEG]), self.length)
        diffuse = np.einsum("aif,ajf->fij", around, around.conj()) / len(around)
        self._mixing = np.linalg.cholesky(diffuse + 1e-5 * np.eye(2)).transpose(1, 2, 0)

    def response(self, x: float, y: float, heading: float) -> Floats:
        """`(2, length)`, for a head that faces `heading`, in radians from x towards y."""
        ears = np.array([[x, y, self._ears_m]])
        ray = ears - self._mouth
        flat = np.ones((1, len(paths.OCTAVES_HZ)))
        direct = Paths(np.zeros(1, int), np.linalg.norm(ray, axis=1), unit(ray), -unit(ray), flat)
        if not self._rt60_s:
            return self._rendered(direct, heading)
        surfaces = self._surfaces.echoes(self._mouth, ears)
        things = self._things.echoes(self._mouth, ears, self._plan)
        early = self._rendered(Paths.joined(direct, surfaces, things), heading)
        return early + self._tail(direct.lengths_m, hash((x, y, heading)))

    def _rendered(self, ways: Paths, heading: float) -> Floats:
        gains = ways.gains * transducers.mouth_gains(ways.departures @ self._facing)
        gains /= np.maximum(ways.lengths_m, NEAREST_M)[:, None]
        starts, rests = np.divmod(ways.lengths_m * SAMPLES_PER_M, 1)
        spectra = _spectra(paths.filters(gains, rests * DECIMATION), PATH_TAPS)
        azimuths = np.rint(level_azimuths(ways.arrivals.T, heading)).astype(int) % 360
        parts = fft.irfft(self._spectra[azimuths] * spectra[:, None])
        at = starts.astype(int)[:, None, None] + np.arange(PATH_TAPS) + [[0], [self.length]]
        summed = np.bincount(at.ravel(), parts.ravel(), 2 * self.length)
        return summed.reshape(2, -1).astype(np.float32)

    def _tail(self, direct_m: Floats, key: int) -> Floats:
        """Another at each pose, and as coherent between the ears as a diffuse field is."""
        samples = DECIMATION * (self.length - TAPS)
        field = Reverberation(self._room, self._rt60s_s, SPEED_OF_SOUND, samples)
        # The filters of the paths start late by their lead, which the tail must not overtake.
        after_m = np.repeat(direct_m + TAPS / 2 / SAMPLES_PER_M, 2)
        gains = np.tile(transducers.MOUTH_DIFFUSE_GAINS, (2, 1))
        tails = field.tails(after_m, gains, np.random.default_rng([self._seed, abs(key)]))
        mixed = np.sum(self._mixing * _spectra(tails, self.length), axis=1)
        return np.asarray(fft.irfft(mixed, self.length), np.float32)


def _spectra(responses: Floats, size: int) -> Complexes:
    """Of responses at the simulator's rate, for `size` samples at the ears' rate."""
    return np.asarray(fft.rfft(responses, DECIMATION * size)[:, : size // 2 + 1])
