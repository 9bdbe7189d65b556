"""`sonomesh replay`: a recorded run's packets through the fusion center again."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from sonomesh.commands import options
from sonomesh.commands.showing import showing
from sonomesh.stopping import Stop

LEAD_BYTES = 100 * 10**6  # of records that wait for their time, while the page may seek ahead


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
    http: options.Page = None,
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
    from sonomesh.live.pacing import Pacer
    from sonomesh.live.recording import read_runs
    from sonomesh.live.replay import Replay
    from sonomesh.mqtt.broker import Broker
    from sonomesh.mqtt.publisher import Publisher
    from sonomesh.outputs.background import reopen
    from sonomesh.outputs.progress import progress
    from sonomesh.outputs.records import Update, Watcher
    from sonomesh.outputs.streams import streams
    from sonomesh.outputs.views import view_for
    from sonomesh.presets import resolve_preset

    def is_over(run: Replay) -> bool:
        return run.is_over or stop.is_due()

    def hand_on(run: Replay, start_s: float, update: Update) -> None:
        for watcher in timed:
            watcher(update, start_s + run.played_s)

    refuse_existing(csv)
    timed: list[Callable[[Update, float], None]] = []
    broker = mqtt and Broker.at(mqtt, "replay")
    solvers = None if preset is None else resolve_preset(preset)
    with suppress(BrokenPipeError), ExitStack() as stack:  # a reader such as `head` has enough
        stack.enter_context(threadpool_limits(1))
        pace = speed or (1 if http else None)
        runs = (Replay(header, entries, file, solvers) for header, entries in read_runs(file))
        first = next(runs)  # a file that cannot be read begins no other
        view = view_for(reopen(sys.stdout), as_json=json, paced=bool(speed or http))
        watchers: list[Watcher] = [lambda update: view.show(update.record)]
        if http:
            results, dashboard = stack.enter_context(showing(http, [file], stop, has_updates=True))
            timed.append(results.add)
            watchers.append(dashboard.show)
        watchers += stack.enter_context(
            streams(csv, publish, rooms=first.center.layout.names_rooms)
        )
        if broker:
            publisher = stack.enter_context(Publisher(broker))
            publisher.wait_for_broker()
            watchers.append(publisher.show)
        if pace:
            pacer = stack.enter_context(Pacer(watchers, pace, stop.is_due, LEAD_BYTES * bool(http)))
            timed.append(pacer.add)
        else:
            stack.enter_context(progress("Replaying", prints=True))
        start_s = 0.0  # the runs follow each other with no pause
        for run in chain([first], runs):
            shown = [partial(hand_on, run, start_s)] if pace else watchers
            loop.follow(run, shown, partial(is_over, run))
            if stop.is_due():
                return
            start_s += run.played_s
        if http:
            results.finish()
