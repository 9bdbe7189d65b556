"""`sonomesh relay`: a bad network, to put between nodes and their fusion center."""

import logging
from contextlib import closing
from typing import Annotated

import typer

from protocol.messages.keys import DEFAULT_HOST, DEFAULT_PORT
from protocol.messages.sockets import host_and_port
from sonomesh.commands.options import Duration
from sonomesh.stopping import Stop

log = logging.getLogger(__name__)

Delay = Annotated[
    float, typer.Option(metavar="MS", help="Delay the nodes' link by this much, each way.")
]
Jitter = Annotated[
    float, typer.Option(metavar="MS", help="Add a random wait with this mean to each segment.")
]
Loss = Annotated[
    float,
    typer.Option(metavar="PERCENT", help="Lose this share of segments, which TCP sends again."),
]


def relay(
    to: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the fusion center listens.")],
    bind: Annotated[
        str, typer.Option(metavar="HOST", help="Listen on this address: the tokens' host.")
    ] = DEFAULT_HOST,
    port: Annotated[
        int, typer.Option(help="Listen on this port and the next: the tokens' port.")
    ] = DEFAULT_PORT,
    delay: Delay = 0,
    jitter: Jitter = 0,
    loss: Loss = 0,
    seed: Annotated[int, typer.Option(help="Seeds the jitter and the loss.")] = 0,
    duration: Duration = None,
) -> None:
    """Pass the nodes' connections on to the fusion center, with delay, jitter and loss.

    Example: sonomesh relay --to 127.0.0.2:5550 --delay 2 --jitter 5 --loss 2
    """
    stop = Stop(duration)

    from simulator.network_emulator import Impairment, Relay

    impairment = Impairment(delay, jitter, loss)
    with closing(Relay((bind, port), host_and_port(to, "--to"), impairment, seed)) as link:
        log.info("Relaying %s:%d to %s.", bind, port, to)
        stop.start_clock()
        link.run(stop.is_due)
