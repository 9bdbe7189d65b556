"""`sonomesh init`: writes a site and its keys."""

import shlex
from dataclasses import replace as changed
from pathlib import Path
from typing import Annotated

import typer

from protocol.errors import InputError
from protocol.layout import Layout
from protocol.site import DEFAULT_HOST, DEFAULT_PORT, SITE_FILE, TOKEN_FOLDER, create_site
from sonomesh.commands import options


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write the site file and the keys.")],
    mics: Annotated[
        Path | None, typer.Option(help="A table of microphones with the columns id,x,y,z.")
    ] = None,
    room: options.Room = None,
    height: options.Height = None,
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
    """Write a site file, the fusion center's key and a token for each node.

    Example: sonomesh init site --mics mics.csv --room 7x6x3 --host 192.168.1.20
    """
    from sonomesh.presets import PRESETS, resolve_preset

    layout = _layout(mics, room, height, scene, nodes)
    resolve_preset(preset, budget)  # refuse now what the fusion center would refuse
    if preset not in PRESETS:
        preset = str(Path(preset).resolve())
    create_site(folder, layout, host, port, preset, budget, replace=replace)
    print(f"Wrote {folder / SITE_FILE} for {len(layout.names)} nodes.")
    print(f"Give each node its own file from {folder / TOKEN_FOLDER}, and keep these secret.")
    print(f"Then run: sonomesh fusion --site {shlex.quote(str(folder))}")


def _layout(
    mics: Path | None, room: str | None, height: float | None, scene: str | None, nodes: int | None
) -> Layout:
    simulated = scene is not None or nodes is not None
    if mics and not simulated:
        from sonomesh.microphone_table import read_layout

        return read_layout(mics, options.room_size(room), height)
    if simulated and not mics and room is None:
        from simulator.scene import load_scene

        layout = load_scene(scene).with_microphone_count(nodes).layout()
        return layout if height is None else changed(layout, height=height)
    raise InputError(
        "A site's microphones come from one place; give either --mics CSV with --room, or a "
        "simulator's --scene or --nodes."
    )
