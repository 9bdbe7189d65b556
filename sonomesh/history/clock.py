"""The wall clock, as far as it can be trusted to say that an event is old."""

import math

STEP_S = 60.0  # less than this is drift, or is harmless
PROBATION_S = 3600.0  # in which a clock that was set wrongly is usually set back


class CautiousClock:
    """Follows a step back at once, and a step forward only once it has held for an hour.

    >>> clock = CautiousClock()
    >>> clock.now_s(1000, 0), clock.now_s(9_000_010, 10), clock.now_s(9_004_000, 4000)
    (1000, 1010, 9004000)

    At a start, an outage looks like such a step from `known_s`, the latest time on record.

    >>> CautiousClock(known_s=1000).now_s(9_000_000, 0)
    1000
    """

    def __init__(self, known_s: float | None = None) -> None:
        self._trusted_s = self._seen_s = math.inf  # the wall's lead over the monotonic clock
        self._stepped_s, self._known_s = 0.0, known_s

    def now_s(self, wall_s: float, monotonic_s: float) -> float:
        lead_s = wall_s - monotonic_s
        if self._known_s is not None:
            self._trusted_s = self._seen_s = self._known_s - monotonic_s
            self._known_s = None
        if lead_s > self._seen_s + STEP_S:
            self._stepped_s = monotonic_s
        self._seen_s = lead_s
        if lead_s < self._trusted_s + STEP_S or monotonic_s - self._stepped_s > PROBATION_S:
            self._trusted_s = lead_s
        return monotonic_s + self._trusted_s
