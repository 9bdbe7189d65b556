"""Options that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines; the last is the summary.")]
Preset = Annotated[str, typer.Option(help="`default`, `paper` or a TOML preset file.")]
Budget = Annotated[
    int | None,
    typer.Option(help="The most bytes a second that a node may send.", show_default="960"),
]
Duration = Annotated[
    float | None, typer.Option(min=0, help="Stop after this many seconds.", show_default="never")
]
