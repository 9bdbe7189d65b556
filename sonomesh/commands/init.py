"""`sonomesh init`: writes a site and its keys."""

import logging
import shlex
from dataclasses import replace as changed
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from protocol.codec.ceiling import DEFAULT_CEILING, ceiling_needed
from protocol.errors import InputError
from protocol.messages.keys import DEFAULT_HOST, DEFAULT_PORT
from sonomesh.commands import options

if TYPE_CHECKING:
    from protocol.layout import Layout

log = logging.getLogger(__name__)


def init(
    folder: Annotated[
        Path, typer.Argument(help="Where to write the site file and the keys.")
    ] = options.SITE,
    mics: Annotated[
        Path | None, typer.Option(help="A table of microphones with the columns id,x,y,z.")
    ] = None,
    room: options.Room = None,
    outdoors: options.Outdoors = False,
    band: options.Band = None,
    height: options.Height = None,
    temperature: Annotated[
        float | None, typer.Option(help="Of the air, in degrees Celsius.", show_default="20")
    ] = None,
    wind: options.Wind = None,
    speed_of_sound: options.SpeedOfSound = None,
    position_error: options.PositionError = None,
    scene: Annotated[
        str | None, typer.Option(help="Take the room and microphones of a simulator's scene.")
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(help="The number of microphones in the scene.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The name or address at which nodes reach the fusion center.")
    ] = DEFAULT_HOST,
    port: Annotated[
        int, typer.Option(help="The fusion center listens on this port and the next.")
    ] = DEFAULT_PORT,
    preset: options.Preset = "default",
    budget: options.Budget = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace",
            help="Write the site in the folder anew. Nodes that stay keep their keys; the "
            "others' tokens are deleted.",
        ),
    ] = False,
) -> None:
    """Write a site file and the fusion center's key. Then set it up on the dashboard of `fusion`.

    Example: sonomesh init --room 7x6x3 --host 192.168.1.20
    """
    from protocol.site.config import SITE_FILE, TOKEN_FOLDER
    from protocol.site.saving import create_site
    from sonomesh.commands.advice import advise
    from sonomesh.presets import PRESETS, for_site, resolve_preset

    layout = _layout(mics, room, height, scene, nodes, outdoors=outdoors)
    given: dict[str, Any] = {
        "temperature_c": temperature,
        "position_error_m": position_error,
        "wind_m_s": options.wind_m_s(wind),
        "speed_m_s": speed_of_sound,
    }
    layout = changed(layout, **{key: value for key, value in given.items() if value is not None})
    band_hz = options.band_hz(band)
    settings = resolve_preset(preset, budget).with_band(band_hz)
    encoding = for_site(settings, outdoors=layout.outdoors).encoding  # as the center would
    if preset not in PRESETS:
        preset = str(Path(preset).resolve())
    create_site(folder, layout, host, port, preset, budget, replace=replace, band_hz=band_hz)
    log.info("Wrote %s.", folder / SITE_FILE)
    advise(folder)
    if (ceiling := ceiling_needed(encoding)) > DEFAULT_CEILING:
        log.warning(
            "Nodes refuse these settings unless you start each with --ceiling %d, which lets "
            "more speech be rebuilt.",
            ceiling,
        )
    where = "" if folder == options.SITE else f" --site {shlex.quote(str(folder))}"
    if layout.names:
        log.info("Give each node its own secret file from %s.", folder / TOKEN_FOLDER)
        if layout.outdoors:
            log.info("Start each with --host-clock, on a machine that follows GPS or PTP.")
    else:
        log.info("Add each microphone: sonomesh invite NAME --at X,Y,Z%s", where)
    log.info("Then run: sonomesh fusion%s", where)
    if not layout.names:
        log.info("Or run that now, open its link, and do the rest in the page's Set up tab.")


def _layout(
    mics: Path | None,
    room: list[str] | None,
    height: float | None,
    scene: str | None,
    nodes: int | None,
    *,
    outdoors: bool,
) -> "Layout":
    from protocol.layout import Layout

    simulated = scene is not None or nodes is not None
    if not mics and not simulated:
        return Layout((), np.empty((0, 3)), options.room_size(room), height, outdoors=outdoors)
    if mics and not simulated:
        from sonomesh.files.microphone_table import read_layout
        from sonomesh.files.recorder_table import is_outdoor_table, read_recorders

        if outdoors or (not room and is_outdoor_table(mics)):
            table, rooms = read_recorders(mics), options.room_size(room)
            if table.in_degrees:
                first = next(iter(table.positions))
                log.info("The site's x and y are metres east and north of %s.", first)
            return table.layout([*table.positions], outdoors=True, height=height, room=rooms)
        return read_layout(mics, options.room_size(room), height)
    if simulated and not mics and room is None:
        from simulator.scene.config import load_scene

        layout = load_scene(scene).with_microphone_count(nodes).layout()
        layout = changed(layout, outdoors=True) if outdoors else layout
        return layout if height is None else changed(layout, height=height)
    raise InputError(
        "A site's microphones come from one source; give either --mics CSV with --room, or a "
        "simulator's --scene or --nodes."
    )
