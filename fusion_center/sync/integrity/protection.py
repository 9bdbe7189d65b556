"""Doubts a position that a fault of one node could have moved unnoticed.

This is the protection level of a satellite receiver's integrity monitor. Least squares absorb the
share h of a node's error, its leverage. So an error of up to zσ / √(1 − h) leaves no residual.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from scipy.special import logit

from fusion_center.localization.confidence import HIT_M, LIKELY, SURE, TRACE
from fusion_center.stages import Source
from fusion_center.sync.acoustic_update import SAME_POSITION_M
from fusion_center.sync.error_propagation import jacobian
from fusion_center.sync.integrity.detection import ROBUST_SPARE
from protocol.arrays import Floats
from protocol.layout import Layout

SILENCE_S = 30.0  # after a longer one, anything may have happened to a node
NETWORK_S = 130.0  # two of the network's longest rounds, by which it shows a step
NOTICED_Z = 2.5  # of a residual, from which the fault detector doubts a position
CHECKED_M = 0.3  # a node is checked by a position at which an error this large would show
PROTECTED_M = 1.5 * HIT_M  # of a position: the largest unnoticed error is seldom reached
SUSPECT = 0.85  # of its confidence, for a position that a fault may well have moved: it is not sure
# Only its echoes check a new position that is exposed. Its confidence has log odds of about 6 if it
# is right, and of 2 if a fault has moved it, which seldom gives 4.
BORNE_OUT_LOG_ODDS, MOVED_LOG_ODDS = 4.2, 2.0
PRIOR_WINDOWS = 0.5  # that such a fault counts for beforehand, as a lone window may be lucky
SEAT_M, MOST_SEATS = HIT_M, 64
SEATED_WINDOWS = 6  # in which a position was likely: a walker passes sooner
MEAN_WINDOWS = 32  # over about so many, its position is averaged: a mouth sways


class Exposure:
    """Of a position that fits these nodes, whose ranges have these standard deviations.

    Attributes:
        harmful: The nodes whose error could move it unnoticed.
        checked: Those of the rest whose error would show.
        is_robust: Whether so many nodes are spare that no gross error fits by chance.
    """

    def __init__(self, position: Floats, names: Sequence[str], stds_m: Floats, site: Layout):
        self._microphones, self._position = site.positions_of(names), position
        slopes = jacobian(position, self._microphones, site)
        gains = np.linalg.pinv(slopes)
        spare = 1 - 1 / len(names) - np.einsum("nk,kn->n", slopes, gains)
        self._noticed_m = NOTICED_Z * np.median(stds_m)
        unnoticed_m = self._noticed_m / np.sqrt(np.maximum(spare, 1e-9))
        self._is_harmful = np.linalg.norm(gains, axis=0) * unnoticed_m > PROTECTED_M
        self.is_robust = len(names) >= site.nodes_needed + ROBUST_SPARE
        # Overruled, the height takes one of two spare equations; a large error may fit the last.
        self._is_harmful |= site.height not in (None, position[2]) and not self.is_robust
        self.harmful = set(compress(names, self._is_harmful))
        self.checked = set(compress(names, unnoticed_m < CHECKED_M)) - self.harmful

    def is_one_error_from(self, other: Floats) -> bool:
        """Whether both have the same TDOAs, but for those of one harmful node."""
        own_m, other_m = np.linalg.norm(self._microphones - [[self._position], [other]], axis=2)
        rests = (np.delete(own_m - other_m, row) for row in np.flatnonzero(self._is_harmful))
        return any(rest.std() < self._noticed_m for rest in rests)


@dataclass(eq=False)
class _Watch:
    """The nodes that positions have checked since a fault could have come."""

    since_s: float
    checked: set[str] = field(default_factory=set)

    def is_new(self, time_s: float) -> bool:
        return time_s < self.since_s + NETWORK_S

    def is_exposed(self, time_s: float, exposure: Exposure) -> bool:
        return self.is_new(time_s) and not exposure.harmful <= self.checked


@dataclass(eq=False)
class _Seat:
    position: Floats
    watch: _Watch
    windows: int = 0


class Protection:
    def __init__(self) -> None:
        self._suspicion, self._heard_s = _Watch(-math.inf), -math.inf
        self._seats: list[_Seat] = []
        self._recent: deque[tuple[float, Sequence[float], float]] = deque()

    @property
    def seats(self) -> Floats:
        """Where talkers have stayed, `(seats, 3)`."""
        return np.reshape([s.position for s in self._seats if s.windows >= SEATED_WINDOWS], (-1, 3))

    def forget_silence(self) -> None:
        """The sound has just measured all the clocks, with any step that they took meanwhile."""
        self._heard_s = -math.inf

    def trust(self, time_s: float, source: Source, exposure: Exposure, free_clocks: bool) -> float:
        """The share of its confidence that a source keeps."""
        follows_silence = free_clocks and time_s > self._heard_s + SILENCE_S > -math.inf
        fits_no_node = source.paths is not None and not len(source.paths.channels)  # as in a swap
        if follows_silence or (fits_no_node and source.confidence >= SURE):
            self._suspicion = _Watch(time_s)
        self._heard_s = time_s
        self._recent.append((time_s, source.position, source.confidence))
        while abs(time_s - self._recent[0][0]) > NETWORK_S:
            self._recent.popleft()
        seat = self._seat(time_s, source)
        for watch in self._suspicion, *(each.watch for each in self._seats):
            watch.checked |= exposure.checked
        if self._suspicion.is_exposed(time_s, exposure):
            return SUSPECT
        if not seat.watch.is_exposed(time_s, exposure):
            is_safe = exposure.is_robust or not seat.watch.is_new(time_s)
            return 1.0 if is_safe else self._by_echoes(source, logit(SURE))
        known = (each for each in self._seats if each.windows >= SEATED_WINDOWS)
        earlier = (each for each in known if each.watch.since_s < seat.watch.since_s)
        if any(exposure.is_one_error_from(each.position) for each in earlier):
            return SUSPECT
        return self._by_echoes(source, BORNE_OUT_LOG_ODDS)

    def _seat(self, time_s: float, source: Source) -> _Seat:
        near = (s for s in self._seats if math.dist(s.position, source.position) < SEAT_M)
        seat = next(near, None) or _Seat(np.array(source.position), _Watch(time_s))
        if source.confidence < LIKELY:
            return seat
        if seat not in self._seats:
            if len(self._seats) == MOST_SEATS:
                self._seats.remove(min(self._seats, key=lambda each: each.windows))
            self._seats.append(seat)
        seat.windows += 1
        seat.position += (source.position - seat.position) / min(seat.windows, MEAN_WINDOWS)
        return seat

    def _by_echoes(self, source: Source, least_log_odds: float) -> float:
        """By the mean of each recent window's best near it, as the clocks may absorb a fault."""
        best: dict[float, float] = {}
        for heard_s, other, confidence in self._recent:
            if math.dist(other, source.position) < SAME_POSITION_M:
                best[heard_s] = max(best.get(heard_s, 0), confidence)
        total = logit(np.clip([*best.values()], TRACE, 1 - TRACE)).sum()
        usual = (total + PRIOR_WINDOWS * MOVED_LOG_ODDS) / (len(best) + PRIOR_WINDOWS)
        return 1.0 if usual > least_log_odds else SUSPECT
