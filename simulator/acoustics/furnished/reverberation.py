"""The diffuse tail of a room's response, as decaying Gaussian noise (Polack, 1993)."""

import numpy as np
from scipy import fft

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.room import Room
from simulator.acoustics.furnished.echoes import ORDER
from simulator.acoustics.furnished.paths import between_octaves

FRAME = 128  # samples over which the level of each frequency is held
_TO_BINS = between_octaves((np.arange(FRAME) + 0.5) * SAMPLE_RATE / (2 * FRAME))


class Reverberation:
    """Its energy arrives at the rate 4πc/V · 10^(−6t/RT60), where the direct sound's is 1/r²
    (Kuttruff, Room Acoustics, chapter 4). It takes over from the first echoes, whose bounces are
    a mean free path, 4V/S, apart.
    """

    def __init__(self, room: Room, rt60s_s: Floats, speed_m_s: float, length: int) -> None:
        floor = room.region.floor
        volume_m3 = floor.area * room.ceiling_m
        free_path_m = 4 * volume_m3 / (2 * floor.area + floor.length * room.ceiling_m)
        self._build_up_m = ORDER * free_path_m
        times_s = np.arange(0, length, FRAME) / SAMPLE_RATE
        self._travelled_m = times_s * speed_m_s
        first = np.sqrt(4 * np.pi * speed_m_s / (volume_m3 * SAMPLE_RATE))
        decay = 10 ** (-3 * times_s[:, None] / (rt60s_s @ _TO_BINS))
        self._levels = (first * decay).astype(np.float32)
        self._length = length

    def tails(self, nearest_m: Floats, gains: Floats, random: np.random.Generator) -> Floats:
        """`(channels, length)`, after the shortest paths, with gains `(channels, octaves)`."""
        since_m = np.maximum(self._travelled_m - nearest_m[:, None], 0)
        spectra = random.standard_normal((len(gains), *self._levels.shape), np.float32)
        spectra *= self._levels
        spectra *= np.sqrt(1 - np.exp(-since_m / self._build_up_m), dtype=np.float32)[..., None]
        spectra *= (gains @ _TO_BINS).astype(np.float32)[:, None]
        frames = fft.idct(spectra, type=4, norm="ortho")
        return np.asarray(frames.reshape(len(gains), -1)[:, : self._length])
