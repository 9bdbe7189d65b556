"""When a long-running command should end."""

import math
import signal
import sys
import time


class Stop:
    """Comes due on Ctrl-C, Ctrl-Break or SIGTERM, or `duration_s` after `start_clock`.

    A signal only sets a flag, so the command ends at a point of its own choosing.
    """

    def __init__(self, duration_s: float | None = None) -> None:
        self._duration_s = math.inf if duration_s is None else duration_s
        self._deadline_s = math.inf
        self._signalled = False
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if sys.platform == "win32":  # the only signal that one program can send another there
            signal.signal(signal.SIGBREAK, self._on_signal)

    def start_clock(self) -> None:
        self._deadline_s = time.monotonic() + self._duration_s

    def is_due(self) -> bool:
        return self._signalled or time.monotonic() >= self._deadline_s

    def is_signalled(self) -> bool:
        return self._signalled

    def _on_signal(self, *_: object) -> None:
        self._signalled = True
