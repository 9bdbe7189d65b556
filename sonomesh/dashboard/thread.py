"""The dashboard as the commands see it: a link, a watcher, and a thread that serves."""

import socket
import threading
from collections.abc import Callable
from typing import Self

from sonomesh.dashboard.address import Access, listen
from sonomesh.dashboard.broadcast import Broadcaster
from sonomesh.dashboard.playground import Playground
from sonomesh.dashboard.setup.site import Setup
from sonomesh.history.table import History
from sonomesh.outputs.records import Update

SEND_BUFFER_BYTES = 2**15  # a few frames: a slow reader should skip, and not fall behind
BACKLOG = 1024  # connections that wait in the kernel, where they take no descriptor
STOP_WAIT_S = 3.0


class Dashboard:
    """Serves at `address` while it is entered; `url` is then the link. `show` is a `Watcher`.

    Where a token is needed, the same `secret` gives the same one. If it `is_open`, only
    `setup` needs one. Without `has_updates`, `show` is never called, so there is no status.
    """

    def __init__(
        self,
        address: str,
        playground: Playground | None = None,
        *,
        history: History | None = None,
        secret: str | None = None,
        setup: Setup | None = None,
        warnings: Callable[[], list[str]] = list,
        has_updates: bool = True,
    ) -> None:
        self._history, self._has_updates = history, has_updates
        self._address, self._playground, self._secret = address, playground, secret
        self._broadcaster = Broadcaster(
            playground, lambda: {"setup": bool(setup), "warnings": warnings()}
        )
        self._setup = setup
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        with listen(self._address) as listener:
            listener.listen(BACKLOG)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
            access = Access.of(self._address, listener, self._secret, setup=bool(self._setup))
            self._thread = threading.Thread(
                target=self._serve, args=(listener.dup(), access), name="dashboard", daemon=True
            )
        self.url, self.is_open = access.url, access.token is None
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(STOP_WAIT_S)
        if self._setup:
            self._setup.close()

    def show(self, update: Update) -> None:
        if self._playground:
            self._playground.apply_budget()
        if self._setup:
            self._setup.watch(update)
        self._broadcaster.publish(update)

    def _serve(self, listener: socket.socket, access: Access) -> None:
        # Imported here, so that fusion starts meanwhile. An early browser waits in the backlog.
        from sonomesh.dashboard.routes import application
        from sonomesh.dashboard.server import serve

        with listener:
            app = application(
                self._broadcaster,
                access,
                self._playground,
                self._history,
                self._setup,
                has_updates=self._has_updates,
            )
            serve(app, listener, self._stopping, self._broadcaster.close)
