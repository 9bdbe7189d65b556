"""`sonomesh fusion`: the fusion center's process."""

import logging
import time
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from protocol.sockets import host_and_port
from sonomesh.commands import options
from sonomesh.stopping import Stop

log = logging.getLogger(__name__)


def fusion(
    site: options.SiteFolder = options.SITE,
    bind: options.Bind = None,
    truth: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Show errors against this simulator's truth port."),
    ] = None,
    record: options.Record = None,
    csv: options.Csv = None,
    publish: options.Publish = None,
    duration: options.Duration = None,
    json: options.Json = False,
    # The demo's own `time.monotonic()`, so that the time to the first position counts all of it.
    started: Annotated[float | None, typer.Option(hidden=True)] = None,
) -> None:
    """Receive the nodes' packets, and report positions and bytes until Ctrl-C.

    Example: sonomesh fusion --site site --truth 127.0.0.1:5561
    """
    started_s = time.monotonic() if started is None else started
    stop = Stop(duration)  # before the slow imports, so that an early Ctrl-C gives a summary too

    from sonomesh import live
    from sonomesh.new_files import refuse_existing
    from sonomesh.recording import Recorder
    from sonomesh.scoring import TruthFeed
    from sonomesh.station import Station
    from sonomesh.streams import streams

    refuse_existing(record, csv)
    truth_feed = None if truth is None else TruthFeed(*host_and_port(truth, "--truth"))
    station = Station(site, bind, truth_feed)
    with ExitStack() as stack:
        output = stack.enter_context(live.standard_output(as_json=json))
        stack.enter_context(station)
        watchers: list[live.Watcher] = [lambda update: output.put(update.record)]
        watchers += stack.enter_context(streams(csv, publish))
        if record:
            station.record(stack.enter_context(closing(Recorder(record, station.center))))
        settings = station.service.site
        host = bind or settings.host
        log.info("Listening on %s:%d for %d nodes.", host, settings.port, len(settings.nodes))
        stop.start_clock()
        live.follow(
            station,
            watchers,
            lambda: stop.is_due() or output.error is not None,
            started_s=started_s - time.monotonic() + station.now_s(),
            dropped_output=lambda: output.dropped,
        )
