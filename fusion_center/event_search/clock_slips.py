"""Names a recorder whose clock is off by whole seconds, as when a GPS fix or a name is late."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence

from fusion_center.event_search.history import Recovered
from fusion_center.event_search.locating import Located, Locator
from fusion_center.event_search.matching import CONTEXT_S, Template
from protocol.codec.encoding import Encoding

LONGEST_SLIP_S = 20  # GPS time is 18 s ahead of UTC
ERROR_SHARE = 0.02  # of the spacing: the error of an arrival that a position predicts
NAMED_ODDS = 15.0  # over a match that falls on a whole second by chance
TRUSTED_S = 60.0  # a node that heard an event on time is not doubted for this long
MOST_WAITING = 4  # events for each node, which bounds the work that a deaf one causes
LIKELY = 0.5


class ClockSlips:
    """Seeks each event that a node missed at whole seconds before and after it was due there."""

    def __init__(self, locator: Locator, encoding: Encoding) -> None:
        self._encoding = encoding
        self._error_s = ERROR_SHARE * locator.spacing_m / locator.layout.speed_of_sound
        channels = range(len(locator.layout.names))
        self._missed = [deque[tuple[Recovered, Recovered, float, float]]() for _ in channels]
        self._log_odds: list[dict[int, float]] = [{} for _ in channels]
        self._on_time = [0 for _ in channels]
        self._hop_s = locator.hop_s

    @property
    def faults(self) -> dict[int, str]:
        faults = {}
        for channel, odds in enumerate(self._log_odds):
            slip = max(odds, key=odds.__getitem__, default=0)
            if slip and odds[slip] > math.log(NAMED_ODDS) * (1 + self._on_time[channel]):
                side = "ahead of" if slip > 0 else "behind"
                faults[channel] = (
                    f"its clock is {abs(slip)} s {side} the others': correct its start"
                )
        return faults

    def add(self, located: Located, channel: int, sent: Sequence[Recovered]) -> None:
        """Take an event whose template was at this channel."""
        event, burst = located.event, located.shared
        context = math.ceil(CONTEXT_S / self._hop_s)
        about = sent[channel].between(burst.box[0] - context, burst.box[1] + context)
        for other, lag_s in located.lags_s.items() if event.confidence >= LIKELY else ():
            if other in event.arrivals_s:
                self._on_time[other] += 1
            elif len(self._missed[other]) < MOST_WAITING and self._on_time[other] < 3:
                self._missed[other].append((burst, about, lag_s, event.end_s))

    def check(self, sent: Sequence[Recovered], now_s: float) -> None:
        """Seek the events that are long enough ago."""
        for channel, missed in enumerate(self._missed):
            while missed and missed[0][3] + LONGEST_SLIP_S < now_s:
                burst, about, due_s, _ = missed.popleft()
                if not len(own := sent[channel]):
                    continue
                ends = own.frames[-1] - burst.box[0], burst.box[1] - own.frames[0]
                reach_s = min(max(ends) * self._hop_s, LONGEST_SLIP_S + abs(due_s))
                template = Template(burst, about, self._encoding, reach_s)
                ratios = defaultdict[int, float](float)
                for lag_s, deviation_s, share, _ in template.candidates(own, reach_s):
                    slip, error_s = round(lag_s - due_s), math.hypot(deviation_s, self._error_s)
                    score = (lag_s - due_s - slip) / error_s
                    ratios[slip] += (
                        share * math.exp(-(score**2) / 2) / (error_s * math.sqrt(2 * math.pi))
                    )
                odds = self._log_odds[channel]
                for slip in odds.keys() | ratios.keys():
                    odds[slip] = max(odds.get(slip, 0) + math.log(0.5 + ratios[slip]), 0)
