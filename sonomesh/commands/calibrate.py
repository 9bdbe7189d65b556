"""`sonomesh calibrate`: aligns the nodes' clocks by claps at a known place."""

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
    from sonomesh.live.errands import Caller, Progress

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
        bool, typer.Option("--wait", help="Wait for the fusion center, and never stand in for it.")
    ] = False,
    bind: options.Bind = None,
    timeout: Annotated[float, typer.Option(min=0, help="Give up after this many seconds.")] = 180,
    json: options.Json = False,
) -> None:
    """Align the nodes' clocks: clap a few times at a place that you have measured.

    Run it on the fusion center's machine, with the nodes running.

    Example: sonomesh calibrate --at 3.5,3,1.2
    """
    stop = Stop(timeout)
    stop.start_clock()

    from protocol.site.config import CALIBRATION_FILE, load_site, site_file
    from sonomesh.live.errands import calling

    settings = load_site(site)
    layout = settings.layout()
    if len(layout.known_places) < layout.nodes_needed:
        raise InputError(
            f"The site has {len(layout.known_places)} of the {layout.nodes_needed} placed nodes "
            "needed: add more with `sonomesh invite NAME --at X,Y,Z`."
        )
    place = _place(settings, at, simulator)
    clapping = nullcontext() if simulator is None else _simulated_claps(simulator, place)
    with calling(site_file(site), wait=wait, bind=bind) as caller:
        progress = caller.gather(settings, stop.is_due)
        if not progress.shared_clock:
            with clapping:
                progress = _listen(caller, place, stop.is_due)
    _report(progress, settings, site_file(site).with_name(CALIBRATION_FILE), as_json=json)


def _place(site: "Site", at: str | None, simulator: str | None) -> "Point":
    low, high = site.layout().bounds
    if at is not None:
        x, y, z = options.point(at, "--at")
        if site.room and not all(
            0 <= v <= side for v, side in zip((x, y, z), site.room, strict=True)
        ):
            raise InputError(f"--at {at} is outside the room: give metres from its floor corner.")
        return x, y, z
    if simulator is None:
        raise InputError("Say where you will clap, in metres: for example, add --at 3.5,3,1.2.")
    x, y, _ = ((low + high) / 2).tolist()
    return x, y, min(max(HANDS_M, float(low[2])), float(high[2]))


@contextmanager
def _simulated_claps(address: str, place: "Point") -> Iterator[None]:
    from protocol.simulation import Request, ask

    host, port = host_and_port(address, "--simulator")
    try:
        reply = ask(host, port, Request(command="clap", position=place))
    except TimeoutError as error:
        raise InputError(f"Nobody will clap: {error}; give its audio port.") from None
    if reply.error:
        raise InputError(f"The simulator will not clap there: {reply.error}")
    try:
        yield
    finally:
        with suppress(TimeoutError):
            ask(host, port, Request(command="resume"))


def _listen(caller: "Caller", place: "Point", should_stop: Callable[[], bool]) -> "Progress":
    from sonomesh.live.errands import Errand

    errand, claps = Errand(claps_at=place), 0
    log.info("Clap about once a second, with your hands at x %g, y %g, z %g m.", *place)
    log.info("Keep the room quiet, and stand between no microphone and your hands.")
    while not should_stop():
        if (progress := caller.ask(errand)) is None:
            continue
        if progress.claps > claps:
            claps = progress.claps
            log.info("Clap %d heard.", claps)
        if progress.errors_us:
            return progress
    raise InputError(
        f"Only {claps} claps agreed, so nothing has changed; clap louder and at one place, and "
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
    if missing:
        log.warning("Not heard: %s. They fall into step once they hear sound.", ", ".join(missing))
