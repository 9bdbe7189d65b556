"""Scores a recording's positions against the user's truth. The estimator never sees that truth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from fusion_center.localization.confidence import SURE
from fusion_center.stages import Source
from protocol.arrays import Floats

SLACK_S = 0.5  # about a block: an estimate's time, and one noted by ear, are no finer
NO_HIT_COST_M = 1e6  # so that no pairing gives up a hit for a smaller sum of errors


@dataclass(frozen=True, eq=False)
class TrueSource:
    """A source that sounds from the first of `times_s` to the last.

    It goes straight from each of `positions`, `(times, 3)` in metres, to the next.
    """

    name: str
    times_s: Floats
    positions: Floats

    def position_at(self, time_s: float) -> Floats:
        return np.array([np.interp(time_s, self.times_s, axis) for axis in self.positions.T])


class Match(NamedTuple):
    """A position's true source and its distance from it. An extra position has neither."""

    truth: str | None = None
    error_m: float | None = None
    hit: bool = False


@dataclass
class _Tally:
    source: TrueSource
    errors_m: list[float] = field(default_factory=list)
    hits: int = 0
    estimates: int = 0  # made while it sounded


class TruthScorer:
    """Pairs each position with a true source of its own, and counts the outcomes."""

    def __init__(self, truth: Sequence[TrueSource]) -> None:
        self._tallies = [_Tally(source) for source in truth]
        self._positions = self._sure = self._sure_but_wrong = 0

    def score(self, found: Sequence[Source], time_s: float) -> list[Match]:
        """The positions of one estimate, against the sources that sound at its time."""
        near = [
            tally
            for tally in self._tallies
            if tally.source.times_s[0] - SLACK_S <= time_s <= tally.source.times_s[-1] + SLACK_S
        ]
        return self._pair(found, near, [tally.source.position_at(time_s) for tally in near])

    def score_still(self, found: Sequence[Source], duration_s: float) -> list[Match]:
        """The positions of a whole recording. Sounds from one position count as one source."""
        by_position: dict[tuple[float, ...], _Tally] = {}
        for tally in self._within(duration_s):
            by_position.setdefault(tuple(tally.source.positions[0]), tally)
        kept = list(by_position.values())
        self._tallies = kept + [t for t in self._tallies if t.source.times_s[0] > duration_s]
        return self._pair(found, kept, [tally.source.positions[0] for tally in kept])

    def summary(self, duration_s: float) -> dict[str, Any]:
        """The counts so far; docs/recordings.md lists the fields."""
        tallies = self._within(duration_s)
        errors_m = [error_m for tally in tallies for error_m in tally.errors_m]
        hits = sum(tally.hits for tally in tallies)
        return {
            "positions": self._positions,
            "hits": hits,
            "wrong": len(errors_m) - hits,
            "extra": self._positions - len(errors_m),
            "misses": sum(not tally.hits for tally in tallies),
            "sure": self._sure,
            "sure_but_wrong": self._sure_but_wrong,
            "median_error_m": _median(errors_m),
            "after_the_end": len(self._tallies) - len(tallies),
            "truth": [
                {
                    "id": tally.source.name,
                    "hits": tally.hits,
                    "estimates": tally.estimates,
                    "median_error_m": _median(tally.errors_m),
                }
                for tally in tallies
            ],
        }

    def _within(self, duration_s: float) -> list[_Tally]:
        return [t for t in self._tallies if t.errors_m or t.source.times_s[0] <= duration_s]

    def _pair(
        self, found: Sequence[Source], tallies: list[_Tally], true: list[Floats]
    ) -> list[Match]:
        from scipy.optimize import linear_sum_assignment  # late: it is slow to load

        positions = np.reshape([source.position for source in found], (-1, 1, 3))
        distances_m = np.linalg.norm(positions - np.reshape(true, (-1, 3)), axis=2)
        is_near = distances_m <= np.reshape([source.radius_m for source in found], (-1, 1))
        is_sure = np.array([source.confidence > SURE for source in found], dtype=bool)
        self._positions += len(found)
        self._sure += int(is_sure.sum())
        self._sure_but_wrong += int((is_sure & ~is_near.any(axis=1)).sum())
        for tally in tallies:
            tally.estimates += 1
        matches = [Match()] * len(found)
        pairs = linear_sum_assignment(distances_m + NO_HIT_COST_M * ~is_near)
        for row, column in zip(*pairs, strict=True):
            tally, error_m = tallies[column], round(float(distances_m[row, column]), 4)
            matches[row] = Match(tally.source.name, error_m, bool(is_near[row, column]))
            tally.errors_m.append(error_m)
            tally.hits += matches[row].hit
        return matches


def _median(errors_m: list[float]) -> float | None:
    return round(median(errors_m), 4) if errors_m else None
