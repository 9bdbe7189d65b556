"""A survey of a running site: the fusion center gathers the arrivals, and this solves them."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from fusion_center.tdoa.acceptance import DIFFERENT_M, NotEnoughError
from fusion_center.tdoa.procrustes import largest_move_m
from protocol.errors import InputError
from protocol.site.config import Site
from protocol.site.edits import Draft, editing
from sonomesh.live.client import Client
from sonomesh.offline.surveying import Rough, Survey

log = logging.getLogger(__name__)

NEW_POSITIONS = 3  # between two tries of the solver
SYNC_S = 10.0  # for the fusion center to synchronise the clocks from the survey's own claps


def listen(client: Client, site: Site, rough: Rough, should_stop: Callable[[], bool]) -> Survey:
    """Solve until two successive answers agree: one of many tries might pass by chance."""
    client.wait_for_nodes(should_stop, survey=True)
    log.info("Walk all round the room, and clap once a second: near each microphone, high and low.")
    layout, last, need = site.layout(), None, "no clap was heard"
    heard: set[float] = set()
    solved = 0
    for progress in client.follow(should_stop, survey=True):
        arrivals = progress.arrivals
        if not arrivals or arrivals.names != list(layout.names):
            continue
        heard |= set(arrivals.times_s)
        if len(heard) < solved + NEW_POSITIONS:
            continue
        solved = len(heard)
        try:
            found = Survey.of(arrivals, layout.speed_of_sound, rough)
        except NotEnoughError as error:
            last, need = None, str(error)
            log.info("%d positions: %s.", len(arrivals.times_s), need)
            continue
        if last and largest_move_m(last.microphones, found.microphones) < DIFFERENT_M / 2:
            log.info("%d positions: that is enough.", len(arrivals.times_s))
            return found
        last, need = found, "a few more positions would have confirmed it"
        log.info("%d positions: nearly there; a few more will confirm it.", len(arrivals.times_s))
    raise InputError(f"The survey ended with no answer, and nothing has changed: {need}.")


def apply(client: Client, path: Path, survey: Survey) -> bool:
    """Put the positions into the site file, and say whether the clocks were then synchronised."""
    with editing(path) as draft:
        move_nodes(draft, survey)
    until_s = time.monotonic() + SYNC_S
    replies = client.follow(lambda: time.monotonic() > until_s, survey=True)
    next(replies, None)  # it may be from before the change
    return any(progress.synchronized for progress in replies)


def move_nodes(draft: Draft, survey: Survey) -> None:
    for name, (x, y, z) in zip(survey.names, survey.microphones.round(3).tolist(), strict=True):
        if name in draft.names:
            draft.invite(name, (x, y, z))
