"""The `--http` of the commands that work on recordings."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sonomesh.commands.link import logged_link
from sonomesh.stopping import Stop

if TYPE_CHECKING:
    from protocol.layout import Layout
    from sonomesh.dashboard import Dashboard
    from sonomesh.dashboard.results import Results

log = logging.getLogger(__name__)

WATCH_INTERVAL_S = 0.1


@contextmanager
def showing(
    http: str,
    files: Sequence[Path],
    stop: Stop | None = None,
    site: "Layout | None" = None,
    *,
    has_updates: bool = False,
) -> Iterator[tuple["Results", "Dashboard"]]:
    """Serves the results as they are added, and after that until Ctrl-C.

    Say `has_updates` if the dashboard is also shown a status, for its routes for programs.
    """
    from sonomesh.dashboard import Dashboard
    from sonomesh.dashboard.results import Results

    more = f" and {len(files) - 1} more" if files[1:] else ""
    name = files[0].resolve().name.encode(errors="replace").decode()  # it need not be UTF-8
    results = Results(name + more, site)
    with Dashboard(http, history=results, has_updates=has_updates) as dashboard:
        log.info("%s", logged_link(dashboard.url))
        yield results, dashboard
        stop = stop or Stop()
        results.finish()
        if not stop.is_due():
            log.info("The page stays until Ctrl-C.")
        while not stop.is_due():
            time.sleep(WATCH_INTERVAL_S)
