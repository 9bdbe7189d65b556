"""The frames of a recording by their time, in bounded memory, for a player that seeks."""

import zlib
from bisect import bisect_left
from operator import itemgetter

MOST_BYTES = 200 * 10**6
MOST_SENT = 500  # frames of a kind in one answer


class FrameLog:
    """Frames of one kind. Past its bound it keeps every second one, then every fourth, and so on.

    One thread may add while others read.
    """

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._frames: list[tuple[float, bytes]] = []
        self._bytes, self._count, self._stride = 0, 0, 1

    def add(self, at_s: float, line: bytes) -> None:
        if self._count % self._stride == 0:
            self._frames.append((at_s, packed := zlib.compress(line, 1)))
            self._bytes += len(packed)
        self._count += 1
        if self._bytes > self._most_bytes:
            self._frames, self._stride = self._frames[::2], 2 * self._stride
            self._bytes = sum(len(packed) for _, packed in self._frames)

    def between(self, since_s: float, until_s: float, *, lead: int) -> list[tuple[float, bytes]]:
        """With so many before `since_s`, which tell how things stood then."""
        frames = self._frames
        first, stop = (bisect_left(frames, at_s, key=itemgetter(0)) for at_s in (since_s, until_s))
        chosen = frames[max(first - lead, 0) : stop][:MOST_SENT]
        return [(at_s, zlib.decompress(packed)) for at_s, packed in chosen]
