"""The fusion center's sockets and clock, around a `FusionCenter` that has neither."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Self, cast

import zmq
from zmq.auth.thread import ThreadAuthenticator

from fusion_center.center import FusionCenter
from fusion_center.network.auth import AllowList
from fusion_center.network.connections import Connections
from fusion_center.network.sessions import CLONE, Peer, Session
from fusion_center.network.status import Status, status_of
from fusion_center.network.traffic import Traffic, summed
from fusion_center.stages import Estimate, Method
from protocol import descriptors
from protocol.codec.ceiling import objection
from protocol.codec.encoding import BUDGET_WINDOW_S, SAMPLE_RATE, Encoding
from protocol.codec.matrix import fingerprint
from protocol.errors import ProtocolError
from protocol.messages.control import Hello, Message, Refusal, Welcome, unpack_control
from protocol.messages.keys import public_key
from protocol.messages.packet import Packet
from protocol.messages.sockets import MAX_UPLINK_BYTES, Socket, bind, is_readable, server_socket
from protocol.sample_clock import steady_s
from protocol.site.config import Site

STEP_S = 0.02  # the longest wait for a message, and so the delay of a window that falls due
MESSAGES_PER_NODE = 8  # in one step, on average; ZeroMQ takes from the nodes in turn
PING_INTERVAL_S = 1.0
URGENT_OFFSET_SAMPLES = 240  # a block offset that is 5 ms off is corrected at once

REVOKED = "its key has been revoked; ask for a new token"
NO_BAND = "the site sets a band, which sonomesh 0.1 cannot follow; upgrade the node"
TOO_MUCH = "it sent megabytes that made no message, so its connection is closed"
CANNOT_LISTEN = "free that port or change the site's, or give --bind an address of this machine"
SPARE_POOLS = 5  # strangers on both ports, subscribers, and the dashboard's callers and their files


class FusionService:
    """Listens while it is entered, on `bind` or else the site's host.

    Call `wait` and `step` in a loop. The center's timeline is `now_s`. `on_request` gives the
    reply, if any, to a control message that was sent with the fusion center's own key.
    """

    def __init__(
        self, site: Site, secret_key: str, center: FusionCenter, bind: str | None = None
    ) -> None:
        self.center = center
        self.on_request: Callable[[bytes], bytes | None] = lambda _: None
        self._secret_key = secret_key
        self.host = bind or site.host
        self._allow_list = AllowList(public_key(secret_key))
        self._sessions: dict[str, Session] = {}  # by key, in the order of the channels
        self._connections: dict[Socket, Connections] = {}
        self._departed = Traffic()
        self._started_s = steady_s()
        self._set_site(site)

    def __enter__(self) -> Self:
        self.require_descriptors()
        # On Windows the authenticator falls back on tornado, and says so.
        warnings.filterwarnings("ignore", "Proactor event loop", RuntimeWarning)
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            authenticator = ThreadAuthenticator(context)
            authenticator.start()
            stack.callback(authenticator.stop)

            def authenticated(kind: int, port: int, domain: str) -> Socket:
                authenticator.configure_curve_callback(domain, self._allow_list)
                socket = stack.enter_context(server_socket(context, kind, self._secret_key, domain))
                connections = Connections(socket, self._most_connections())
                self._connections[socket] = stack.enter_context(closing(connections))
                bind(socket, self.host, port, "Cannot listen", CANNOT_LISTEN)
                return socket

            self._data = authenticated(zmq.SUB, self.site.port, "data")
            self._data.subscribe(b"")
            self._control = authenticated(zmq.ROUTER, self.site.port + 1, "control")
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def require_descriptors(self) -> None:
        """Raise `InputError` if the process may not open enough for all the site's nodes."""
        nodes = len(self.site.nodes)
        descriptors.require(2 * nodes + SPARE_POOLS * descriptors.spare_connections(), nodes)

    def now_s(self) -> float:
        return steady_s() - self._started_s

    def change(self, site: Site, method: Method) -> None:
        """Go on with this site. A key that it no longer gives to the same name is out at once."""
        staying = {(node.key, node.name) for node in site.nodes}
        before = set(self._sessions)
        for key, name in self._allow_list.names.items():
            if (key, name) not in staying:
                session = self._sessions.pop(key)
                gone = replace(session.counter.traffic(0, 0), bytes_per_s=0, recent_bytes_per_s=0)
                self._departed = summed([self._departed, gone])
                self._allow_list.forget(name)
                if session.active:
                    self._refuse(name, session, session.active.route, REVOKED)
        kept = {*self._sessions, self._allow_list.own_key}
        self._set_site(site)
        for connections in self._connections.values():
            connections.most = self._most_connections()
            if before - kept:
                connections.keep_only(kept)
        self.center.change(site.layout(), method)

    def wait(self) -> None:
        """Until a message comes, or briefly."""
        zmq.select([self._data, self._control], [], [], STEP_S)

    def step(self) -> Estimate | None:
        """Take in a bounded number of messages, ping, and solve a window if one is due."""
        for key, socket in self._allow_list.handshakes():
            if key in self._sessions:
                self._sessions[key].counter.count_handshake(socket)
        # All are timed before any is decoded, as that wait would count as the network's.
        for key, frames, now_s in list(self._messages(self._data)):
            self._take_packet(key, frames, now_s)
        for key, frames, now_s in self._messages(self._control):
            if key in self._sessions:
                self._take_hello(key, frames, now_s)
            elif reply := self.on_request(frames[-1]):
                with suppress(zmq.ZMQError):  # the client has gone
                    self._control.send_multipart([*frames[:-1], reply], zmq.NOBLOCK)
        for key in self._sessions:
            self._serve(key)
        for connections in self._connections.values():
            for sender in connections.check():
                self._allow_list.refuse(self._allow_list.names.get(sender or ""), TOO_MUCH)
        return self.center.poll(self.now_s())

    def status(self) -> Status:
        counters = [session.counter for session in self._sessions.values()]
        status = status_of(self.center, counters, self.now_s())
        return replace(status, refused=self._allow_list.refused, departed=self._departed)

    @property
    def lowest_ceiling(self) -> int | None:
        """Of the nodes that are connected and have told theirs, in B/s. Any thread may ask."""
        peers = [
            session.active for session in list(self._sessions.values()) if session.is_connected
        ]
        return min((p.hello.ceiling for p in peers if p and p.hello.ceiling), default=None)

    def _set_site(self, site: Site) -> None:
        self.site = site
        self._sessions = {
            node.key: self._sessions.get(node.key) or Session() for node in site.nodes
        }
        self._channels = {key: channel for channel, key in enumerate(self._sessions)}
        self._allow_list.names = {node.key: node.name for node in site.nodes}

    def _most_connections(self) -> int:
        return len(self.site.nodes) + descriptors.spare_connections()

    def _messages(self, socket: Socket) -> Iterator[tuple[str, list[bytes], float]]:
        """Waiting messages, each with its sender's key if that is allowed, and the time."""
        for _ in range(MESSAGES_PER_NODE * max(len(self._sessions), 1)):
            if not is_readable(socket):
                return
            frames = socket.recv_multipart(copy=False)
            key = cast(str, frames[-1].get("User-Id"))
            self._connections[socket].count(frames, key)
            if key in self._sessions or (socket, key) == (self._control, self._allow_list.own_key):
                yield key, [frame.bytes for frame in frames], self.now_s()

    def _take_packet(self, key: str, frames: list[bytes], now_s: float) -> None:
        session, channel = self._sessions[key], self._channels[key]
        for frame in frames:
            session.counter.count_message(len(frame), now_s)
        budget = self.center.method.encoding.budget
        most_bytes = budget * BUDGET_WINDOW_S if budget else MAX_UPLINK_BYTES
        well_sized = len(frames) == 1 and len(frames[0]) <= most_bytes
        if not (well_sized and session.allows(now_s) and _is_from_active_peer(session, frames[0])):
            self.center.links[channel].rejected += 1
            return
        session.heard_s = now_s
        self.center.receive(channel, frames[0], now_s)
        offset = self.center.ping(channel, now_s).cut
        if (
            session.block_offset is None
            or abs(offset - session.block_offset) > URGENT_OFFSET_SAMPLES
        ):
            session.ping_due_s = now_s

    def _take_hello(self, key: str, frames: list[bytes], now_s: float) -> None:
        session, name = self._sessions[key], self._allow_list.names[key]
        session.counter.count_hello(len(frames[-1]))
        if not session.allows(now_s):
            return
        try:
            hello = _checked_hello(name, frames[-1])
        except ProtocolError as error:
            self._refuse(name, session, frames[0], str(error))
            return
        if session.pending and session.pending.hello.process != hello.process:
            self._refuse(name, session, session.pending.route, CLONE)
        session.pending = Peer(frames[0], hello, now_s)
        session.ping_due_s = now_s  # which shows at once if the active peer's connection has closed

    def _serve(self, key: str) -> None:
        session = self._sessions[key]
        if session.active and session.is_connected and self.now_s() >= session.ping_due_s:
            ping = self.center.ping(self._channels[key], self.now_s())
            session.is_connected = self._send(session, session.active.route, ping)
            session.block_offset, session.ping_due_s = ping.cut, self.now_s() + PING_INTERVAL_S
        welcomed, refused = session.arbitrate(self.now_s())
        if refused and welcomed:  # most likely it lost its power, so that is no cause for alarm
            self._send(session, refused.route, Refusal(reason=CLONE))
        elif refused:
            self._refuse(self._allow_list.names[key], session, refused.route, CLONE)
        if not welcomed:
            return
        if (encoding := _encoding_for(welcomed.hello, self.center.method.encoding)) is None:
            self._refuse(self._allow_list.names[key], session, welcomed.route, NO_BAND)
        else:
            welcome = Welcome(
                encoding=encoding,
                epoch=self.center.epoch,
                fingerprint=fingerprint(encoding),
                sample=round(self.now_s() * SAMPLE_RATE),
            )
            self._send(session, welcomed.route, welcome)
            if reason := objection(encoding, welcomed.hello.ceiling):
                self._allow_list.refuse(self._allow_list.names[key], reason)

    def _refuse(self, name: str, session: Session, route: bytes, reason: str) -> None:
        self._allow_list.refuse(name, reason)
        self._send(session, route, Refusal(reason=reason))

    def _send(self, session: Session, route: bytes, message: Message) -> bool:
        """Never blocks. False if the connection has closed, or takes nothing."""
        packed = message.pack()
        try:
            self._control.send_multipart([route, packed], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        session.counter.count_reply(len(packed))
        return True


def _is_from_active_peer(session: Session, data: bytes) -> bool:
    """A clone's packets come under the same key, but not in the stream that was welcomed."""
    try:
        return (
            session.active is not None and Packet.unpack(data).stream == session.active.hello.stream
        )
    except ProtocolError:
        return False


def _encoding_for(hello: Hello, encoding: Encoding) -> Encoding | None:
    """As this node can read it, or None if it cannot follow it."""
    if hello.ceiling is not None:  # only a node of 0.1 tells none
        return encoding
    # It never emphasises, and cannot read the setting that says so.
    return None if encoding.band_hz else encoding.changed(emphasis=True)


def _checked_hello(name: str, data: bytes) -> Hello:
    try:
        hello = unpack_control(data)
    except ProtocolError as error:
        raise ProtocolError(f"{error}; install the same sonomesh on both machines") from None
    if not isinstance(hello, Hello):
        raise ProtocolError("a node must begin with a hello")
    if hello.name != name:
        raise ProtocolError(
            f"its token is for {hello.name!r} but the site file gives its key to {name!r}; "
            "restore the name in the site file"
        )
    return hello
