"""Which process speaks for a node's key, and how much it may say. No I/O."""

from dataclasses import dataclass, field

from fusion_center.link_stats import SILENT_AFTER_S
from fusion_center.network.traffic import Meter
from protocol.messages.control import Hello

MESSAGES_PER_S = 20.0  # ten times what a node sends; decoding more would only delay the others
BURST_MESSAGES = 64.0  # a stalled link's backlog
IN_FLIGHT_S = 1.0  # a process that has just ended may still have packets on their way

CLONE = "another running node has the same key; give each its own with `sonomesh invite`"


@dataclass(frozen=True)
class Claim:
    route: bytes
    hello: Hello
    time_s: float


@dataclass
class Seat:
    """A key has one holder. A newcomer waits until that one shows life, or has surely gone."""

    meter: Meter = field(default_factory=Meter)
    holder: Claim | None = None
    newcomer: Claim | None = None
    is_connected: bool = False
    heard_s: float = 0.0
    ping_due_s: float = 0.0
    cut: int | None = None  # as last sent
    _allowance: float = BURST_MESSAGES
    _allowed_s: float = 0.0

    def allows(self, now_s: float) -> bool:
        """Count a message against the rate."""
        earned = (now_s - self._allowed_s) * MESSAGES_PER_S
        self._allowance, self._allowed_s = min(self._allowance + earned, BURST_MESSAGES), now_s
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def settle(self, now_s: float) -> tuple[Claim | None, Claim | None]:
        """Whom to welcome and whom to refuse as a clone, as far as that is clear by now."""
        holder, newcomer = self.holder, self.newcomer
        if newcomer is None:
            return None, None
        rival = holder if holder and holder.hello.process != newcomer.hello.process else None
        if rival and self.is_connected:
            if self.heard_s > newcomer.time_s + IN_FLIGHT_S:
                self.newcomer = None
                return None, newcomer
            if now_s - self.heard_s < SILENT_AFTER_S + IN_FLIGHT_S:
                return None, None
        ousted = rival if self.is_connected else None
        self.holder, self.newcomer, self.is_connected = newcomer, None, True
        self.heard_s = self.ping_due_s = now_s
        return newcomer, ousted
