"""`sonomesh replay`: a recorded run's packets through the fusion center again."""

import logging
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from sonomesh.commands import options
from sonomesh.commands.link import logged_link
from sonomesh.stopping import Stop

log = logging.getLogger(__name__)

WATCH_INTERVAL_S = 0.1


def replay(
    file: Annotated[
        Path, typer.Argument(help="A file from `sonomesh fusion --record`, with its earlier parts.")
    ],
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
    mqtt: options.Mqtt = None,
    json: options.Json = False,
) -> None:
    """Give a recorded run's estimates again: at once, paced, or with other solver settings.

    Example: sonomesh replay meeting.rec --http 127.0.0.1:8000
    """
    stop = Stop()

    from threadpoolctl import threadpool_limits

    from sonomesh.files.new import refuse_existing
    from sonomesh.live import loop
    from sonomesh.live.recording import read_runs
    from sonomesh.live.replay import Replay
    from sonomesh.mqtt.broker import Broker
    from sonomesh.mqtt.publisher import Publisher
    from sonomesh.outputs.background import reopen
    from sonomesh.outputs.progress import progress
    from sonomesh.outputs.records import Watcher
    from sonomesh.outputs.streams import streams
    from sonomesh.outputs.views import view_for
    from sonomesh.presets import resolve_preset

    def is_over(run: Replay) -> bool:
        return run.is_over or stop.is_due()

    refuse_existing(csv)
    broker = mqtt and Broker.at(mqtt, "replay")
    solvers = None if preset is None else resolve_preset(preset)
    with suppress(BrokenPipeError), ExitStack() as stack:  # a reader such as `head` has enough
        stack.enter_context(threadpool_limits(1))
        pace = speed or (1 if http else None)
        runs = (Replay(header, entries, file, solvers, pace) for header, entries in read_runs(file))
        first = next(runs)  # a file that cannot be read begins no other
        view = view_for(reopen(sys.stdout), as_json=json, paced=bool(speed or http))
        watchers: list[Watcher] = [lambda update: view.show(update.record)]
        if http:
            from sonomesh.dashboard import Dashboard

            dashboard = stack.enter_context(Dashboard(http))
            log.info("%s", logged_link(dashboard.url))
            watchers.append(dashboard.show)
        watchers += stack.enter_context(
            streams(csv, publish, rooms=first.center.layout.names_rooms)
        )
        if broker:
            publisher = stack.enter_context(Publisher(broker))
            publisher.wait_for_broker()
            watchers.append(publisher.show)
        if not pace:
            stack.enter_context(progress("Replaying", prints=True))
        for run in chain([first], runs):
            loop.follow(run, watchers, partial(is_over, run))
            if stop.is_due():
                return
        while http and not stop.is_due():
            time.sleep(WATCH_INTERVAL_S)
