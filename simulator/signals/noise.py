"""The background noise of each microphone, independent of the others'."""

import math
from typing import Literal

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE

Colour = Literal["white", "pink"]

# Poles and zeros that alternate at even steps of pitch give a slope of 3 dB an octave.
_CORNERS = np.exp(-2 * np.pi * np.geomspace(80, 19_440, 8) / SAMPLE_RATE)
_PINK = signal.zpk2sos(_CORNERS[1::2], _CORNERS[::2], 1)
_PINK[0, :3] /= np.linalg.norm(signal.sosfilt(_PINK, signal.unit_impulse(SAMPLE_RATE // 10)))


class Noise:
    """A stream that is the same for any block size. Pink noise is flat below 80 Hz."""

    def __init__(self, colour: Colour, channels: int, random: np.random.Generator) -> None:
        self._colour, self._random = colour, random
        self._state: Floats = np.zeros((len(_PINK), channels, 2), np.float32)

    def added(self, audio: Floats, power: float, snr_db: float) -> Floats:
        """`(channels, samples)` with the next of the noise, `snr_db` below `power`."""
        if snr_db == math.inf:
            return np.ascontiguousarray(audio)
        noise: Floats = self._random.standard_normal(audio.shape[::-1], np.float32).T
        if self._colour == "pink":
            noise, self._state = signal.sosfilt(_PINK.astype(np.float32), noise, zi=self._state)
        return np.ascontiguousarray(audio + math.sqrt(power * 10 ** (-snr_db / 10)) * noise)
