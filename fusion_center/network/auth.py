"""Authentication: which CURVE keys may connect, and whose they are."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator

log = logging.getLogger(__name__)

LOG_INTERVAL_S = 5.0  # a peer that keeps retrying must not fill the log
MAX_UNCOUNTED = 4096  # handshakes between two steps of the service


class AllowList:
    """Answers pyzmq's authenticator, on that one's thread, so no handshake waits for a solver.

    `own_key`, the fusion center's public key, is that of `calibrate` and `survey`.
    """

    def __init__(self, own_key: str) -> None:
        self.own_key = own_key
        self.names: dict[str, str] = {}  # by public key
        self.refused = 0
        self._admitted: deque[tuple[str, str]] = deque(maxlen=MAX_UNCOUNTED)
        self._logged_s: dict[str | None, float] = {}

    def callback(self, domain: str, key: bytes) -> bool:
        if (key.decode(), domain) == (self.own_key, "control"):
            return True
        if key.decode() not in self.names:
            self.refuse(None, f"the public key {key.decode()} is not in the site file")
            return False
        self._admitted.append((key.decode(), domain))
        return True

    def handshakes(self) -> Iterator[tuple[str, str]]:
        """The key and socket of each connection that was admitted since the last call."""
        for _ in range(len(self._admitted)):
            yield self._admitted.popleft()

    def forget(self, name: str) -> None:
        """The next refusal of this name is logged, however recent the last."""
        self._logged_s.pop(name, None)

    def refuse(self, name: str | None, reason: str) -> None:
        self.refused += 1
        if time.monotonic() - self._logged_s.get(name, -math.inf) >= LOG_INTERVAL_S:
            self._logged_s[name] = time.monotonic()
            log.warning("Refused %s: %s.", name or "a connection", reason)
