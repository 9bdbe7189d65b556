"""Tells a node that is hidden from a talker from one that is wrong.

Sound that bends round furniture, or comes only as an echo, is late and never early. It is late at
one seat and not at the next, whereas a wrong clock is wrong at them all.
"""

import math
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from fusion_center.sync.acoustic_update import (
    OTHER_PEAK_M,
    SAME_POSITION_M,
    candidate_ranges_m,
)
from fusion_center.sync.clock_model import ClockModel
from fusion_center.tdoa.observations import Observation
from protocol.arrays import Floats
from protocol.layout import Layout

FRESH_S = 2.0  # a source that was located this lately is most likely the one that sounds
HIDDEN_SEATS = 3  # running: furniture seldom hides one node from more
SIGHTINGS, STEADY_SHARE = 16, 0.65  # of the latest at a seat, a node in view has nearly all
FEWEST_AGREEING = 3  # nodes, and half of those that both have, for two sounds to be of one source
MISFIT_M = 0.12  # of an arrival, beyond the errors of good clocks and positions
AMPLE_SPARE = 4  # nodes in view, beyond those that a position needs: a detour then shows
DOUBLING_SHARE = 0.2  # of so many nodes: with it hidden, detours double the clocks' variance
COUNTED_SOUNDS = 64  # for that share: about a round of the seats


class LineOfSight:
    """Remembers the last source that the spatial solver located, and which nodes had it in view."""

    def __init__(self) -> None:
        self.source = np.full(3, np.inf)
        self._located = Observation(-math.inf, (), (), np.ones(0))
        self._sightings: deque[Collection[str]] = deque(maxlen=SIGHTINGS)  # at this seat
        self._unseen: dict[str, list[Floats]] = {}  # the seats since each node last had one in view
        self._counts: deque[tuple[int, int]] = deque(maxlen=COUNTED_SOUNDS)  # seen, and asked

    def variance_factor(self, nodes_needed: int) -> float:
        """On the clocks' covariance: where nodes are often hidden, the filter takes in detours."""
        counts = np.minimum(self._counts or [(1, 1)], nodes_needed + AMPLE_SPARE)
        seen, asked = counts.sum(axis=0).tolist()
        return float(1 + ((1 - seen / asked) / DOUBLING_SHARE) ** 2)

    def is_fresh(self, time_s: float) -> bool:
        return abs(time_s - self._located.time_s) < FRESH_S

    def add(self, located: Observation, position: Floats, asked: Sequence[str]) -> None:
        """`located` holds those of the `asked` nodes whose direct paths were free."""
        if math.dist(position, self.source) > SAME_POSITION_M:
            self._sightings.clear()
        self._sightings.append(located.names)
        self._counts.append((len(located.names), len(asked)))
        self._located, self.source = located, position
        self._unseen = {n: self._unseen.get(n, []) for n in asked if n not in located.names}
        for seats in self._unseen.values():
            is_new = all(math.dist(position, seat) > SAME_POSITION_M for seat in seats)
            if is_new and len(seats) <= HIDDEN_SEATS:
                seats.append(position)

    def in_steady_view(self) -> Observation:
        """The last located sound, less the nodes that have often lacked it at this seat.

        A short detour passes for a free path now and then, and would pull that node's clock.
        """
        counts, least = Counter(chain(*self._sightings)), STEADY_SHARE * len(self._sightings)
        return self._located.without([name for name, count in counts.items() if count < least])

    def without_hidden(
        self, sound: Observation, model: ClockModel, layout: Layout, timed: Collection[str]
    ) -> Observation | None:
        """The sound, less the `timed` nodes that are merely late; None if it is from elsewhere."""
        seen = np.array([name in self._located.names for name in sound.names], bool)
        if seen.sum() < FEWEST_AGREEING:
            return None
        offsets_m = layout.positions_of(sound.names) - self.source
        distances_m = np.linalg.norm(offsets_m, axis=1)
        residuals_m = candidate_ranges_m(model, sound, layout) - distances_m[:, None]
        # The common term is that of the node with which most others agree.
        gaps_m = np.abs(residuals_m[seen] - residuals_m[seen, :1, None]).min(axis=2)
        agreeing = np.sum(gaps_m < OTHER_PEAK_M, axis=1)
        if agreeing.max() < max(FEWEST_AGREEING, seen.sum() / 2):
            return None
        residuals_m -= residuals_m[seen, 0][agreeing.argmax()]
        is_timed = np.array([name in timed for name in sound.names])
        fits = is_timed & (np.abs(residuals_m).min(axis=1) < MISFIT_M)
        candidates_s, best = sound.candidates_s.copy(), np.abs(residuals_m[fits]).argmin(axis=1)
        candidates_s[fits, 0] = sound.candidates_s[fits, best]
        sound, misfits = replace(sound, candidates_s=candidates_s), is_timed & ~fits
        if np.any(misfits & ~seen & (residuals_m[:, 0] < 0)):  # a late one may have swapped with it
            return sound
        late = compress(sound.names, misfits)
        return sound.without([n for n in late if len(self._unseen.get(n, ())) <= HIDDEN_SEATS])
