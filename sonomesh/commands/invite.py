"""`sonomesh invite`: adds a node to a site, or moves one."""

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from protocol.errors import InputError
from sonomesh.commands import options

if TYPE_CHECKING:
    from protocol.site.config import Site

log = logging.getLogger(__name__)


def invite(
    name: Annotated[
        str | None, typer.Argument(help="The node's name. One that exists keeps its key.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z", help="The position in metres.", show_default="not yet known"),
    ] = None,
    height: Annotated[
        float | None, typer.Option(help="Also set the source's z in metres, for the whole site.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="Also set the address at which all nodes reach this machine.")
    ] = None,
    band: options.Band = None,
    temperature: Annotated[
        float | None, typer.Option(metavar="C", help="Also set the air's temperature, in °C.")
    ] = None,
    wind: options.Wind = None,
    speed_of_sound: options.SpeedOfSound = None,
    position_error: options.PositionError = None,
    site: options.SiteFolder = options.SITE,
) -> None:
    """Add or move a node, and print the one line to run on its machine. That line is a secret.

    A running fusion center follows at once.

    Example: sonomesh invite door --at 0.2,3,1.9
    """
    from protocol.site.config import load_site, site_file
    from protocol.site.edits import editing
    from sonomesh.commands.advice import advise
    from sonomesh.live.invitation import TOKEN_GONE, ceiling_note, node_line
    from sonomesh.presets import resolve_preset

    settings = {
        "height": height,
        "host": host,
        "position_error_m": position_error,
        "temperature_c": temperature,
        "band_hz": (band_hz := options.band_hz(band)),
        "wind_m_s": options.wind_m_s(wind),
        "speed_m_s": speed_of_sound,
    }
    if name is None and (at is not None or set(settings.values()) == {None}):
        raise InputError("Name the node: for example, `sonomesh invite door --at 0.2,3,1.9`.")
    position = None if at is None else options.point(at, "--at")
    before = load_site(site)
    if band_hz:
        resolve_preset(before.preset).with_band(band_hz)  # refuses now what the center would
    with editing(site) as draft:
        draft.set(**settings)
        if name is not None:
            draft.invite(name, position)
    if draft.secrets:
        log.info("Added %s.", name)
    elif position:
        had_position = any(node.name == name and node.position for node in before.nodes)
        log.info("%s %s, which keeps its key.", "Moved" if had_position else "Placed", name)
    advise(site)
    after = load_site(site)
    _tell_of_host(before, after)
    if name is None:
        return
    if line := node_line(site_file(site).parent, after, name):
        if note := ceiling_note(after):
            log.warning("%s", note)
        log.info("Run this on the machine of %s, and show it to nobody else:", name)
        print(line)
    else:
        log.warning("%s", TOKEN_GONE.format(name))


def _tell_of_host(before: "Site", after: "Site") -> None:
    from sonomesh.live.invitation import is_local

    if after.host != before.host:
        log.warning(
            "The site is now on %s: restart the fusion center, and give any earlier node the new "
            "line from `sonomesh invite NAME`.",
            after.host,
        )
    if is_local(after):
        log.warning(
            "The site is on %s, which no other machine reaches; for nodes elsewhere, run this "
            "again with --host and this machine's address on their network.",
            after.host,
        )
