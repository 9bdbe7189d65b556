"""The allow-list: which keys may connect, and whose they are."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator

from protocol.site import Site

log = logging.getLogger(__name__)

COMPLAINT_INTERVAL_S = 5.0  # a peer that keeps knocking must not fill the log
MAX_UNCOUNTED = 4096  # handshakes between two steps of the service


class Gate:
    """Answers pyzmq's authenticator, on that one's thread, so no handshake waits for a solver."""

    def __init__(self, site: Site) -> None:
        self.channels = {node.key: channel for channel, node in enumerate(site.nodes)}
        self.refused = 0
        self._admitted: deque[tuple[int, str]] = deque(maxlen=MAX_UNCOUNTED)
        self._complained_s = -math.inf

    def callback(self, domain: str, key: bytes) -> bool:
        channel = self.channels.get(key.decode())
        if channel is None:
            self.refuse(f"the public key {key.decode()}", "it is not in the site file")
            return False
        self._admitted.append((channel, domain))
        return True

    def handshakes(self) -> Iterator[tuple[int, str]]:
        """The channel and socket of each connection that was admitted since the last call."""
        for _ in range(len(self._admitted)):
            yield self._admitted.popleft()

    def refuse(self, whom: str, reason: str) -> None:
        self.refused += 1
        if time.monotonic() - self._complained_s >= COMPLAINT_INTERVAL_S:
            self._complained_s = time.monotonic()
            log.warning("Refused %s: %s.", whom, reason)
