"""Holds what a node sends to its ceiling, by its own clock and whatever it is told. No I/O."""

from collections import deque

from protocol.codec.encoding import BUDGET_WINDOW_S


class SendLimit:
    """A sliding window of `BUDGET_WINDOW_S`. It must outlast connections and encoders.

    >>> limit = SendLimit(bytes_per_s=100)
    >>> [limit.admits(600, now_s) for now_s in (0, 9, 10.1)]
    [True, False, True]
    """

    def __init__(self, bytes_per_s: int) -> None:
        self._spare = bytes_per_s * BUDGET_WINDOW_S
        self._sent: deque[tuple[float, int]] = deque()

    def admits(self, count: int, now_s: float) -> bool:
        """Whether so many bytes may leave now. If so, they are counted."""
        while self._sent and now_s - self._sent[0][0] > BUDGET_WINDOW_S:
            self._spare += self._sent.popleft()[1]
        if count > self._spare:
            return False
        self._spare -= count
        self._sent.append((now_s, count))
        return True
