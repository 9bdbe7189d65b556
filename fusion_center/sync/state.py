"""Which clocks the sound has confirmed, and how each new sound adds to that or takes from it."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Self

import numpy as np

from fusion_center.sync.acoustic_update import Hypothesis, explain, fade_geometry
from fusion_center.sync.clock_model import ClockModel
from fusion_center.tdoa.onset_alignment import Sound
from protocol.arrays import Floats
from protocol.layout import Layout

# A clock gains one credit for each sound that fits it. Below none, it is learned anew.
TRUSTED = 3
MOST_CREDIT = 5
MISFIT_COST = 2  # for the same miss again: two such set a node aside, and three reopen it
SAME_MISS_S = 0.1e-3  # a wrong clock misses alike each time, and an echo does not
FEWEST_PER_MISFIT = 3  # anchors; with more misfits than that, the place itself is in doubt
SPARE_FOR_A_NEW_PLACE = 3  # equations; with fewer, a mix of echoes fits some place by chance
IN_STEP_S = 0.6e-3  # the deviation between two clocks, past which their arrivals tell no place
FOLLOWED_S = 5e-3  # up to this, a still source still tells their drifts, which brings them back
# A seat's echoes lean the same way at each visit. Summed for ever, that would pass for geometry.
REMEMBERED_SOUNDS = 250
TELLING_SOUNDS = 15  # from one place; later ones add no geometry, so none is forgotten for them


@dataclass(eq=False)
class SyncState:
    model: ClockModel = field(default_factory=ClockModel)
    credit: Counter[int] = field(default_factory=Counter)  # by clock
    _misses_s: dict[int, float] = field(default_factory=dict)  # of the clocks that missed last time
    _doubted_place: Floats | None = None  # of the last sound, if it may have fitted by chance
    _sounds: int = 0  # learned from
    _sounds_here: int = 0  # of those, since the last new place

    def unlocked(self) -> Self:
        """A copy in which the sound has confirmed nothing."""
        return type(self)(self.model.unlocked())

    def vouch_for(self, clocks: Iterable[int]) -> None:
        for clock in clocks:
            self.credit[clock] = MOST_CREDIT

    def discredit(self, clock: int) -> None:
        del self.credit[clock]

    def forget_stopped_clocks(self) -> None:
        running = set(self.model.clocks.values())
        for by_clock in (self.credit, self._misses_s):
            for clock in by_clock.keys() - running:
                del by_clock[clock]

    def is_confirmed(self, clock: int) -> bool:
        return self.credit[clock] >= TRUSTED

    def confirmed(self) -> dict[str, int]:
        """The nodes whose clocks the sound has confirmed, each with its clock."""
        return {
            name: clock for name, clock in self.model.clocks.items() if self.is_confirmed(clock)
        }

    def trusted(self, names: Collection[str], layout: Layout) -> list[str]:
        """Those of these nodes whose clocks were confirmed, or are shared by enough of them."""
        clocks = self.model.clocks
        sharing = Counter(clocks[name] for name in names)
        return [
            name
            for name in names
            if self.is_confirmed(clocks[name]) or sharing[clocks[name]] >= layout.nodes_needed
        ]

    def in_step(self, names: Sequence[str], within_s: float = IN_STEP_S) -> list[str]:
        """The most of these nodes whose clocks are known against one of them."""
        if not names:
            return []
        covariance = self.model.relative_covariance(names)
        variances = covariance.diagonal()
        near = variances + variances[:, None] - 2 * covariance < within_s**2
        return list(compress(names, near[near.sum(axis=1).argmax()]))

    def follow(self, sound: Sound, layout: Layout, anchors: Collection[str]) -> Hypothesis | None:
        """Learn from a sound that enough of the anchors heard, unless it fits no place."""
        account = explain(self.model, sound, layout, anchors)
        fits = [fit for name, fit in zip(sound.names, account.fits, strict=True) if name in anchors]
        unknowns = layout.nodes_needed if account.is_new_place else 1
        wrong = len(fits) - sum(fits)
        if wrong and (sum(fits) <= unknowns or FEWEST_PER_MISFIT * wrong > len(fits)):
            return None
        spare = sum(fits) - unknowns - wrong  # choosing which to leave out costs an equation too
        doubtful = account.is_new_place and wrong > 0 and spare < SPARE_FOR_A_NEW_PLACE
        again = self._doubted_place is not None and account.is_near(self._doubted_place)
        self._doubted_place = account.point if doubtful else None
        self.accept(sound, account, learn=again or not doubtful)
        return account

    def accept(self, sound: Sound, account: Hypothesis, *, learn: bool = True) -> None:
        if learn:
            self._learn(account)
        clocks = np.array(sound.clocks)
        for clock in set(sound.clocks):
            last_s = self._misses_s.pop(clock, math.inf)
            # One misplaced microphone says nothing against the clock that it shares.
            if account.fits[clocks == clock].mean() >= 0.5:
                self.credit[clock] = min(self.credit[clock] + learn, MOST_CREDIT)
                continue
            miss_s = self._misses_s[clock] = float(np.median(account.misses_s[clocks == clock]))
            if not self.is_confirmed(clock) or abs(miss_s - last_s) < SAME_MISS_S:
                self.credit[clock] -= MISFIT_COST
            if self.credit[clock] < 0:
                self.model.reopen(clock)
                self.discredit(clock)

    def _learn(self, account: Hypothesis) -> None:
        self.model.state = account.state
        self._sounds += 1
        self._sounds_here = 1 if account.is_new_place else self._sounds_here + 1
        if self._sounds > REMEMBERED_SOUNDS and self._sounds_here <= TELLING_SOUNDS:
            fade_geometry(self.model, 1 - 1 / REMEMBERED_SOUNDS)
