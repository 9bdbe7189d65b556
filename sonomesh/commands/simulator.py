"""`sonomesh simulator`: a simulated room that nodes listen to."""

import logging
from typing import Annotated

import typer

from protocol.simulation import CONTROL_PORT_OFFSET, DEFAULT_PORT
from sonomesh.commands import options
from sonomesh.stopping import Stop

log = logging.getLogger(__name__)

ONE_MAKE_S = 0.0003  # between the capture delays of cards of one make, as an outdoor site has them


def simulator(
    scene: options.Scene = "demo",
    nodes: Annotated[
        int | None, typer.Option(min=1, help="Draw this many microphones in place of the scene's.")
    ] = None,
    sound: options.Sound = None,
    bind: Annotated[
        str, typer.Option(help="The address to listen on. Whoever reaches it can hear and steer.")
    ] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(
            min=1,
            max=65535 - CONTROL_PORT_OFFSET,
            help="The audio's port; truth and control take the next two.",
        ),
    ] = DEFAULT_PORT,
    free_clocks: Annotated[
        bool,
        typer.Option("--free-clocks", help="Give each microphone a sound card of its own."),
    ] = False,
    duration: options.Duration = None,
) -> None:
    """Stream each node its own microphone of a simulated room, in real time.

    Example: sonomesh simulator --scene walking --nodes 12 --sound claps
    """
    stop = Stop()

    import zmq

    from simulator.scene.config import load_scene

    chosen = load_scene(scene).with_microphone_count(nodes)
    if sound is not None:
        chosen = chosen.with_source(0, sound=sound)
    if free_clocks and chosen.clocks is None:
        chosen = chosen.changed(clocks={"delay_s": ONE_MAKE_S} if chosen.outdoors else {})

    from simulator.service import SimulatorService  # last: a fault in the scene is told at once

    with zmq.Context() as context:
        service = SimulatorService(chosen, context, bind, port)
        log.info("Streaming %d microphones on %s:%d.", len(chosen.layout().names), bind, port)
        service.stream(stop.is_due, chosen.duration_s if duration is None else duration)
