"""One connection of a node to the fusion center, from the handshake until either socket drops."""

import math
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from protocol.codec.ceiling import DEFAULT_CEILING
from protocol.codec.matrix import fingerprint
from protocol.errors import InputError, ProtocolError
from protocol.messages.control import Hello, Ping, Refusal, Welcome, unpack_control
from protocol.messages.keys import Token
from protocol.messages.sockets import Context, Socket, client_socket, is_readable, monitor
from protocol.sample_clock import steady_s

SOCKETS = 6  # of an uplink: two, and both ends of their monitors
DESCRIPTORS = 2 + SOCKETS * (1 if sys.platform == "linux" else 2)  # TCP, and each socket's wake-up
STREAM_ID_BITS = 16  # it need only differ from the same node's last
JOIN_WAIT_S = 10.0  # from the hello; a center takes up to 3.5 s to tell a restart from a clone
FINGERPRINT_TOLERANCE = 1e-6  # machines round differently; another matrix differs by far more
_FAULTS = (
    zmq.Event.DISCONNECTED
    | zmq.Event.HANDSHAKE_FAILED_AUTH
    | zmq.Event.HANDSHAKE_FAILED_NO_DETAIL
    | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
)


class LinkLostError(ConnectionError):
    """The connection ended, and a new one may succeed."""


class Uplink:
    """Never outlives a connection, because the next fusion center may have other settings."""

    def __init__(
        self, token: Token, process: int, context: Context, ceiling: int = DEFAULT_CEILING
    ) -> None:
        self.address = f"{token.host}:{token.port}"
        self.stream = secrets.randbits(STREAM_ID_BITS)
        self.subscribed = False  # until then, a publisher drops everything
        self._token = token
        self._hello: Hello | None = Hello(
            name=token.name, stream=self.stream, process=process, ceiling=ceiling
        )
        self._join_by_s = math.inf
        self._welcome: Welcome | None = None
        self._resources = ExitStack()
        self._context = context
        self._monitors: list[Socket] = []
        self._data = self._connect(zmq.XPUB, token.port)
        self._control = self._connect(zmq.DEALER, token.port + 1)

    def close(self) -> None:
        self._resources.close()

    @property
    def sockets(self) -> list[Socket]:
        """When one of these is readable, `messages` has work."""
        return [self._control, self._data, *self._monitors]

    def messages(self) -> Iterator[tuple[Welcome | Ping, float]]:
        """Advance the handshake, and give what has come, each with the time. Never waits."""
        while is_readable(self._control):
            now_s = steady_s()
            yield self._accepted(self._control.recv()), now_s
        self._check()
        if self._hello:
            with suppress(zmq.Again):  # not yet connected
                self._control.send(self._hello.pack(), zmq.NOBLOCK)
                self._hello, self._join_by_s = None, steady_s() + JOIN_WAIT_S
        if is_readable(self._data):
            self.subscribed = self._data.recv().startswith(b"\x01")
        if steady_s() > self._join_by_s and not (self._welcome and self.subscribed):
            missing = "subscription on its data port" if self._welcome else "welcome"
            raise LinkLostError(
                f"the fusion center at {self.address} sent no {missing} in {JOIN_WAIT_S:g} s"
            )

    def publish(self, packet: bytes) -> None:
        """Never blocks. What a full queue drops, the fusion center counts as lost."""
        self._data.send(packet)

    def _check(self) -> None:
        """Raise if either socket was refused or has dropped."""
        events = {recv_monitor_message(m)["event"] for m in self._monitors if is_readable(m)}
        if zmq.Event.HANDSHAKE_FAILED_AUTH in events:
            raise self._refusal("its key is not in the site file; use a token of that site")
        if events - {zmq.Event.DISCONNECTED} and self._welcome is None:
            # A wrong server key looks just like a server that went away, so it cannot be fatal.
            raise LinkLostError(
                f"the handshake with {self.address} failed; if this lasts, that is not the "
                "fusion center that this token was made for"
            )
        if events:
            raise LinkLostError(f"lost the fusion center at {self.address}")

    def _connect(self, kind: int, port: int) -> Socket:
        keys = self._token.fusion_key, self._token.secret_key
        socket = self._resources.enter_context(client_socket(self._context, kind, *keys))
        self._monitors.append(self._resources.enter_context(monitor(socket, _FAULTS)))
        self._resources.callback(socket.disable_monitor)
        socket.connect(f"tcp://{self._token.host}:{port}")
        return socket

    def _accepted(self, data: bytes) -> Welcome | Ping:
        try:
            reply = unpack_control(data)
            if isinstance(reply, Hello):
                raise ProtocolError("it answered with a hello")
        except ProtocolError as error:
            raise self._mismatch(str(error)) from None
        if isinstance(reply, Refusal):
            raise self._refusal(reply.reason)
        if isinstance(reply, Ping):
            if self._welcome and reply.epoch != self._welcome.epoch:
                raise LinkLostError("the fusion center has new settings")
            return reply
        own = fingerprint(reply.encoding)
        if not math.isclose(own, reply.fingerprint, rel_tol=FINGERPRINT_TOLERANCE):
            raise self._mismatch("the two derive different sensing matrices")
        self._welcome = reply
        return reply

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The fusion center at {self.address} refused {self._token.name}: {reason}."
        )

    def _mismatch(self, cause: str) -> InputError:
        return InputError(
            f"{self._token.name} cannot work with the fusion center at {self.address}: {cause}; "
            "install the same sonomesh on both machines."
        )
