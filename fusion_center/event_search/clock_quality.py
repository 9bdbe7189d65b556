"""Whether a site's clocks are good, by its latest events: one alone may fit by chance."""

import math
from statistics import median
from typing import NamedTuple

# Far above how often clocks are poor. Detours and a loose site explain much of their error away,
# so only arrivals that fit closely can show that they are good.
POOR_CLOCK_ODDS = 15.0
POSITIONS = 8  # the latest count, so that clocks which drift apart soon show


class Fit(NamedTuple):
    """An event's position across, and its likelihood ratio of good clocks against poor ones."""

    position: tuple[float, float]
    ratio: float


class ClockQuality:
    """Events within `same_m` of each other have the same errors, and so count once."""

    def __init__(self, same_m: float) -> None:
        self._same_m, self._fits = same_m, list[Fit]()

    def poor(self, fit: Fit) -> float:
        """The probability of poor clocks at this event."""
        return POOR_CLOCK_ODDS / (POOR_CLOCK_ODDS + self.ratio(fit))

    def ratio(self, fit: Fit) -> float:
        """Events share the clocks' errors, so their ratios do not multiply: the median counts."""
        return min(fit.ratio, median(each.ratio for each in self._with(fit)))

    def add(self, fit: Fit) -> None:
        self._fits = self._with(fit)

    def _with(self, fit: Fit) -> list[Fit]:
        elsewhere = (f for f in self._fits if math.dist(f.position, fit.position) > self._same_m)
        return [*elsewhere, fit][-POSITIONS:]
