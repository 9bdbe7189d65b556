"""A node's session: which process holds its key, and its rate limit. No I/O."""

from dataclasses import dataclass, field

from fusion_center.link_stats import SILENT_AFTER_S
from fusion_center.network.traffic import ByteCounter
from protocol.messages.control import Hello

MESSAGES_PER_S = 20.0  # ten times what a node sends; decoding more would only delay the others
BURST_MESSAGES = 64.0  # a stalled link's backlog
IN_FLIGHT_S = 1.0  # a process that has just ended may still have packets on their way

CLONE = "another running node has the same key; give each its own with `sonomesh invite`"


@dataclass(frozen=True)
class Peer:
    """A process that has said hello, with its route on the control socket."""

    route: bytes
    hello: Hello
    time_s: float


@dataclass
class Session:
    """A key has one active peer. A pending one waits until that proves alive or gone."""

    counter: ByteCounter = field(default_factory=ByteCounter)
    active: Peer | None = None
    pending: Peer | None = None
    is_connected: bool = False
    heard_s: float = 0.0
    ping_due_s: float = 0.0
    block_offset: int | None = None  # as last sent
    _allowance: float = BURST_MESSAGES
    _allowed_s: float = 0.0

    def allows(self, now_s: float) -> bool:
        """Count a message against the rate, by a token bucket."""
        earned = (now_s - self._allowed_s) * MESSAGES_PER_S
        self._allowance, self._allowed_s = min(self._allowance + earned, BURST_MESSAGES), now_s
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def arbitrate(self, now_s: float) -> tuple[Peer | None, Peer | None]:
        """Whom to welcome and whom to refuse as a clone, as far as that is clear by now."""
        active, pending = self.active, self.pending
        if pending is None:
            return None, None
        rival = active if active and active.hello.process != pending.hello.process else None
        if rival and self.is_connected:
            if self.heard_s > pending.time_s + IN_FLIGHT_S:
                self.pending = None
                return None, pending
            if now_s - self.heard_s < SILENT_AFTER_S + IN_FLIGHT_S:
                return None, None
        replaced = rival if self.is_connected else None
        self.active, self.pending, self.is_connected = pending, None, True
        self.heard_s = self.ping_due_s = now_s
        return pending, replaced
