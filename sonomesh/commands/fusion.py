"""`sonomesh fusion`: the fusion center's process."""

import logging
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from protocol.sockets import host_and_port
from sonomesh.commands import options
from sonomesh.stopping import Stop

log = logging.getLogger(__name__)


def fusion(
    site: Annotated[Path, typer.Option(help="The folder that `sonomesh init` wrote.")],
    bind: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="Listen on this address.", show_default="the site's"),
    ] = None,
    truth: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Show errors against this simulator's truth port."),
    ] = None,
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

    from threadpoolctl import threadpool_limits

    from fusion_center.center import FusionCenter
    from fusion_center.service import FusionService
    from protocol.site import load_fusion_key, load_site
    from sonomesh import live
    from sonomesh.presets import resolve_preset
    from sonomesh.scoring import TruthFeed

    truth_feed = nullcontext() if truth is None else TruthFeed(*host_and_port(truth, "--truth"))
    settings = load_site(site)
    preset = resolve_preset(settings.preset, settings.budget)
    center = FusionCenter(
        settings.layout(), preset.encoding, preset.frequency_solver, preset.spatial_solver
    )
    with (
        threadpool_limits(1),  # the matrices are small: more threads only take the nodes' CPU
        live.standard_output(as_json=json) as output,
        FusionService(settings, load_fusion_key(site), center, bind) as service,
        truth_feed as feed,
    ):
        host = bind or settings.host
        log.info("Listening on %s:%d for %d nodes.", host, settings.port, len(settings.nodes))
        stop.start_clock()
        live.run(service, feed, output, started_s=started_s, should_stop=stop.is_due)
