"""Bounds the TCP connections of a listening ZeroMQ socket, which ZeroMQ itself does not.

It accepts any number, holds all frames of a message until the last has come, and cannot drop one
peer. But it tells each connection's descriptor. So the kernel's count shows what a peer has sent,
and a shutdown looks to ZeroMQ like a peer that left.
"""

import math
import socket
import struct
import sys
import time
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from protocol.messages.sockets import MAX_UPLINK_BYTES, Socket, is_readable, monitor
from protocol.wire import wire_bytes

MOST_UNREAD_BYTES = 2 * MAX_UPLINK_BYTES  # the longest frame, and the kernel's buffer
CHECK_INTERVAL_S = 0.1
GRACE_S = 0.5  # for a refusal to reach its node

# The TCP option that gives a connection's statistics, and their layout up to the bytes received.
if sys.platform == "darwin":
    _TCP_INFO, _RECEIVED = 0x106, struct.Struct("88xQ")  # tcp_connection_info.tcpi_rxbytes
else:
    _TCP_INFO, _RECEIVED = 11, struct.Struct("128xQ")  # Linux's tcp_info.tcpi_bytes_received


class _Connection(socket.socket):
    """A descriptor that ZeroMQ owns, and may close at any time."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(fileno=descriptor)
        self.key: str | None = None  # known from its first message
        self.read_bytes = 0
        self.ends_s = math.inf
        self._addresses = self.getsockname(), self.getpeername()

    def __del__(self) -> None:
        self.detach()

    def unread_bytes(self) -> int:
        with suppress(OSError, struct.error):
            info = self.getsockopt(socket.IPPROTO_TCP, _TCP_INFO, _RECEIVED.size)
            return int(_RECEIVED.unpack(info)[0]) - self.read_bytes
        return 0

    def end(self) -> None:
        with suppress(OSError):
            if (self.getsockname(), self.getpeername()) == self._addresses:  # not yet reused
                self.shutdown(socket.SHUT_RDWR)


class Connections:
    """Make it before the socket is bound, and call `check` often. `most` may change."""

    def __init__(self, listener: Socket, most: int) -> None:
        self.most = most
        self._listener = listener
        self._events = monitor(listener, zmq.Event.ACCEPTED | zmq.Event.DISCONNECTED)
        self._open: dict[int, _Connection] = {}  # by descriptor, the oldest first
        self._checked_s = -math.inf

    def close(self) -> None:
        if not self._listener.closed:
            self._listener.disable_monitor()
        self._events.close()

    def count(self, frames: Sequence[zmq.Frame], key: str) -> None:
        """Note a message that was read from the socket, and its sender's key."""
        self._follow()
        if connection := self._open.get(frames[-1].get(zmq.SRCFD)):
            connection.key = key
            connection.read_bytes += sum(wire_bytes(len(frame)) for frame in frames)

    def keep_only(self, keys: Container[str]) -> None:
        """Soon end all others, even those whose key is not yet known: a node just joins again."""
        self._follow()
        for connection in self._open.values():
            if connection.key is None or connection.key not in keys:
                connection.ends_s = min(connection.ends_s, time.monotonic() + GRACE_S)

    def check(self) -> list[str | None]:
        """End the connections that are due. Gives the key of each that sent too much."""
        self._follow()
        if (now_s := time.monotonic()) - self._checked_s < CHECK_INTERVAL_S:
            return []
        self._checked_s, too_much = now_s, []
        for connection in list(self._open.values()):
            if connection.unread_bytes() > MOST_UNREAD_BYTES:
                too_much.append(connection.key)
                self._end(connection)
            elif now_s >= connection.ends_s:
                self._end(connection)
        return too_much

    def _follow(self) -> None:
        while is_readable(self._events):
            event = recv_monitor_message(self._events)
            self._open.pop(descriptor := int(event["value"]), None)
            # On Windows, ZeroMQ takes the error of a socket that was shut down as fatal.
            if event["event"] == zmq.Event.ACCEPTED and sys.platform != "win32":
                with suppress(OSError):  # it has gone already
                    self._open[descriptor] = _Connection(descriptor)
        while len(self._open) > self.most:
            [(key, _)] = Counter(each.key for each in self._open.values()).most_common(1)
            self._end(next(each for each in self._open.values() if each.key == key))

    def _end(self, connection: _Connection) -> None:
        self._open.pop(connection.fileno()).end()
