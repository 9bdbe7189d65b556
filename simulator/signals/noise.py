"""The background noise of each microphone, independent of the others'."""

import math
from typing import Literal

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE

Colour = Literal["white", "pink", "outdoor"]

# Poles and zeros that alternate at even steps of pitch give a slope of 3 dB an octave.
_CORNERS = np.exp(-2 * np.pi * np.geomspace(80, 19_440, 8) / SAMPLE_RATE)
_PINK = signal.zpk2sos(_CORNERS[1::2], _CORNERS[::2], 1)
_PINK[0, :3] /= np.linalg.norm(signal.sosfilt(_PINK, signal.unit_impulse(SAMPLE_RATE // 10)))
# Wind on a microphone, and far traffic: 15 dB more below 80 Hz, and no more above 1 kHz.
_SHELF = np.exp(-2 * np.pi * np.array([450, 80]) / SAMPLE_RATE)
_RUMBLE = signal.zpk2sos(_SHELF[:1], _SHELF[1:], 1)
_FILTERS = {"white": np.array([[1.0, 0, 0, 1, 0, 0]]), "pink": _PINK}
_FILTERS["outdoor"] = np.vstack([_PINK, _RUMBLE])
GUSTS_HZ = np.array([0.043, 0.11, 0.29])  # the leaves' rustle swells and fades at these rates
GUST_DB = 1.2  # the amplitude of each
GUST_STEP = 256  # samples for which a gain is held


class Noise:
    """A stream that is the same for any block size. Pink noise is flat below 80 Hz."""

    def __init__(self, colour: Colour, channels: int, random: np.random.Generator) -> None:
        self._colour, self._random = colour, random
        self._filter = _FILTERS[colour].astype(np.float32)
        self._state: Floats = np.zeros((len(self._filter), channels, 2), np.float32)
        self._sample = 0
        if colour == "outdoor":
            self._gust_phases = random.random((channels, len(GUSTS_HZ), 1))

    def power_between(self, low_hz: float, high_hz: float) -> float:
        """In this band, of noise that is added 0 dB below a power of 1."""
        _, gains = signal.sosfreqz(self._filter, np.linspace(low_hz, high_hz), fs=SAMPLE_RATE)
        return float(np.mean(abs(gains) ** 2)) * (high_hz - low_hz) / (SAMPLE_RATE / 2)

    def added(self, audio: Floats, power: float, snr_db: float) -> Floats:
        """`(channels, samples)` with the next of the noise, `snr_db` below `power`."""
        if snr_db == math.inf:
            return np.ascontiguousarray(audio)
        noise: Floats = self._random.standard_normal(audio.shape[::-1], np.float32).T
        if self._colour != "white":
            noise, self._state = signal.sosfilt(self._filter, noise, zi=self._state)
        if self._colour == "outdoor":
            noise *= self._gusts(audio.shape[1])
        return np.ascontiguousarray(audio + math.sqrt(power * 10 ** (-snr_db / 10)) * noise)

    def _gusts(self, length: int) -> Floats:
        """The gains of the next samples, `(channels, length)`."""
        first, self._sample = self._sample, self._sample + length
        steps = np.arange(first, self._sample) // GUST_STEP
        times_s = np.arange(steps[0], steps[-1] + 1) * GUST_STEP / SAMPLE_RATE
        swells = np.sin(2 * np.pi * (np.outer(GUSTS_HZ, times_s) + self._gust_phases)).sum(axis=1)
        return np.asarray((10 ** (GUST_DB / 20 * swells))[:, steps - steps[0]])
