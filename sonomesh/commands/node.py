"""`sonomesh node`: one microphone's process."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from protocol.errors import InputError
from protocol.keys import Token, read_token
from sonomesh.commands import options
from sonomesh.stopping import Stop

if TYPE_CHECKING:
    from node.inputs import Input

TOKEN_VARIABLE = "SONOMESH_TOKEN"  # not an option: other users can read a command line


def node(
    token_file: Annotated[
        Path | None,
        typer.Option(help=f"This node's token. Or put the token itself in {TOKEN_VARIABLE}."),
    ] = None,
    token_dir: Annotated[
        Path | None, typer.Option(help="Take a token from this folder that no other node holds.")
    ] = None,
    simulator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Hear this simulator.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="Hear this sound file, in real time and in a loop.")
    ] = None,
    channel: Annotated[
        int | None, typer.Option(help="The channel of --file, counted from 1.")
    ] = None,
    health_file: Annotated[
        Path | None, typer.Option(help="Touch this file with each packet: every 2 s or sooner.")
    ] = None,
    duration: options.Duration = None,
) -> None:
    """Compress one microphone's sound and publish it to the fusion center.

    Example: sonomesh node --token-file site/tokens/mic1.token --file room.wav --channel 1
    """
    from node.service import run_nodes

    stop = Stop(duration)
    stop.start_clock()
    with _token(token_file, token_dir) as token:
        run_nodes(
            [token],
            _input(token.name, simulator, file, channel),
            should_stop=stop.is_due,
            on_packet=lambda: _touch(health_file),
        )


def _token(file: Path | None, folder: Path | None) -> AbstractContextManager[Token]:
    if file and not folder:
        return nullcontext(read_token(file))
    if folder and not file:
        from node.claims import claim_token

        return claim_token(folder)
    if not file and (line := os.environ.get(TOKEN_VARIABLE)):
        return nullcontext(Token.from_line(line, TOKEN_VARIABLE))
    raise InputError(
        f"A node needs one token from `sonomesh init`; give --token-file, --token-dir or "
        f"{TOKEN_VARIABLE}."
    )


def _input(name: str, simulator: str | None, file: Path | None, channel: int | None) -> "Input":
    if file and not simulator:
        from node.file_input import FileInput

        return FileInput(file, channel)
    if simulator and not file and channel is None:
        from node.simulator_input import SimulatorInput

        return SimulatorInput(simulator, name)
    raise InputError(
        "A node hears one input; give either --simulator HOST:PORT or --file WAV --channel K."
    )


def _touch(path: Path | None) -> None:
    try:
        if path:
            path.touch()
    except OSError as error:
        raise InputError(
            f"Cannot touch {path} ({error.strerror}); give --health-file a path that this user "
            "can write."
        ) from None
