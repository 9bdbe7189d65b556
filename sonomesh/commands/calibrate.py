"""`sonomesh calibrate`: synchronises the nodes' clocks by claps at a known position."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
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
    from sonomesh.live.client import Client
    from sonomesh.live.requests import Progress

log = logging.getLogger(__name__)

HANDS_M = 1.2  # the height of a simulated clap
MOST_NAMED = 3  # nodes that were not heard: more are out of the claps' reach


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
    from sonomesh.live.client import connect

    settings = load_site(site)
    layout = settings.layout()
    if len(layout.known_positions) < layout.nodes_needed:
        raise InputError(
            f"The site has {len(layout.known_positions)} of the {layout.nodes_needed} placed nodes "
            "needed: add more with `sonomesh invite NAME --at X,Y,Z`."
        )
    position = _position(settings, at, simulator)
    clapping = nullcontext() if simulator is None else _simulated_claps(simulator, position)
    with connect(site_file(site), wait=wait, bind=bind) as client:
        progress = client.wait_for_nodes(stop.is_due)
        if not progress.shared_clock:
            with clapping:
                progress = _listen(client, position, stop.is_due)
    _report(progress, settings, site_file(site).with_name(CALIBRATION_FILE), as_json=json)


def _position(site: "Site", at: str | None, simulator: str | None) -> "Point":
    from protocol.building import described

    layout = site.layout()
    if at is not None:
        x, y, z = options.point(at, "--at")
        if layout.floor_plan and not layout.floor_plan.contains((x, y, z)):
            raise InputError(
                f"--at {at} is outside {described(layout.floor_plan)}: "
                "give metres from the same origin as the nodes' positions."
            )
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


def _listen(client: "Client", position: "Point", should_stop: Callable[[], bool]) -> "Progress":
    claps = 0
    log.info("Clap about once a second, with your hands at x %g, y %g, z %g m.", *position)
    log.info("Keep the room quiet, and stand between no microphone and your hands.")
    for progress in client.follow(should_stop, claps_at=position):
        if progress.claps > claps:
            claps = progress.claps
            log.info("Clap %d heard.", claps)
        if progress.errors_us:
            return progress
    raise InputError(
        f"Only {claps} claps agreed, so nothing has changed; clap louder and at one position, and "
        "check each level with `sonomesh devices`."
    )


def _report(progress: "Progress", site: "Site", path: Path, *, as_json: bool) -> None:
    done = progress.errors_us or dict.fromkeys(progress.up, 0.0)
    missing = [node.name for node in site.nodes if node.name not in done]
    if as_json:
        from sonomesh.outputs.records import emit

        nodes = [{"name": name, "clock_error_us": round(us, 1)} for name, us in done.items()]
        emit({"type": "summary", "claps": progress.claps, "nodes": nodes, "missing": missing})
    elif progress.errors_us:
        print(f"Calibrated {len(done)} nodes to {max(done.values()):.0f} µs, and saved {path}.")
    else:
        print("The nodes share one clock, so they need no calibration.")
    if len(missing) > MOST_NAMED:
        message = "%d nodes are not synchronised yet: calibrate in their part of the site too."
        log.warning(message, len(missing))
    elif missing:
        log.warning("Not heard: %s. Any sound will synchronise them.", ", ".join(missing))
