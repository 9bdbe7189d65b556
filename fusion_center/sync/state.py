"""The sync state: the clock model, and which of its clocks the sound has confirmed."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Self

import numpy as np

from fusion_center.localization.confidence import LIKELY
from fusion_center.sync.acoustic_update import NEAR_OUTLIER_S, Hypothesis, explain
from fusion_center.sync.clock_model import DRIFT_STEP, ClockModel
from fusion_center.sync.echo_update import Repeats
from fusion_center.tdoa.observations import Observation
from protocol.arrays import Floats
from protocol.layout import Layout

# A new clock scores one for each sound that fits it. Below zero, it is learned anew.
CONFIRMED_SCORE = 3
OUTLIER_PENALTY = 2
SAME_RESIDUAL_S = 0.1e-3  # a wrong clock gives the same residual each time, and an echo does not
SLIP_DRIFT = 5e-6  # the standard deviation of the step in drift that such a residual may show
ANCHORS_PER_OUTLIER = 3  # with more outliers than that, the position itself is in doubt
NEW_REDUNDANCY = 3  # equations for a new position; with fewer, a mix of echoes fits by chance
SYNCHRONIZED_S = 0.6e-3  # the standard deviation between two clocks, past which no TDOA serves
# A seat's echoes give the same bias at each visit. Summed for ever, that would pass for geometry.
MEMORY_SOUNDS = 250


@dataclass(eq=False)
class SyncState:
    model: ClockModel = field(default_factory=ClockModel)
    scores: Counter[int] = field(default_factory=Counter)  # by clock
    _outliers_s: dict[int, float] = field(default_factory=dict)  # the last sound's, by clock
    _tentative: Floats | None = None  # the last sound's position, if it may have fitted by chance
    _in_view: dict[str, set[str]] = field(default_factory=dict)  # of each subarray's last position
    _repeats: Repeats = field(default_factory=Repeats)
    _sounds: int = 0  # that have updated the filter

    def of(self, names: Iterable[str]) -> Self:
        """A copy of these nodes' clocks alone, on which sounds are tried at little cost."""
        return type(self)(self.model.of(names), self.scores.copy())

    def unconfirmed(self, owners: Collection[str]) -> Self:
        """A copy in which the sound has told nothing of these nodes or subarrays."""
        state = type(self)(self.model.without_acoustics(owners), self.scores.copy())
        for name in self.model.clocks.keys() & owners:
            del state.scores[self.model.clocks[name]]
        return state

    def confirm(self, names: Iterable[str]) -> None:
        for name in names:
            self.scores[self.model.clocks[name]] = CONFIRMED_SCORE

    def start_over(self, clock: int, drift: float = DRIFT_STEP) -> None:
        """The clock is wrong, and its drift by about so much. It is learned like a new one."""
        self.model.forget_delay(clock)
        self.model.allow_step(clock, drift=drift)
        del self.scores[clock]

    def forget_stopped_clocks(self) -> None:
        for by_clock in (self.scores, self._outliers_s):
            for clock in by_clock.keys() - self.model.clocks.values():
                del by_clock[clock]

    def forget_geometry(self, names: Collection[str]) -> None:
        """The errors that were learned of these nodes' positions were those of other positions."""
        gone, kalman = {(axis, name) for axis in "xyz" for name in names}, self.model.filter
        self.model.filter = kalman.marginal(key for key in kalman.keys if key not in gone)

    def confirmed(self) -> dict[str, int]:
        """The nodes whose clocks the sound has confirmed, each with its clock."""
        return {n: c for n, c in self.model.clocks.items() if self.scores[c] >= CONFIRMED_SCORE}

    def usable(self, names: Collection[str], layout: Layout) -> list[str]:
        """Those of these nodes whose clocks are confirmed, or are shared by enough of them."""
        clocks = self.model.clocks
        sharing = Counter(clocks[name] for name in names)
        good = {c for c, count in sharing.items() if count >= layout.nodes_needed}
        good |= {clock for clock in sharing if self.scores[clock] >= CONFIRMED_SCORE}
        return [name for name in names if clocks[name] in good]

    def synchronized(self, names: Sequence[str], within_s: float = SYNCHRONIZED_S) -> list[str]:
        """The most of these nodes whose clocks are known this well against one of them."""
        if len({self.model.clocks[name] for name in names}) < 2:
            return list(names)
        covariance = self.model.relative_covariance(names)
        variances = covariance.diagonal()
        near = variances + variances[:, None] - 2 * covariance < within_s**2
        return list(compress(names, max(near, key=np.count_nonzero, default=())))

    def update(
        self,
        sound: Observation,
        layout: Layout,
        anchors: Collection[str],
        trust: Callable[[Floats], float] = lambda _: 1.0,
        located: Floats | None = None,
    ) -> Hypothesis | None:
        """Learn from a sound that enough of the anchors heard, unless it fits no position.

        `trust` gives the probability that no faulty node has misled a position.
        """
        if located is not None:
            sound = self._repeats.thinned(sound, located)
        found = explain(
            self.model, sound, layout, anchors, located, self._in_view.get(sound.subarray, ())
        )
        fits = found.inliers[[name in anchors for name in sound.names]]
        inliers, outliers = int(fits.sum()), int((~fits).sum())
        unknowns = layout.nodes_needed if found.is_new_position else 1
        if outliers and (inliers <= unknowns or ANCHORS_PER_OUTLIER * outliers > len(fits)):
            return None
        redundancy = inliers - unknowns - outliers  # choosing an outlier costs an equation too
        tentative = (
            located is None
            and found.is_new_position
            and outliers > 0
            and redundancy < NEW_REDUNDANCY
        )
        again = self._tentative is not None and found.is_near(self._tentative)
        self._tentative = found.position if tentative else None
        learn = (again or not tentative) and trust(found.position) > LIKELY
        self.accept(sound, found, learn=learn)
        return found

    def accept(self, sound: Observation, found: Hypothesis, *, learn: bool = True) -> None:
        """Score each clock by its residual; with `learn`, update the filter too."""
        if learn:
            found.update(self.model.filter)
            self._sounds += 1
            earlier = () if found.is_new_position else self._in_view.get(sound.subarray, ())
            self._in_view[sound.subarray] = {*earlier, *compress(sound.names, found.inliers)}
            if self._sounds > MEMORY_SOUNDS:
                self.model.filter.fade(found.geometry, 1 - 1 / MEMORY_SOUNDS)
        for clock in set(sound.clocks):
            last_s, own = self._outliers_s.pop(clock, math.inf), np.equal(sound.clocks, clock)
            # One misplaced microphone says nothing against the clock that it shares.
            if found.inliers[own].mean() >= 0.5:
                self.scores[clock] = min(self.scores[clock] + learn, CONFIRMED_SCORE)
                continue
            if found.detours[own].all() and self.scores[clock] >= CONFIRMED_SCORE:
                continue
            residual_s = self._outliers_s[clock] = float(np.median(found.residuals_s[own]))
            if self.scores[clock] < CONFIRMED_SCORE:
                self.scores[clock] -= OUTLIER_PENALTY
            elif abs(residual_s - last_s) < SAME_RESIDUAL_S and abs(residual_s) < NEAR_OUTLIER_S:
                self.model.allow_step(clock, residual_s, SLIP_DRIFT)  # too small to set it aside
            if self.scores[clock] < 0:
                self.start_over(clock)
