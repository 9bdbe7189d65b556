"""`sonomesh node`: the process of a microphone, or of several on one sound card."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from protocol.codec.ceiling import DEFAULT_CEILING
from protocol.errors import InputError
from protocol.messages.keys import TOKEN_VARIABLE, Token, read_token
from sonomesh.commands import options
from sonomesh.stopping import Stop

if TYPE_CHECKING:
    from node.inputs.blocks import Input


def node(
    token_file: Annotated[
        list[Path] | None,
        typer.Option(
            help=f"This node's token; repeat it to serve several channels as several nodes. "
            f"Or put one token itself in {TOKEN_VARIABLE}."
        ),
    ] = None,
    token_dir: Annotated[
        Path | None, typer.Option(help="Take a token from this folder that no other node holds.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Hear this sound input: `default`, or a USB port or part of a name from "
            "`sonomesh devices`.",
        ),
    ] = None,
    simulator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Hear this simulator.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="Hear this sound file, in real time and in a loop.")
    ] = None,
    channel: Annotated[
        list[int] | None,
        typer.Option(
            help="The channel of --device or --file, counted from 1; one for each token.",
            show_default="1, 2, ...",
        ),
    ] = None,
    host_clock: Annotated[
        bool,
        typer.Option(
            "--host-clock",
            help="Time the sound by this machine's clock, which follows GPS or PTP. For outdoors.",
        ),
    ] = False,
    capture_delay: Annotated[
        float,
        typer.Option(
            min=0,
            max=500,
            metavar="MS",
            help="With --host-clock: how late this card gives its sound, if cards differ.",
        ),
    ] = 0,
    ceiling: Annotated[
        int,
        typer.Option(
            min=100,
            max=10**7,
            metavar="B/S",
            envvar="SONOMESH_CEILING",
            help="Never send more bytes a second for a token, whatever the fusion center asks. "
            "A higher one lets it rebuild more speech.",
        ),
    ] = DEFAULT_CEILING,
    health_file: Annotated[
        Path | None, typer.Option(help="Touch this file with each packet: every 2 s or sooner.")
    ] = None,
    duration: options.Duration = None,
) -> None:
    """Compress one microphone's sound and publish it to the fusion center.

    Example: sonomesh node --token-file site/tokens/mic1.token --device default
    """
    from node.inputs.host_clock import HostClockInput
    from node.service import run_nodes

    stop = Stop(duration)
    stop.start_clock()
    if host_clock and file:
        raise InputError("A --file plays on the fusion center's clock; leave --host-clock out.")
    if capture_delay and not (host_clock and capture_delay > 0):  # NaN passes the option's range
        raise InputError("--capture-delay takes milliseconds, and counts only with --host-clock.")
    with _tokens(token_file or [], token_dir) as tokens:
        hear = _input(tokens, device, simulator, file, channel or [])
        run_nodes(
            tokens,
            HostClockInput(hear, capture_delay / 1000) if host_clock else hear,
            should_stop=stop.is_due,
            on_packet=lambda: _touch(health_file),
            ceiling=ceiling,
        )


@contextmanager
def _tokens(files: list[Path], folder: Path | None) -> Iterator[list[Token]]:
    if files and not folder:
        tokens = [read_token(file) for file in files]
        if len({token.name for token in tokens}) < len(tokens):
            raise InputError("Two --token-file are the same node's; give each channel its own.")
        yield tokens
    elif folder and not files:
        from node.network.token_pool import claim_token

        with claim_token(folder) as token:
            yield [token]
    elif not files and (line := os.environ.get(TOKEN_VARIABLE)):
        yield [Token.from_line(line, TOKEN_VARIABLE)]
    else:
        raise InputError(
            "A node needs one token; run the whole line that `sonomesh invite NAME` prints, with "
            f"its {TOKEN_VARIABLE}, or give either --token-file or --token-dir."
        )


def _input(
    tokens: list[Token],
    device: str | None,
    simulator: str | None,
    file: Path | None,
    channels: list[int],
) -> "Input":
    if sum(map(bool, (device, simulator, file))) != 1:
        raise InputError(
            "A node hears one input; give --device default (`sonomesh devices` lists others), "
            "--file WAV --channel K or --simulator HOST:PORT."
        )
    if channels and not len(tokens) == len(channels) == len(set(channels)):
        raise InputError(
            f"There are {len(tokens)} token(s) for the channel(s) {', '.join(map(str, channels))}; "
            "give each --token-file a --channel of its own, in the same order."
        )
    # A lone node must name a file's channel, or all nodes might play the first.
    if not channels and (device or len(tokens) > 1):
        channels = list(range(1, len(tokens) + 1))
    if device:
        from node.inputs.last_ports import LastPorts
        from node.inputs.sound_card import DeviceInput

        return DeviceInput(device, LastPorts(tokens[0]), *channels)
    if file:
        from node.inputs.file import FileInput

        return FileInput(file, *channels)
    if simulator and not channels:
        from node.inputs.simulator import SimulatorInput

        return SimulatorInput(simulator, tokens[0].name)
    raise InputError(
        "A simulator's microphone has one channel; give --simulator one token and no --channel."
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
