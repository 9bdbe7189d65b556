"""One connection of a node to the fusion center, from the handshake until either socket drops."""

import math
from contextlib import ExitStack
from typing import Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from protocol.control import Hello, Refusal, Welcome, unpack_control
from protocol.errors import InputError, ProtocolError
from protocol.keys import Token
from protocol.matrix import fingerprint
from protocol.sockets import Socket, node_socket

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

    def __init__(self, token: Token) -> None:
        self.address = f"{token.host}:{token.port}"
        self._token = token
        self._greeted = self._subscribed = False
        self._welcome: Welcome | None = None

    def __enter__(self) -> Self:
        self._resources = ExitStack()
        self._context = self._resources.enter_context(zmq.Context())
        self._monitors: list[Socket] = []
        self._data = self._dial(zmq.XPUB, self._token.port)
        self._control = self._dial(zmq.DEALER, self._token.port + 1)
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def join(self, timeout_s: float) -> Welcome | None:
        """Advance the greeting. Gives the welcome once packets will reach the fusion center."""
        writers = [] if self._greeted else [self._control]
        zmq.select([self._data, self._control, *self._monitors], writers, [], timeout_s)
        self.check()
        if not self._greeted:
            self._greeted = _offer(self._control, Hello(name=self._token.name).pack())
        if self._control.poll(0):
            self._welcome = self._accepted(self._control.recv())
        if self._data.poll(0):  # until the subscription arrives, a publisher drops everything
            self._subscribed = self._data.recv().startswith(b"\x01")
        return self._welcome if self._subscribed else None

    def publish(self, packet: bytes) -> None:
        """Never blocks. What a full queue drops, the fusion center counts as lost."""
        self._data.send(packet)

    def check(self) -> None:
        """Raise if either socket was refused or has dropped."""
        events = {recv_monitor_message(each)["event"] for each in self._monitors if each.poll(0)}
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

    def _dial(self, kind: int, port: int) -> Socket:
        socket = self._resources.enter_context(node_socket(self._context, kind, self._token))
        self._monitors.append(self._resources.enter_context(socket.get_monitor_socket(_FAULTS)))
        self._resources.callback(socket.disable_monitor)
        socket.connect(f"tcp://{self._token.host}:{port}")
        return socket

    def _accepted(self, data: bytes) -> Welcome:
        try:
            reply = unpack_control(data)
            if isinstance(reply, Hello):
                raise ProtocolError("it answered with a hello")
        except ProtocolError as error:
            raise self._mismatch(str(error)) from None
        if isinstance(reply, Refusal):
            raise self._refusal(reply.reason)
        own = fingerprint(reply.encoding)
        if not math.isclose(own, reply.fingerprint, rel_tol=FINGERPRINT_TOLERANCE):
            raise self._mismatch("the two derive different sensing matrices")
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


def _offer(socket: Socket, message: bytes) -> bool:
    try:
        socket.send(message, zmq.NOBLOCK)
    except zmq.Again:
        return False
    return True
