"""`sonomesh replay`: a recorded run's packets through the fusion center again."""

import logging
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from protocol.errors import InputError
from sonomesh.commands import options
from sonomesh.commands.link import logged_link
from sonomesh.stopping import Stop

log = logging.getLogger(__name__)

WATCH_INTERVAL_S = 0.1


def replay(
    file: Annotated[Path, typer.Argument(help="A file from `sonomesh fusion --record`.")],
    preset: Annotated[
        str | None,
        typer.Option(help="Solve with this preset's solvers.", show_default="the recording's"),
    ] = None,
    speed: Annotated[
        float | None,
        typer.Option(
            min=0.01, help="Times real time.", show_default="1 with --http, else no limit"
        ),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Show it in the dashboard here, until Ctrl-C."),
    ] = None,
    csv: options.Csv = None,
    publish: options.Publish = None,
    json: options.Json = False,
) -> None:
    """Give a recorded run's estimates again: at once, paced, or with other solver settings.

    Example: sonomesh replay meeting.rec --http 127.0.0.1:8000
    """
    stop = Stop()

    from threadpoolctl import threadpool_limits

    from sonomesh.files.new import refuse_existing
    from sonomesh.live import loop
    from sonomesh.live.replay import Replay
    from sonomesh.outputs.background import reopen
    from sonomesh.outputs.records import Watcher
    from sonomesh.outputs.streams import streams
    from sonomesh.outputs.views import view_for
    from sonomesh.presets import resolve_preset

    refuse_existing(csv)
    solvers = None if preset is None else resolve_preset(preset)
    with suppress(BrokenPipeError), ExitStack() as stack:  # a reader such as `head` has enough
        stack.enter_context(threadpool_limits(1))
        try:
            recording = stack.enter_context(file.open("rb"))
        except OSError as error:
            raise InputError(f"Cannot read {file} ({error.strerror}): check the path.") from None
        run = Replay(recording, file, solvers, speed or (1 if http else None))
        view = view_for(reopen(sys.stdout), as_json=json, paced=bool(speed or http))
        watchers: list[Watcher] = [lambda update: view.show(update.record)]
        if http:
            from sonomesh.dashboard import Dashboard

            dashboard = stack.enter_context(Dashboard(http))
            log.info("%s", logged_link(dashboard.url))
            watchers.append(dashboard.show)
        watchers += stack.enter_context(streams(csv, publish))
        loop.follow(run, watchers, lambda: run.is_over or stop.is_due())
        while http and not stop.is_due():
            time.sleep(WATCH_INTERVAL_S)
