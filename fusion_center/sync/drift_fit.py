"""A clock's drift from all of its node's messages at once.

Each message waits about an exponential time, so twice the messages halve the least wait. Short
rounds that are averaged as Gaussian measurements lose most of that gain. The mode of this fit is
the line of Moon, Skelly and Towsley (1999).
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from fusion_center.sync.clock_model import DRIFT, WANDER, Drift

Bounds = list[tuple[float, float]]  # each a time and a bound on the offset

LONGEST_S = 300.0  # of messages: over more, the crystal's wander outweighs the fit's error
FEWEST_PINGS = 24  # with fewer, the rounds tell nearly as much, and it would count twice
REFIT_GROWTH = 1.25  # of the time that the messages cover, from one fit to the next
REFIT_SCALE = 1.3  # on a fit's error, as the last one has told about a third of it
NEAREST = 4  # messages after the least delayed, whose spacing shows if short waits are rare
LEAST_SPACING_S = 1e-7  # as stamps are in whole samples, and so may tie
GRID = np.linspace(-4, 4, 81)  # in standard deviations about the drift so far
REFINEMENTS = 4  # each of which may narrow that grid 30 times


@dataclass(eq=False)
class DriftFit:
    """One node's first messages since its clock had been allowed so many `steps`."""

    steps: int = 0
    _upper: Bounds = field(default_factory=list)
    _lower: Bounds = field(default_factory=list)
    _fitted_s: float = 0.0  # the time that the last fit covered

    def add(self, upper: Bounds, lower: Bounds) -> None:
        if not self._upper or self.span_s < LONGEST_S:
            self._upper += upper
            self._lower += lower

    def refit(self, guess: float, jitter_s: float) -> Drift | None:
        """If enough of the messages are new. The least waits themselves vary by `jitter_s`."""
        if len(self._lower) < FEWEST_PINGS or self.span_s < REFIT_GROWTH * self._fitted_s:
            return None
        span_s = self._fitted_s = self.span_s
        ways = _one_way(self._upper, 1, guess), _one_way(self._lower, -1, guess)
        drifts, stds = np.transpose(ways)
        # A new route tilts the two ways unlike a drift (DerSimonian and Laird 1986).
        weights = 1 / (stds**2 + max(np.ptp(drifts) ** 2 - stds @ stds, 0) / 2)
        errors = weights.sum() ** -0.5, jitter_s / (span_s / 2), WANDER * math.sqrt(span_s / 3)
        return Drift(weights @ drifts / weights.sum(), REFIT_SCALE * math.hypot(*errors))

    @property
    def span_s(self) -> float:
        return self._upper[-1][0] - self._upper[0][0]


def _one_way(bounds: Bounds, side: int, drift: float) -> Drift:
    """The posterior's mean and deviation, where no message may lie beyond the line."""
    times_s, offsets_s = np.transpose(bounds - np.mean(bounds, axis=0))
    ranks, std = np.array([NEAREST, max(len(bounds) // 4, NEAREST)]), DRIFT
    for _ in range(REFINEMENTS):
        drifts = drift + std * GRID
        waits_s = side * (offsets_s - drifts[:, None] * times_s)
        sorted_s = np.sort(waits_s[len(GRID) // 2])
        spacing_s = np.max((sorted_s[ranks] - sorted_s[0]) / ranks, initial=LEAST_SPACING_S)
        masses = softmax(waits_s.min(axis=1) / spacing_s)
        drift = masses @ drifts
        std = math.sqrt(masses @ (drifts - drift) ** 2 + (drifts[1] - drifts[0]) ** 2 / 12)
    return Drift(drift, std)
