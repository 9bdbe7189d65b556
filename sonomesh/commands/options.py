"""Options that several commands share."""

import re
from typing import Annotated

import typer

from protocol.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines; the last is the summary.")]
Preset = Annotated[str, typer.Option(help="`default`, `paper` or a TOML preset file.")]
Budget = Annotated[
    int | None,
    typer.Option(help="The most bytes a second that a node may send.", show_default="960"),
]
Duration = Annotated[
    float | None, typer.Option(min=0, help="Stop after this many seconds.", show_default="never")
]
Room = Annotated[str | None, typer.Option(help="The room's sides in metres, such as 7x6x3.")]
Height = Annotated[
    float | None, typer.Option(help="The source's z in metres.", show_default="search in 3-D")
]


def room_size(room: str | None) -> tuple[float, float, float] | None:
    """The sides of a `Room` option.

    >>> room_size("7x6 x 2.5"), room_size("7X6×2,5 m")
    ((7.0, 6.0, 2.5), (7.0, 6.0, 2.5))
    """
    if room is None:
        return None
    try:
        x, y, z = map(float, re.split("[xX×]", room.replace(",", ".").removesuffix("m")))
    except ValueError:
        raise InputError(f"--room is {room!r}: give three sides in metres, like 7x6x2.5.") from None
    return x, y, z
