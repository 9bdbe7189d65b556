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
from sonomesh.live.errands import Caller, Errand
from sonomesh.offline.surveying import Rough, Survey

log = logging.getLogger(__name__)

NEW_PLACES = 3  # between two tries of the solver
LOCK_S = 10.0  # for the fusion center to lock its clocks on the survey's own claps


def listen(
    caller: Caller, errand: Errand, site: Site, rough: Rough, should_stop: Callable[[], bool]
) -> Survey:
    """Until two answers running agree: one of many tries might pass by chance."""
    caller.gather(site, should_stop, errand)
    log.info("Walk all round the room, and clap once a second: near each microphone, high and low.")
    layout, last, need = site.layout(), None, "no clap was heard"
    heard: set[float] = set()
    solved = 0
    while not should_stop():
        progress = caller.ask(errand)
        arrivals = progress and progress.arrivals
        if not arrivals or arrivals.names != list(layout.names):
            continue
        heard |= set(arrivals.times_s)
        if len(heard) < solved + NEW_PLACES:
            continue
        solved = len(heard)
        try:
            found = Survey.of(arrivals, layout.speed_of_sound, rough)
        except NotEnoughError as error:
            last, need = None, str(error)
            log.info("%d places: %s.", len(arrivals.times_s), need)
            continue
        if last and largest_move_m(last.microphones, found.microphones) < DIFFERENT_M / 2:
            log.info("%d places: that is enough.", len(arrivals.times_s))
            return found
        last, need = found, "a few more places would have confirmed it"
        log.info("%d places: nearly there; a few more will confirm it.", len(arrivals.times_s))
    raise InputError(f"The survey ended with no answer, and nothing has changed: {need}.")


def apply(caller: Caller, errand: Errand, path: Path, survey: Survey) -> bool:
    """Put the places into the site file. Says whether the clocks then locked."""
    with editing(path) as draft:
        place(draft, survey)
    until_s = time.monotonic() + LOCK_S
    caller.ask(errand)  # its answer may be from before the change
    while time.monotonic() < until_s:
        if (progress := caller.ask(errand)) and progress.locked:
            return True
    return False


def place(draft: Draft, survey: Survey) -> None:
    for name, (x, y, z) in zip(survey.names, survey.microphones.round(3).tolist(), strict=True):
        if name in draft.names:
            draft.invite(name, (x, y, z))
