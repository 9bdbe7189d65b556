"""`sonomesh calibrate`: synchronises the nodes' clocks by claps at a known position."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from protocol.errors import InputError
from protocol.messages.sockets import host_and_port
from sonomesh.commands import options
from sonomesh.stopping import Stop

if TYPE_CHECKING:
    from protocol.simulation import Point
    from protocol.site.config import Site
    from sonomesh.live.requests import Progress

log = logging.getLogger(__name__)

HANDS_M = 1.2  # the height of a simulated clap


def calibrate(
    site: options.SiteFolder = options.SITE,
    at: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Where your hands will meet, in metres.")
    ] = None,
    simulator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Have this simulator do the clapping.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the fusion center, and never run one here.")
    ] = False,
    bind: options.Bind = None,
    timeout: Annotated[float, typer.Option(min=0, help="Give up after this many seconds.")] = 180,
    json: options.Json = False,
) -> None:
    """Synchronise the nodes' clocks: clap a few times at a position that you have measured.

    Run it on the fusion center's machine, with the nodes running. Calibrate each room, and each
    part of a large hall, in turn.

    Example: sonomesh calibrate --at 3.5,3,1.2
    """
    stop = Stop(timeout)
    stop.start_clock()

    from protocol.site.config import CALIBRATION_FILE, load_site, site_file
    from sonomesh.live.calibration import calibrate_site, check_nodes
    from sonomesh.live.client import connect

    settings = load_site(site)
    check_nodes(settings.layout(), "add more with `sonomesh invite NAME --at X,Y,Z`")
    position = _position(settings, at, simulator)
    clapping = None if simulator is None else _simulated_claps(simulator, position)
    with connect(site_file(site), wait=wait, bind=bind) as client:
        progress = calibrate_site(client, position, stop.is_due, clapping)
    _report(progress, settings, site_file(site).with_name(CALIBRATION_FILE), as_json=json)


def _position(site: "Site", at: str | None, simulator: str | None) -> "Point":
    from sonomesh.live.calibration import check_position

    layout = site.layout()
    if at is not None:
        x, y, z = options.point(at, "--at")
        check_position(layout, (x, y, z), f"--at {at}")
        return x, y, z
    if simulator is None:
        raise InputError("Say where you will clap, in metres: for example, add --at 3.5,3,1.2.")
    (low, high), middle = layout.bounds, layout.region.floor.representative_point()
    return middle.x, middle.y, min(max(HANDS_M, float(low[2])), float(high[2]))


@contextmanager
def _simulated_claps(address: str, position: "Point") -> Iterator[None]:
    from protocol.simulation import Request, ask

    host, port = host_and_port(address, "--simulator")
    try:
        reply = ask(host, port, Request(command="clap", position=position))
    except TimeoutError as error:
        raise InputError(f"Nobody will clap: {error}; give its audio port.") from None
    if reply.error:
        raise InputError(f"The simulator will not clap there: {reply.error}")
    try:
        yield
    finally:
        with suppress(TimeoutError):
            ask(host, port, Request(command="resume"))


def _report(progress: "Progress", site: "Site", path: Path, *, as_json: bool) -> None:
    from sonomesh.live.calibration import outcome, unheard, unheard_note

    done = progress.errors_us or dict.fromkeys(progress.up, 0.0)
    missing = unheard(progress, site.layout())
    if as_json:
        from sonomesh.outputs.records import emit

        nodes = [{"name": name, "clock_error_us": round(us, 1)} for name, us in done.items()]
        emit({"type": "summary", "claps": progress.claps, "nodes": nodes, "missing": missing})
    else:
        print(outcome(progress, path))
    if note := unheard_note(missing):
        log.warning("%s", note)
