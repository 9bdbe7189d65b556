"""The fusion center's sockets and clock, around a `FusionCenter` that has neither."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Self, cast

import zmq
from zmq.auth.thread import ThreadAuthenticator

from fusion_center.center import FusionCenter
from fusion_center.follower import Estimate
from fusion_center.network.auth import Gate
from fusion_center.network.sessions import CLONE, Claim, Seat
from fusion_center.network.status import Status, status_of
from fusion_center.network.traffic import Traffic, summed
from fusion_center.stages import Method
from protocol.codec.encoding import BUDGET_WINDOW_S, SAMPLE_RATE
from protocol.codec.matrix import fingerprint
from protocol.errors import ProtocolError
from protocol.messages.control import Hello, Message, Refusal, Welcome, unpack_control
from protocol.messages.packet import Packet
from protocol.messages.sockets import MAX_UPLINK_BYTES, Socket, is_readable, listen
from protocol.sample_clock import steady_s
from protocol.site.config import Site

STEP_S = 0.02  # the longest wait for a message, and so the delay of a window that falls due
MESSAGES_PER_NODE = 8  # in one step, on average; ZeroMQ takes from the nodes in turn
PING_INTERVAL_S = 1.0
URGENT_CUT_SAMPLES = 240  # a cut that is 5 ms off is not left until the next ping

REVOKED = "its key has been revoked; ask for a new token"


class FusionService:
    """Listens while it is entered, on `bind` or else the site's host.

    Call `wait` and `step` in a loop. The center's timeline is `now_s`.
    """

    def __init__(
        self, site: Site, secret_key: str, center: FusionCenter, bind: str | None = None
    ) -> None:
        self.center = center
        self._secret_key = secret_key
        self._host = bind or site.host
        self._gate = Gate()
        self._seats: dict[str, Seat] = {}  # by key, in the order of the channels
        self._departed = Traffic()
        self._started_s = steady_s()
        self._seat(site)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            authenticator = ThreadAuthenticator(context)
            authenticator.start()
            stack.callback(authenticator.stop)

            def guarded(kind: int, port: int, domain: str) -> Socket:
                authenticator.configure_curve_callback(domain, self._gate)
                socket = listen(context, kind, self._host, port, self._secret_key, domain)
                return stack.enter_context(socket)

            self._data = guarded(zmq.SUB, self.site.port, "data")
            self._data.subscribe(b"")
            self._control = guarded(zmq.ROUTER, self.site.port + 1, "control")
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def now_s(self) -> float:
        return steady_s() - self._started_s

    def change(self, site: Site, method: Method) -> None:
        """Go on with this site. A key that it no longer gives to the same name is out at once."""
        staying = {(node.key, node.name) for node in site.nodes}
        for key, name in self._gate.names.items():
            if (key, name) not in staying:
                seat = self._seats.pop(key)
                gone = replace(seat.meter.traffic(0, 0), bytes_per_s=0, recent_bytes_per_s=0)
                self._departed = summed([self._departed, gone])
                self._gate.forget(name)
                if seat.holder:
                    self._refuse(name, seat, seat.holder.route, REVOKED)
        self._seat(site)
        self.center.change(site.layout(), method)

    def wait(self) -> None:
        """Until a message comes, or briefly."""
        zmq.select([self._data, self._control], [], [], STEP_S)

    def step(self) -> Estimate | None:
        """Take in a bounded number of messages, ping, and solve a window if one is due."""
        for key, socket in self._gate.handshakes():
            if key in self._seats:
                self._seats[key].meter.count_handshake(socket)
        # All are timed before any is decoded, as that wait would count as the network's.
        for key, frames, now_s in list(self._messages(self._data)):
            self._take_packet(key, frames, now_s)
        for key, frames, now_s in self._messages(self._control):
            self._take_hello(key, frames, now_s)
        for key in self._seats:
            self._attend(key)
        return self.center.poll(self.now_s())

    def status(self) -> Status:
        meters = [seat.meter for seat in self._seats.values()]
        status = status_of(self.center, meters, self.now_s())
        return replace(status, refused=self._gate.refused, departed=self._departed)

    def _seat(self, site: Site) -> None:
        self.site = site
        self._seats = {node.key: self._seats.get(node.key) or Seat() for node in site.nodes}
        self._channels = {key: channel for channel, key in enumerate(self._seats)}
        self._gate.names = {node.key: node.name for node in site.nodes}

    def _messages(self, socket: Socket) -> Iterator[tuple[str, list[bytes], float]]:
        """Waiting messages, each with its sender's key if that is in the site, and the time."""
        for _ in range(MESSAGES_PER_NODE * max(len(self._seats), 1)):
            if not is_readable(socket):
                return
            frames = socket.recv_multipart(copy=False)
            key = cast(str, frames[-1].get("User-Id"))
            if key in self._seats:
                yield key, [frame.bytes for frame in frames], self.now_s()

    def _take_packet(self, key: str, frames: list[bytes], now_s: float) -> None:
        seat, channel = self._seats[key], self._channels[key]
        for frame in frames:
            seat.meter.count_message(len(frame), now_s)
        budget = self.center.method.encoding.budget
        most_bytes = budget * BUDGET_WINDOW_S if budget else MAX_UPLINK_BYTES
        modest = len(frames) == 1 and len(frames[0]) <= most_bytes
        if not (modest and seat.allows(now_s) and _is_holders(seat, frames[0])):
            self.center.links[channel].rejected += 1
            return
        seat.heard_s = now_s
        self.center.receive(channel, frames[0], now_s)
        cut = self.center.ping(channel, now_s).cut
        if seat.cut is None or abs(cut - seat.cut) > URGENT_CUT_SAMPLES:
            seat.ping_due_s = now_s

    def _take_hello(self, key: str, frames: list[bytes], now_s: float) -> None:
        seat, name = self._seats[key], self._gate.names[key]
        seat.meter.count_hello(len(frames[-1]))
        if not seat.allows(now_s):
            return
        try:
            hello = _checked_hello(name, frames[-1])
        except ProtocolError as error:
            self._refuse(name, seat, frames[0], str(error))
            return
        if seat.newcomer and seat.newcomer.hello.process != hello.process:
            self._refuse(name, seat, seat.newcomer.route, CLONE)
        seat.newcomer = Claim(frames[0], hello, now_s)
        seat.ping_due_s = now_s  # which shows at once if the holder's connection has closed

    def _attend(self, key: str) -> None:
        seat = self._seats[key]
        if seat.holder and seat.is_connected and self.now_s() >= seat.ping_due_s:
            ping = self.center.ping(self._channels[key], self.now_s())
            seat.is_connected = self._send(seat, seat.holder.route, ping)
            seat.cut, seat.ping_due_s = ping.cut, self.now_s() + PING_INTERVAL_S
        welcomed, refused = seat.settle(self.now_s())
        if refused and welcomed:  # most likely it lost its power, so that is no cause for alarm
            self._send(seat, refused.route, Refusal(reason=CLONE))
        elif refused:
            self._refuse(self._gate.names[key], seat, refused.route, CLONE)
        if welcomed:
            encoding = self.center.method.encoding
            welcome = Welcome(
                encoding=encoding,
                epoch=self.center.epoch,
                fingerprint=fingerprint(encoding),
                sample=round(self.now_s() * SAMPLE_RATE),
            )
            self._send(seat, welcomed.route, welcome)

    def _refuse(self, name: str, seat: Seat, route: bytes, reason: str) -> None:
        self._gate.refuse(name, reason)
        self._send(seat, route, Refusal(reason=reason))

    def _send(self, seat: Seat, route: bytes, message: Message) -> bool:
        """Never blocks. False if the connection has closed, or takes nothing."""
        packed = message.pack()
        try:
            self._control.send_multipart([route, packed], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        seat.meter.count_reply(len(packed))
        return True


def _is_holders(seat: Seat, data: bytes) -> bool:
    """A clone's packets come under the same key, but not in the stream that was welcomed."""
    try:
        return seat.holder is not None and Packet.unpack(data).stream == seat.holder.hello.stream
    except ProtocolError:
        return False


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
