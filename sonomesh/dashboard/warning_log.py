"""The fusion center's warnings, for those who watch the page and not its terminal."""

import logging
import time
from collections import deque
from typing import Self

from sonomesh.live.calibration_file import STANDING
from sonomesh.live.center import LiveCenter

LOGGERS = ("sonomesh", "fusion_center")
SHOWN_S = 60.0  # a refusal that goes on is logged every 5 s, and so stays
MOST_KEPT = 8


class WarningLog(logging.Handler):
    """Keeps what is logged while it is entered."""

    def __init__(self, live: LiveCenter) -> None:
        super().__init__(logging.WARNING)
        self._live = live
        self._logged: deque[tuple[float, str]] = deque(maxlen=MOST_KEPT)

    def __enter__(self) -> Self:
        for name in LOGGERS:
            logging.getLogger(name).addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        for name in LOGGERS:
            logging.getLogger(name).removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if not vars(record).keys() >= STANDING.keys():
            self._logged.append((time.monotonic(), record.getMessage()))

    def current(self) -> list[str]:
        """The faults that still stand, and then each recent warning once."""
        since_s = time.monotonic() - SHOWN_S
        recent = {text for time_s, text in self._logged.copy() if time_s > since_s}
        return [*self._live.faults, *sorted(recent)]
