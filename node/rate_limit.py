"""How many bytes the next packet may take."""

import math
from collections import deque
from itertools import accumulate
from operator import add

from protocol.codec.encoding import BUDGET_WINDOW_S

SAVINGS_S = 1.0  # a clap after a silence may spend this much of the budget that went unused
LEAST_SHARE = 0.8  # of its even share is kept for each block after such a clap, so none goes unsent


class Budget:
    """Keeps a stream under its rate, both since its start and over any `BUDGET_WINDOW_S`."""

    def __init__(self, bytes_per_s: float, block_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._credit = 0.0
        self._blocks_in_window = math.floor(BUDGET_WINDOW_S / block_s) + 1
        self._recent: deque[int] = deque(maxlen=self._blocks_in_window - 1)
        self._most = bytes_per_s * BUDGET_WINDOW_S / self._blocks_in_window  # earned by one block
        newer = reversed(range(self._blocks_in_window))
        self._reserved = [count * LEAST_SHARE * self._most for count in newer]

    def allow(self, heard_s: float) -> float:
        """Earn the credit for a block that holds this much sound, and say what it may take."""
        if math.isinf(window_bytes := self._bytes_per_s * BUDGET_WINDOW_S):
            return math.inf
        savings = min(self._credit, self._bytes_per_s * SAVINGS_S)
        self._credit = savings + min(self._bytes_per_s * heard_s, self._most)
        # Each later window that holds this block must leave its newer blocks their share.
        taken = max(map(add, accumulate(reversed(self._recent), initial=0), self._reserved))
        self._credit = min(self._credit, window_bytes - taken)
        return self._credit

    def spend(self, count: int) -> None:
        """Close the block, with what it took."""
        self._credit -= count
        self._recent.append(count)
