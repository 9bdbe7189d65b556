"""The fusion center's core: packets and the time go in, estimates come out. No I/O.

All times are on the timeline: seconds since the fusion center started.
"""

from collections.abc import Callable, Sequence

from fusion_center.follower import Estimate, span_blocks
from fusion_center.jitter_buffer import JitterBuffer
from fusion_center.journal import Calibrating, Changed, Event, Received, Solved, Surveying
from fusion_center.link_stats import LinkStats
from fusion_center.stages import Method
from fusion_center.sync.storage import Calibration
from fusion_center.sync.synchronizer import Synchronizer
from fusion_center.timed_follower import TimedFollower
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.control import Ping

REMINDER_S = 2.0  # how often to say that no node is there


class FusionCenter:
    def __init__(
        self, layout: Layout, method: Method, calibration: Calibration | None = None
    ) -> None:
        self.layout, self.method = layout, method
        self.calibration = calibration  # as it was at the start
        self.journal: Callable[[Event], object] = lambda _: None
        self.epoch = 0
        self.synchronizer = Synchronizer(layout, calibration)
        self._follower = TimedFollower(layout, method, self.synchronizer)
        self._buffer = JitterBuffer(
            method.encoding, [LinkStats() for _ in layout.names], self.epoch
        )
        self._reported_s: float | None = None

    def change(self, layout: Layout, method: Method) -> None:
        """Go on with other nodes or settings. Nodes keep their counts and clocks by name."""
        self.journal(Changed(layout, method))
        known = dict(zip(self.layout.names, self.links, strict=True))
        links = [known.get(name) or LinkStats() for name in layout.names]
        if method.encoding != self.method.encoding:
            self.epoch += 1
        self.layout, self.method = layout, method
        self._buffer = self._buffer.changed(method.encoding, links, self.epoch)
        self._follower.change(layout, method)

    @property
    def links(self) -> list[LinkStats]:
        return self._buffer.links

    @property
    def dropped_windows(self) -> int:
        """Windows left unsolved because a newer one was already due."""
        return self._buffer.dropped_windows

    def receive(self, channel: int, data: bytes, now_s: float) -> None:
        """Take a node's packet. A bad one is counted and never raises."""
        self.journal(Received(now_s, channel, data))
        if packet := self._buffer.receive(channel, data, now_s):
            stamp = packet.stamp(self.method.encoding.block_samples)
            self.synchronizer.add_stamp(self.layout.names[channel], stamp, now_s)

    def calibrate(self, place: Sequence[float] | None) -> None:
        """Take claps to come from this place until enough agree; None gives that up."""
        self.journal(Calibrating(place))
        self.synchronizer.calibrate(place)

    def survey(self, begun: bool) -> None:
        """Gather arrivals anew for a survey, or end that."""
        self.journal(Surveying(begun))
        self.synchronizer.survey(begun)

    def ping(self, channel: int, now_s: float) -> Ping:
        clock, cut = self.synchronizer.block_offset(self.layout.names[channel], now_s)
        return Ping(epoch=self.epoch, sample=round(now_s * SAMPLE_RATE), clock=clock, cut=cut)

    def poll(self, now_s: float) -> Estimate | None:
        """Solve the newest window that is due, if there is one."""
        if self._reported_s is None:
            self._reported_s = now_s
        block = self._buffer.due(now_s)
        if block is None and (self._up(now_s) or now_s - self._reported_s < REMINDER_S):
            return None
        self._reported_s = now_s
        self.journal(Solved(now_s, block, self.dropped_windows))
        return self.solve(block, now_s)

    def solve(self, block: int | None, now_s: float) -> Estimate:
        """Close this block, with the packets that have come so far."""
        up, span = self._up(now_s), span_blocks(self.method.encoding)
        window = None if block is None else self._buffer.close(block, span)
        return self._follower.estimate(window, up, now_s)

    def _up(self, now_s: float) -> list[str]:
        links = zip(self.layout.names, self.links, strict=True)
        return [name for name, link in links if link.is_up(now_s)]
