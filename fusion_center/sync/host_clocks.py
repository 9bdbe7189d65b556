"""Checks the nodes that count by their hosts' clocks against each other.

A message cannot arrive before it was sent, so a node's packets and pings confine its clock to an
interval as wide as its round trip. Clocks that tell the same time have intervals that overlap. As
in NTP (Marzullo's algorithm), those that miss the point that most of them share are wrong.
"""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from fusion_center.events.event import Event
from fusion_center.jitter_buffer import MOST_LAG_S
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.packet import HOST_CLOCK, HOST_SETTLING_S, Stamp
from protocol.sample_clock import SLOWEST

MEMORY_S = 8.0  # of messages, so a clock that is set right returns after this long
MOST_KEPT = 64  # bounds of one node in each direction: more than it sends in that time
CHECKED_ARRIVALS = 5  # with two to spare, a wrong clock shows in a sound's residuals
CHECKED_SHARE = (
    0.2  # of the radius, within which they must fit: a position absorbs most of an error
)
UNPROVEN_CONFIDENCE = 0.5  # at most, where neither the network nor the sound would show one
SLACK_S = 0.5e-3  # for whole samples, and each node's reading of its own clock

INDOORS = "set aside: a host's clock is too coarse for a room; start it without --host-clock"
OWN_CLOCK = "set aside: it counts on a clock of its own; start it with --host-clock"
NO_COMMON_CLOCK = "outdoors, three nodes or more need one clock, by GPS or PTP and --host-clock"
UNPROVEN = "neither its arrivals nor the slow link confirm the nodes' clocks"
NO_MAJORITY = "set aside: the hosts' clocks disagree; check each one's GPS or PTP"
UNCHECKED = "set aside until a ping confirms its host's clock"
CHECKING = "checking the hosts' clocks"


@dataclass
class _Bounds:
    """Pairs of a time on the timeline, and a bound on the timeline's lead over the host."""

    lower: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=MOST_KEPT))
    upper: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=MOST_KEPT))

    def interval_s(self, now_s: float) -> tuple[float, float]:
        """An old bound is looser, by as much as the fusion center's crystal may have drifted."""

        def tightest(bounds: deque[tuple[float, float]], side: int) -> float:
            fresh = ((now_s - at_s, bound_s) for at_s, bound_s in bounds if now_s - at_s < MEMORY_S)
            loosened = (side * bound_s + SLOWEST * abs(age_s) for age_s, bound_s in fresh)
            return side * (min(loosened, default=math.inf) + SLACK_S)

        return tightest(self.lower, -1), tightest(self.upper, 1)


class HostClockCheck:
    """Give it each stamp, and `judge` before each window.

    Attributes:
        faults: By name, why a node's clock is not to be used.
        bounds_s: By name, the largest error that the network could not have shown.
    """

    def __init__(self) -> None:
        self.faults: dict[str, str] = {}
        self.bounds_s: dict[str, float] = {}
        self._nodes: dict[str, _Bounds] = {}
        self._now_s = 0.0

    def add(self, name: str, stamp: Stamp, now_s: float) -> None:
        bounds, self._now_s = self._nodes.pop(name, None), now_s
        if stamp.clock != HOST_CLOCK:
            return
        if bounds is None or now_s - bounds.upper[-1][0] > HOST_SETTLING_S:  # it may have stepped
            bounds = _Bounds()
        bounds.upper.append((now_s, now_s - stamp.sent / SAMPLE_RATE))
        if stamp.ping_age is not None:
            lower_s = -stamp.ping_lead / SAMPLE_RATE
            bounds.lower.append(((stamp.sent - stamp.ping_age) / SAMPLE_RATE + lower_s, lower_s))
        self._nodes[name] = bounds

    def judge(self, up: Collection[str]) -> None:
        self._nodes = {
            name: bounds
            for name, bounds in self._nodes.items()
            if self._now_s - bounds.upper[-1][0] < MEMORY_S
        }
        every = {n: self._nodes[n].interval_s(self._now_s) for n in up if n in self._nodes}
        known = {n: each for n, each in every.items() if 0 <= each[1] - each[0] < 2 * MOST_LAG_S}
        self.faults, self.bounds_s = dict.fromkeys(every.keys() - known.keys(), UNCHECKED), {}
        if not known:
            return
        lows_s, highs_s = np.transpose([*known.values()])
        holds = (lows_s <= lows_s[:, None]) & (lows_s[:, None] <= highs_s)
        largest = holds[holds.sum(axis=1) == holds.sum(axis=1).max()]
        agrees = largest.all(axis=0)  # where two groups are as large, only their common part
        if 2 * agrees.sum() <= len(known):
            self.faults |= dict.fromkeys(known, NO_MAJORITY)
            return
        common_s = (lows_s[agrees].max() + highs_s[agrees].min()) / 2
        for (name, (low_s, high_s)), is_right in zip(known.items(), agrees, strict=True):
            if is_right:
                self.bounds_s[name] = max(high_s - common_s, common_s - low_s)
            else:
                self.faults[name] = _wrong_by(common_s - (low_s + high_s) / 2)

    def doubted(self, event: Event, layout: Layout) -> Event:
        """The event, which is not sure if an error of the clocks could have gone unnoticed."""
        bound_s = max((self.bounds_s.get(layout.names[c], 0) for c in event.arrivals_s), default=0)
        is_proven = bound_s * layout.speed_of_sound <= event.radius_m
        residuals_m = np.abs([*event.residuals_s.values()]) * layout.speed_of_sound
        is_checked = np.sum(residuals_m < CHECKED_SHARE * event.radius_m) >= CHECKED_ARRIVALS
        if is_proven or is_checked or event.confidence <= UNPROVEN_CONFIDENCE:
            return event
        return replace(event, confidence=UNPROVEN_CONFIDENCE, doubt=UNPROVEN)


def _wrong_by(ahead_s: float) -> str:
    side = "ahead of" if ahead_s > 0 else "behind"
    return (
        f"set aside: its host's clock is about {abs(ahead_s):.3f} s {side} the others; "
        "check its GPS or PTP"
    )
