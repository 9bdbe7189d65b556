"""The `sonomesh` command."""

import logging
import sys

import typer

from protocol.errors import InputError
from sonomesh.commands.calibrate import calibrate
from sonomesh.commands.demo import demo
from sonomesh.commands.fusion import fusion
from sonomesh.commands.init import init
from sonomesh.commands.locate import locate
from sonomesh.commands.node import node
from sonomesh.commands.simulator import simulator
from sonomesh.commands.study import study

app = typer.Typer(
    help="Locate sounds in a room from networked microphones. Start with `sonomesh demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(init)
app.command()(simulator)
app.command()(node)
app.command()(fusion)
app.command()(calibrate)
app.command()(locate)
app.command()(study)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        app(prog_name="sonomesh")
    except InputError as error:
        sys.exit(str(error))
