"""A fractional delay line, read by windowed-sinc interpolation."""

import numpy as np

from protocol.arrays import Floats

TAPS = 16  # flat to 12 kHz, past all that a node sends
PHASES = 512  # fractions of a sample: 40 ns
FILTER_SAMPLES = 1024  # samples read with one filter: at 100 ppm, its ends are off by a microsecond

_OFFSETS = np.arange(TAPS) - (TAPS // 2 - 1) - np.arange(PHASES)[:, None] / PHASES
KERNELS = (np.sinc(_OFFSETS) * np.cos(np.pi * _OFFSETS / TAPS) ** 2).astype(np.float32)


class DelayLine:
    """Holds the latest samples written, and `memory` more. Before sample 0 there is silence."""

    def __init__(self, memory: int) -> None:
        self.end = 0
        self._memory = memory + 2 * TAPS
        self._samples = np.zeros(self._memory, np.float32)

    def write(self, samples: Floats) -> None:
        self._samples = np.concatenate([self._samples[-self._memory :], samples])
        self.end += len(samples)

    def read(self, position: float, step: float, count: int) -> Floats:
        """Samples from `position` on, `step` apart; the last must lie `TAPS` before the end."""
        parts = [np.zeros(0, np.float32)]
        for first in range(0, count, FILTER_SAMPLES):
            length = min(FILTER_SAMPLES, count - first)
            start = position + step * (first + length / 2) - length / 2
            whole, phase = divmod(round(start * PHASES), PHASES)
            at = whole - (TAPS // 2 - 1) - (self.end - len(self._samples))
            parts.append(np.correlate(self._samples[at : at + length + TAPS - 1], KERNELS[phase]))
        return np.concatenate(parts)
