"""Measures a card's true sample rate against this machine's crystal. No I/O."""

from collections import deque

import numpy as np

from protocol.sample_clock import SLOWEST

WINDOW_S = 8.0  # its promptest buffer is less than a millisecond late, or about 100 ppm of this
WINDOWS = 5  # a loss of samples shows between two of them, and a wrong rate between all


class RateMeter:
    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._count = 0
        self._window: list[tuple[float, int]] = []  # of arrival times and counts
        self._promptest: deque[tuple[float, int]] = deque(maxlen=WINDOWS)

    def observe(self, samples: int, arrived_s: float) -> float | None:
        """Take a buffer. Gives the true rate in Hz, once it is steadily beyond a crystal's."""
        self._count += samples
        self._window.append((arrived_s, self._count))
        if arrived_s - self._window[0][0] < WINDOW_S:
            return None
        # From its first half only, so that no two are close together.
        early = self._window[: len(self._window) // 2]
        self._promptest.append(min(early, key=lambda seen: seen[0] - seen[1] / self._rate))
        self._window = []
        if len(self._promptest) < WINDOWS:
            return None
        seconds, counts = np.diff(self._promptest, axis=0).T
        drifts = counts / seconds / self._rate - 1
        if np.ptp(drifts) < SLOWEST < abs(np.median(drifts)):
            return float(counts.sum() / seconds.sum())
        return None
