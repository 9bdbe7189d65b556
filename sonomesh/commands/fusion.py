"""`sonomesh fusion`: the fusion center's process."""

import logging
import sys
import time
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from protocol.messages.sockets import host_and_port
from sonomesh.commands import options
from sonomesh.commands.link import logged_link, without_token
from sonomesh.stopping import Stop

log = logging.getLogger(__name__)


def fusion(
    site: options.SiteFolder = options.SITE,
    bind: options.Bind = None,
    truth: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="A simulator's truth port, for errors and the playground."
        ),
    ] = None,
    http: options.Http = options.HTTP,
    no_setup: Annotated[
        bool, typer.Option("--no-setup", help="Let nobody change the site from the dashboard.")
    ] = False,
    record: options.Record = None,
    csv: options.Csv = None,
    keep_mb: options.KeepMb = options.KEEP_MB,
    publish: options.Publish = None,
    mqtt: options.SiteMqtt = None,
    duration: options.Duration = None,
    json: options.Json = False,
    # The demo's own `time.monotonic()`, so that the time to the first position counts all of it.
    started: Annotated[float | None, typer.Option(hidden=True)] = None,
) -> None:
    """Receive the nodes' packets, and report positions and bytes until Ctrl-C.

    Events are kept in the site's folder for a week: `keep_days` in site.toml, or 0 for none.

    Example: sonomesh fusion --site site --truth 127.0.0.1:5561
    """
    started_s = time.monotonic() if started is None else started
    stop = Stop(duration)  # before the slow imports, so that an early Ctrl-C gives a summary too

    from protocol.simulation import TRUTH_PORT_OFFSET
    from protocol.site.config import load_fusion_key, site_file
    from sonomesh.dashboard import Dashboard
    from sonomesh.dashboard.playground import Playground
    from sonomesh.dashboard.setup.site import Setup
    from sonomesh.dashboard.warning_log import WarningLog
    from sonomesh.history.store import EventStore
    from sonomesh.live import loop
    from sonomesh.live.center import LiveCenter
    from sonomesh.live.recording import Recorder
    from sonomesh.live.scoring import TruthSubscriber
    from sonomesh.mqtt.broker import Broker
    from sonomesh.mqtt.publisher import Publisher
    from sonomesh.mqtt.topics import short_hash
    from sonomesh.outputs.background import standard_output
    from sonomesh.outputs.records import Update, Watcher
    from sonomesh.outputs.streams import streams

    most_bytes = keep_mb * 10**6
    simulator = None if truth is None else host_and_port(truth, "--truth")
    with ExitStack() as stack:
        truths = simulator and stack.enter_context(closing(TruthSubscriber(*simulator)))
        live = LiveCenter(site, bind, truths)
        broker = mqtt and Broker.at(mqtt, f"site-{short_hash(live.service.site.fusion_key)}")
        playground = simulator and Playground(simulator[0], simulator[1] - TRUTH_PORT_OFFSET, live)
        output = stack.enter_context(standard_output(stop.is_signalled, as_json=json))
        stack.enter_context(live)
        link: str | None = None

        def print_record(update: Update) -> None:
            # Only the terminal's live view may show the token.
            shown = link and (link if sys.stdout.isatty() and not json else without_token(link))
            is_status = update.record["type"] in ("status", "summary")
            output.write(update.record | {"dashboard": shown} if is_status else update.record)

        store = EventStore(site_file(site).parent, lambda: live.service.site.keep_days)
        watchers: list[Watcher] = [stack.enter_context(store).add, print_record]
        if http != options.OFF:
            audio = simulator and f"{simulator[0]}:{simulator[1] - TRUTH_PORT_OFFSET}"
            dashboard = Dashboard(
                http,
                playground,
                history=store,
                secret=load_fusion_key(site),
                setup=None if no_setup else Setup(site, live, audio),
                warnings=stack.enter_context(WarningLog(live)).current,
            )
            link = stack.enter_context(dashboard).url
            watchers.append(dashboard.show)
        rooms = live.center.layout.names_rooms
        watchers += stack.enter_context(streams(csv, publish, most_bytes, rooms=rooms))
        if record:
            live.record(stack.enter_context(closing(Recorder(record, live.center, most_bytes))))
        host, settings = live.service.host, live.service.site
        log.info(
            "Listening on %s:%d. Nodes in the site: %d.", host, settings.port, len(settings.nodes)
        )
        if link:
            log.info("%s", logged_link(link, site, is_open=dashboard.is_open))
        if broker:
            watchers.append(stack.enter_context(Publisher(broker)).show)
        stop.start_clock()
        loop.follow(
            live,
            watchers,
            lambda: stop.is_due() or output.error is not None,
            started_s=started_s - time.monotonic() + live.now_s(),
            dropped_output=lambda: output.dropped,
        )
