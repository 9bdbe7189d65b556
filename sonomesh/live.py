"""The loop of `sonomesh fusion`: step the service, score what it finds, and show it."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from protocol.errors import InputError
from sonomesh.outlet import Outlet, OutletHandler, reopen
from sonomesh.report import Record, Report
from sonomesh.scoring import Scorer, TruthFeed
from sonomesh.station import Station
from sonomesh.views import JsonView, LiveView, PlainView

log = logging.getLogger(__name__)

STATUS_INTERVAL_S = 1.0


def run(
    station: Station,
    truth: TruthFeed | None,
    output: Outlet[Record],
    *,
    started_s: float,
    should_stop: Callable[[], bool],
) -> None:
    """Report until told to stop or until the output closes; the last record is the summary."""
    scorer, service = Scorer(), station.service
    report = Report(scorer, started_s - time.monotonic() + service.now_s())

    def status() -> Record:
        return report.status(service.status(), unix_s=time.time(), dropped_output=output.dropped)

    status_due_s = 0.0
    while not should_stop() and output.error is None:
        estimate = station.step()
        if truth:
            truth.pass_to(scorer, service.now_s)
        now_s = service.now_s()
        if estimate:
            scorer.score_clocks(station.center.timekeeper.times_s)
            names = station.center.layout.names
            output.put(report.estimate(estimate, names, now_s=now_s, unix_s=time.time()))
        if now_s >= status_due_s:
            status_due_s = now_s + STATUS_INTERVAL_S
            output.put(status())
    output.put(status() | {"type": "summary"})


@contextmanager
def standard_output(*, as_json: bool) -> Iterator[Outlet[Record]]:
    """An outlet to the view that suits standard output. Meanwhile, logging never blocks either."""
    out, errors = reopen(sys.stdout), reopen(sys.stderr)
    view = JsonView(out) if as_json else LiveView(out) if out.isatty() else PlainView(out)

    def write_log(line: str) -> None:
        if isinstance(view, LiveView) and errors.isatty():
            view.console.print(line)  # above the live view, not through it
        else:
            errors.write(line + "\n")

    with closing(Outlet(write_log)) as logs, _logging_to(OutletHandler(logs)):
        with closing(Outlet(view.show)) as output:
            yield output
        if output.stalled:
            log.warning("Nobody read the output, so its last lines and the summary are lost.")
    # A reader such as `head` closes the pipe once it has enough, which is no fault.
    if output.error and not isinstance(output.error, BrokenPipeError):
        raise InputError(f"Cannot write the output ({output.error.strerror}); send it elsewhere.")


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    root = logging.getLogger()
    others, root.handlers = root.handlers, [handler]
    try:
        yield
    finally:
        root.handlers = others
