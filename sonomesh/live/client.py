"""How `calibrate` and `survey` send requests to the site's fusion center, or become it.

Requests go to the control socket, with the fusion center's own key as the client's. So only those
who can read the site's folder can send one.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import zmq

from protocol.errors import InputError
from protocol.messages.sockets import client_socket
from protocol.simulation import Point
from protocol.site.config import control_endpoints, load_fusion_key, load_site
from sonomesh.live.center import LiveCenter
from sonomesh.live.requests import Progress, Request

log = logging.getLogger(__name__)

REPEAT_S = 0.2
TIMEOUT_MS = 2000  # a running fusion center replies well within this
LATE_NODES_S = 10.0  # once enough nodes are up, the rest get this long

Tell = Callable[[str], None]  # gives the user a sentence on the progress


class Client:
    """Asks the fusion center of this site file; or `local`, one that this process runs."""

    def __init__(self, path: Path, tell: Tell = log.info) -> None:
        self.tell = tell
        self.local: LiveCenter | None = None
        self._folder, self._site, self._id = path.parent, load_site(path), secrets.randbits(32)
        key, self._context = load_fusion_key(path), zmq.Context()
        self._socket = client_socket(self._context, zmq.REQ, self._site.fusion_key, key)
        self._socket.req_relaxed = self._socket.req_correlate = True  # give up on a late reply
        self._socket.sndtimeo = self._socket.rcvtimeo = TIMEOUT_MS
        self._endpoints: set[str] = set()

    def close(self) -> None:
        """End this client's task at once. Should that fail, its lease runs out."""
        with self._context, self._socket, suppress(zmq.Again):
            self._socket.send_string(Request(client=self._id).model_dump_json(), zmq.NOBLOCK)

    def send(self, claps_at: Point | None = None, *, survey: bool = False) -> Progress | None:
        """One request and its reply; None if no fusion center answers."""
        request = Request(client=self._id, claps_at=claps_at, survey=survey)
        if self.local:
            return self.local.handler.handle(request)
        # Looked up each time, as the fusion center may start after this command.
        for endpoint in control_endpoints(self._folder, self._site) - self._endpoints:
            self._endpoints.add(endpoint)
            self._socket.connect(endpoint)
        with suppress(zmq.Again):
            self._socket.send_string(request.model_dump_json())
            return Progress.model_validate_json(self._socket.recv())
        return None

    def follow(
        self, should_stop: Callable[[], bool], claps_at: Point | None = None, survey: bool = False
    ) -> Iterator[Progress]:
        """Repeat a request, and yield each reply. One that names an error raises `InputError`."""
        while not should_stop():
            if progress := self.send(claps_at, survey=survey):
                if progress.error:
                    raise InputError(progress.error)
                until_s = time.monotonic() + REPEAT_S
                while self.local and time.monotonic() < until_s:
                    self.local.step()
                time.sleep(max(until_s - time.monotonic(), 0))
                yield progress

    def wait_for_nodes(self, should_stop: Callable[[], bool], survey: bool = False) -> Progress:
        """Until all nodes are up; or, but for a survey, enough have been for `LATE_NODES_S`."""
        total, up, deadline_s = len(self._site.nodes), None, math.inf
        needed = total if survey else self._site.layout().nodes_needed
        for progress in self.follow(should_stop, survey=survey):
            if len(progress.up) != up:
                up = len(progress.up)
                self.tell(f"{up} of {total} nodes are up.")
                deadline_s = time.monotonic() + LATE_NODES_S if up >= needed else math.inf
            if up == total or time.monotonic() > deadline_s:
                return progress
        raise InputError(
            "No fusion center has answered; start `sonomesh fusion` on this site."
            if up is None
            else f"Only {up} nodes are up, and this needs {needed}; start the others."
        )


@contextmanager
def connect(path: Path, *, wait: bool, bind: str | None, tell: Tell = log.info) -> Iterator[Client]:
    """A client of the site's fusion center. If none answers, run one here, unless told to wait."""
    with closing(Client(path, tell)) as client, ExitStack() as stack:
        if not (wait or client.send()):
            client.local = stack.enter_context(LiveCenter(path, bind))
        yield client
