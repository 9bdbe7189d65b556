"""The `sonomesh` command."""

import atexit
import gc
import io
import logging
import os
import sys
from contextlib import suppress

import typer

from protocol.errors import InputError
from protocol.files import DISK_FULL
from sonomesh.commands.calibrate import calibrate
from sonomesh.commands.demo import demo
from sonomesh.commands.devices import devices
from sonomesh.commands.events import events
from sonomesh.commands.fusion import fusion
from sonomesh.commands.init import init
from sonomesh.commands.invite import invite
from sonomesh.commands.link import link
from sonomesh.commands.locate import locate
from sonomesh.commands.node import node
from sonomesh.commands.plan import plan
from sonomesh.commands.relay import relay
from sonomesh.commands.replay import replay
from sonomesh.commands.revoke import revoke
from sonomesh.commands.robot import robot
from sonomesh.commands.simulator import simulator
from sonomesh.commands.study import study
from sonomesh.commands.survey import survey

# Importing numba makes some 200,000 objects that all stay. At Python's usual 700, the collector
# goes through them again and again, for a fifth of a command's start-up.
COLLECT_AFTER_OBJECTS = 50_000

app = typer.Typer(
    help="Locate sounds in a room from networked microphones. Start with `sonomesh demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(plan)
app.command()(init)
app.command()(invite)
app.command()(revoke)
app.command()(simulator)
app.command()(relay)
app.command()(devices)
app.command()(node)
app.command()(fusion)
app.command()(link)
app.command()(calibrate)
app.command()(survey)
app.command()(replay)
app.command()(locate)
app.command()(events)
app.command()(robot)
app.command()(study)


def main() -> None:
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    atexit.register(gc.freeze)  # or the exit would go through them once more
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it cannot encode must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run()
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        sys.exit(
            f"Cannot write {error.filename or 'the output'} ({error.strerror}): free some space."
        )


def _run() -> None:
    try:
        app(prog_name="sonomesh")
    finally:
        with suppress(BrokenPipeError):
            print(end="", flush=True)
