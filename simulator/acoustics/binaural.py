"""What two ears hear in a shoebox room, by the image-source method, wherever the head is.

An image of order n at distance d adds reflectionⁿ / d, through the head's response for its
direction. The early images are rendered at each pose, with fractional delays. The late ones are
diffuse and costly, so they land on whole samples and are rendered again after each metre.
"""

import math
from functools import cache, lru_cache
from typing import Protocol

import numpy as np
from scipy import fft

from protocol.arrays import Complexes, Floats, Integers
from protocol.head import EAR_RATE, SPEED_OF_SOUND, TAPS, Head
from protocol.simulation import Point
from simulator.acoustics.shoebox import NEAREST_M
from simulator.signals.noise import Colour, Noise

EARLY_ORDER = 5  # 231 images
LEAST_GAIN = 1e-3  # of the walls' loss alone: 60 dB
PHASES = 8  # fractions of a sample
SPREAD_TAPS = TAPS + 16  # room for the ringing of such a delay
SECTORS = 24  # of direction, for the late images
LATE_KEPT_M = 1.0  # of the head's travel
LONGEST_S = 1.0  # of a response
LOWEST_HZ = 20  # of the late images: all are positive, and so pile up at 0 Hz
SAMPLES_PER_M = EAR_RATE / SPEED_OF_SOUND


class BinauralRoom:
    """One still source. The head is level, with its ears at the source's height."""

    def __init__(self, size: Point, reflection: float, head: Head, source: Point) -> None:
        self._head, self._height = head, source[2]
        cells = _lattice(math.ceil(math.log(LEAST_GAIN, reflection)) if reflection else 0)
        orders = np.abs(cells).sum(axis=0)
        odd = cells % 2
        images = (cells + odd) * np.array(size)[:, None] + (1 - 2 * odd) * np.array(source)[:, None]
        self._images = images.astype(np.float32)
        self._losses = np.float32(reflection) ** np.arange(orders[-1] + 1, dtype=np.float32)[orders]
        self._early = int(np.count_nonzero(orders <= EARLY_ORDER))
        reach_m = np.abs(images[:, : self._early]).max() + 2 * math.hypot(*size)
        tail_m = min(np.abs(images).max(), LONGEST_S * SPEED_OF_SOUND)
        self.length = int(max(reach_m, tail_m) * SAMPLES_PER_M) + SPREAD_TAPS
        self._late = np.zeros((2, self.length), np.float32)
        self._late_at = (math.inf, math.inf)

    def response(self, x: float, y: float, heading: float) -> Floats:
        """`(2, length)`, for a head that faces `heading`, in radians from x towards y."""
        if len(self._losses) > self._early and math.dist((x, y), self._late_at) > LATE_KEPT_M:
            self._late, self._late_at = self._late_response(x, y, heading), (x, y)
        delays, gains, azimuths = self._arrivals(slice(self._early), x, y, heading)
        starts, phases = np.divmod(np.rint(delays * PHASES).astype(int), PHASES)
        parts = _delayed(self._head)[np.rint(azimuths).astype(int) % 360, phases]
        at = starts[:, None, None] + np.arange(SPREAD_TAPS) + [[0], [self.length]]
        early = np.bincount(at.ravel(), (parts * gains[:, None, None]).ravel(), 2 * self.length)
        return np.asarray(early.reshape(2, -1) + self._late, np.float32)

    def _late_response(self, x: float, y: float, heading: float) -> Floats:
        delays, gains, azimuths = self._arrivals(slice(self._early, None), x, y, heading)
        size = fft.next_fast_len(self.length + TAPS, real=True)
        heard = delays < self.length - TAPS
        sectors = np.rint(azimuths[heard] * (SECTORS / 360)).astype(int) % SECTORS
        at = sectors * size + np.rint(delays[heard]).astype(int)
        trains = np.bincount(at, gains[heard], SECTORS * size).reshape(SECTORS, size)
        spectra = fft.rfft(trains.astype(np.float32))
        spectra[:, : round(LOWEST_HZ * size / EAR_RATE)] = 0
        ears = np.einsum("sf,sef->ef", spectra, _sector_spectra(self._head, size))
        return np.asarray(fft.irfft(ears, size)[:, : self.length])

    def _arrivals(self, images: slice, x: float, y: float, heading: float) -> tuple[Floats, ...]:
        """Delays in samples, gains, and azimuths in degrees."""
        rays = self._images[:, images] - np.array([[x], [y], [self._height]], "f")
        distances_m = np.maximum(np.linalg.norm(rays, axis=0), NEAREST_M)
        gains = self._losses[images] / distances_m
        return distances_m * SAMPLES_PER_M, gains, level_azimuths(rays, heading)


def level_azimuths(rays: Floats, heading: float) -> Floats:
    """Degrees to the left of the nose, of sound from the directions `(3, rays)`.

    Sound from above or below takes the level direction that is as far to the side.
    """
    east, north, up = rays
    ahead = east * math.cos(heading) + north * math.sin(heading)
    left = north * math.cos(heading) - east * math.sin(heading)
    return np.asarray(np.degrees(np.arctan2(left, np.copysign(np.hypot(ahead, up), ahead))))


class BinauralResponses(Protocol):
    length: int

    def response(self, x: float, y: float, heading: float) -> Floats: ...


class Ears:
    """Each call gives the next block `(2, samples)` of a looping sound, as heard at a pose."""

    def __init__(
        self,
        room: BinauralResponses,
        sound: Floats,
        samples: int,
        noise_rms: float,
        random: np.random.Generator,
        colour: Colour = "white",
    ) -> None:
        self._room, self._sound, self._samples = room, sound, samples
        self._noise, self._noise_power = Noise(colour, 2, random), noise_rms**2
        self._next = int(random.integers(len(sound)))

    def __call__(self, x: float, y: float, heading: float) -> Floats:
        past = self._room.length
        size = fft.next_fast_len(past + self._samples, real=True)
        sound = self._sound.take(self._next + np.arange(-past, self._samples), mode="wrap")
        self._next += self._samples
        spectra = fft.rfft(self._room.response(x, y, heading), size) * fft.rfft(sound, size)
        heard = fft.irfft(spectra, size)[:, past : past + self._samples]
        return self._noise.added(heard, self._noise_power, snr_db=0)


@cache
def _lattice(order: int) -> Integers:
    """The cells `(3, images)` up to this order, the lowest first."""
    cells = np.indices((2 * order + 1,) * 3, np.int16).reshape(3, -1) - order
    orders = np.abs(cells).sum(axis=0)
    return np.asarray(cells[:, orders.argsort(kind="stable")[: np.count_nonzero(orders <= order)]])


@lru_cache(maxsize=8)
def _delayed(head: Head) -> Floats:
    """`(360, PHASES, 2, SPREAD_TAPS)`."""
    turns = np.outer(np.arange(PHASES) / PHASES, np.fft.rfftfreq(SPREAD_TAPS))[:, None]
    spectra = np.fft.rfft(head.responses, SPREAD_TAPS)[:, None] * np.exp(-2j * np.pi * turns)
    return np.fft.irfft(spectra).astype(np.float32)


@lru_cache(maxsize=8)
def _sector_spectra(head: Head, size: int) -> Complexes:
    return np.asarray(fft.rfft(head.responses[:: 360 // SECTORS], size))
