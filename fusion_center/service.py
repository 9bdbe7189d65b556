"""The fusion center's sockets and clock, around a `FusionCenter` that has neither."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self, cast

import zmq
from zmq.auth.thread import ThreadAuthenticator

from fusion_center.center import Estimate, FusionCenter
from fusion_center.gate import Gate
from fusion_center.status import NodeStatus, Status
from fusion_center.traffic import Meter
from protocol.control import Hello, Refusal, Welcome, unpack_control
from protocol.errors import ProtocolError
from protocol.matrix import fingerprint
from protocol.site import Site
from protocol.sockets import Socket, listen

STEP_MS = 20
MESSAGES_PER_NODE = 8  # in one step, on average; ZeroMQ takes from the nodes in turn


class FusionService:
    """Listens while it is entered, on `bind` or else the site's host. Call `step` in a loop.

    The center's `now_s`, and so `Estimate.time_s`, is `time.monotonic()`.
    """

    def __init__(
        self, site: Site, secret_key: str, center: FusionCenter, bind: str | None = None
    ) -> None:
        self.site = site
        self.center = center
        self._secret_key = secret_key
        self._host = bind or site.host
        self._fingerprint = fingerprint(center.encoding)
        self._gate = Gate(site)
        self._meters = [Meter() for _ in site.nodes]
        self._started_s = time.monotonic()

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

    def step(self) -> Estimate | None:
        """Wait briefly for messages, take in a bounded number, and solve a window if one is due."""
        zmq.select([self._data, self._control], [], [], STEP_MS / 1000)
        for channel, socket in self._gate.handshakes():
            self._meters[channel].count_handshake(socket)
        for channel, frames in self._messages(self._control):
            self._answer(channel, route=frames[0], request=frames[-1])
        for channel, frames in self._messages(self._data):
            now_s = time.monotonic()
            for frame in frames:
                self._meters[channel].count_message(len(frame), now_s)
                self.center.receive(channel, frame, now_s)
        return self.center.poll(time.monotonic())

    def status(self) -> Status:
        now_s = time.monotonic()
        nodes = tuple(
            NodeStatus(
                name=node.name,
                state=link.state(now_s),
                packets=link.packets,
                lost=link.lost,
                late=link.late,
                repeated=link.repeated,
                rejected=link.rejected,
                traffic=meter.traffic(now_s, link.payload_bytes),
            )
            for node, link, meter in zip(
                self.site.nodes, self.center.links, self._meters, strict=True
            )
        )
        return Status(
            now_s - self._started_s, nodes, self.center.dropped_windows, self._gate.refused
        )

    def _messages(self, socket: Socket) -> Iterator[tuple[int, list[bytes]]]:
        """Waiting messages, each with the channel that its sender's key has at this moment."""
        for _ in range(MESSAGES_PER_NODE * len(self.site.nodes)):
            if not socket.poll(0):
                return
            frames = socket.recv_multipart(copy=False)
            channel = self._gate.channels.get(cast(str, frames[-1].get("User-Id")))
            if channel is not None:
                yield channel, [frame.bytes for frame in frames]

    def _answer(self, channel: int, route: bytes, request: bytes) -> None:
        name, meter = self.site.nodes[channel].name, self._meters[channel]
        meter.count_hello(len(request))
        reply = self._reply(name, request)
        if isinstance(reply, Refusal):
            self._gate.refuse(name, reply.reason)
        packed = reply.pack()
        self._control.send_multipart([route, packed])  # a ROUTER drops, and never blocks
        meter.count_reply(len(packed))

    def _reply(self, name: str, request: bytes) -> Welcome | Refusal:
        try:
            hello = unpack_control(request)
        except ProtocolError as error:
            return Refusal(reason=f"{error}; install the same sonomesh on both machines")
        if not isinstance(hello, Hello):
            return Refusal(reason="a node must begin with a hello")
        if hello.name != name:
            return Refusal(
                reason=f"its token is for {hello.name!r} but the site file gives its key to "
                f"{name!r}; restore the name in the site file"
            )
        return Welcome(
            encoding=self.center.encoding,
            epoch=self.center.epoch,
            fingerprint=self._fingerprint,
            time_s=time.monotonic() - self._started_s,
        )
