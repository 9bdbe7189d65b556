"""The loop of `fusion` and `replay`: step the center, score what it finds, and show it."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Protocol

from fusion_center.center import FusionCenter
from fusion_center.follower import Estimate
from fusion_center.network.status import Status
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.simulation import Truth
from sonomesh.live.recording import TruthSeen
from sonomesh.live.scoring import Scorer
from sonomesh.outputs.outlet import Outlet, OutletHandler, reopen
from sonomesh.outputs.report import Record, Reporter
from sonomesh.outputs.views import LiveView, view_for

log = logging.getLogger(__name__)

STATUS_INTERVAL_S = 1.0


class Run(Protocol):
    """A fusion center at work, live or from a recording. Times are on its timeline."""

    @property
    def center(self) -> FusionCenter: ...
    @property
    def origin_unix_s(self) -> float: ...
    def truths(self) -> Iterable[TruthSeen]: ...
    def step(self) -> Estimate | None: ...
    def now_s(self) -> float: ...
    def status(self) -> Status: ...


@dataclass(frozen=True, eq=False)
class Update:
    """A record, with what else a picture of it needs."""

    record: Record
    layout: Layout
    estimate: Estimate | None = None
    truth: Truth | None = None  # the simulator's latest


Watcher = Callable[[Update], None]
"""Called in the fusion center's own loop, so it must never wait."""


def follow(
    run: Run,
    watchers: Sequence[Watcher],
    should_stop: Callable[[], bool],
    *,
    started_s: float = 0.0,
    dropped_output: Callable[[], int] = lambda: 0,
) -> None:
    """Report until told to stop; the last record is the summary."""
    scorer = Scorer()
    report = Reporter(scorer, started_s)

    def tell(record: Record, estimate: Estimate | None = None) -> None:
        update = Update(record, run.center.layout, estimate, scorer.latest)
        for watcher in watchers:
            watcher(update)

    def status() -> Record:
        return report.status(run.status(), run.origin_unix_s, dropped_output())

    status_due_s = 0.0
    while not should_stop():
        for time_s, truth in run.truths():
            scorer.learn(truth, time_s)
        estimate = run.step()
        now_s = run.now_s()
        if estimate:
            scorer.score_clocks(run.center.synchronizer.capture_times_s)
            names = run.center.layout.names
            tell(report.estimate(estimate, names, run.origin_unix_s, now_s), estimate)
        if now_s >= status_due_s:
            status_due_s = now_s + STATUS_INTERVAL_S
            tell(status())
    tell(status() | {"type": "summary"})


@contextmanager
def standard_output(*, as_json: bool) -> Iterator[Outlet[Record]]:
    """An outlet to the view that suits standard output. Meanwhile, logging never blocks either."""
    out, errors = reopen(sys.stdout), reopen(sys.stderr)
    view = view_for(out, as_json=as_json)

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
