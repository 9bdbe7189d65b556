"""A survey of a running site: the fusion center gathers the arrivals, and this solves them."""

import logging
import shlex
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fusion_center.tdoa.acceptance import DIFFERENT_M, NotEnoughError
from fusion_center.tdoa.procrustes import largest_move_m
from protocol.building import FloorPlan
from protocol.errors import InputError
from protocol.site.config import Site, load_site, site_file
from protocol.site.edits import Draft, editing
from sonomesh.files.new import refuse_existing, write_new
from sonomesh.live.client import Client, Tell, connect
from sonomesh.offline.surveying import Rough, Survey, check_survey

log = logging.getLogger(__name__)

NEW_POSITIONS = 3  # between two tries of the solver
SYNC_S = 10.0  # for the fusion center to synchronise the clocks from the survey's own claps


def survey_site(
    folder: Path,
    given: Rough,
    name: str,
    save: Callable[[Survey, Rough, FloorPlan | None], Survey],
    should_stop: Callable[[], bool],
    *,
    apply: bool,
    bind: str | None = None,
    wait: bool = False,
    tell: Tell = log.info,
) -> None:
    """Write the surveyed site as `name`.toml; or `apply` it, and keep the old as before-`name`.

    `save` gets the survey, the rough positions and the room, and gives the survey in their frame.
    `bind`, `wait` and `tell` are as for `connect`.
    """
    path, site = site_file(folder), load_site(folder)
    other = path.with_name(f"before-{name}.toml" if apply else f"{name}.toml")
    refuse_existing(other, cure="move it away, or give another name with --out")
    rough = {node.name: np.array(node.position) for node in site.nodes if node.position} | {**given}
    check_survey([node.name for node in site.nodes], rough, site.room, site.height)
    with connect(path, wait=wait, bind=bind, tell=tell) as client:
        found = save(_listen(client, site, rough, should_stop), rough, site.layout().floor_plan)
        draft = Draft(path.read_text(encoding="utf-8-sig"))
        if not apply:
            _move_nodes(draft, found)
        write_new(other, draft.document.as_string())
        if not apply:
            tell(f"To use these positions: {shlex.join(['mv', str(other), str(path)])}")
        elif _apply(client, path, found):
            tell(f"The site has these positions, and is synchronised. It was: {other}.")
        else:
            tell(f"The site has these positions; now speak or clap. It was: {other}.")


def _listen(client: Client, site: Site, rough: Rough, should_stop: Callable[[], bool]) -> Survey:
    """Solve until two successive answers agree: one of many tries might pass by chance."""
    client.wait_for_nodes(should_stop, survey=True)
    client.tell(
        "Walk all round the room, and clap once a second: near each microphone, high and low."
    )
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
        solved, count = len(heard), len(arrivals.times_s)
        try:
            found = Survey.of(arrivals, layout.speed_of_sound, rough)
        except NotEnoughError as error:
            last, need = None, str(error)
            client.tell(f"{count} positions: {need}.")
            continue
        if last and largest_move_m(last.microphones, found.microphones) < DIFFERENT_M / 2:
            client.tell(f"{count} positions: that is enough.")
            return found
        last, need = found, "a few more positions would have confirmed it"
        client.tell(f"{count} positions: nearly there; a few more will confirm it.")
    raise InputError(f"The survey ended with no answer, and nothing has changed: {need}.")


def _apply(client: Client, path: Path, survey: Survey) -> bool:
    """Put the positions into the site file, and say whether the clocks were then synchronised."""
    with editing(path) as draft:
        _move_nodes(draft, survey)
    until_s = time.monotonic() + SYNC_S
    replies = client.follow(lambda: time.monotonic() > until_s, survey=True)
    next(replies, None)  # it may be from before the change
    return any(progress.synchronized for progress in replies)


def _move_nodes(draft: Draft, survey: Survey) -> None:
    draft.set(position_error_m=survey.position_error_m)
    for name, (x, y, z) in zip(survey.names, survey.microphones.round(3).tolist(), strict=True):
        if name in draft.names:
            draft.invite(name, (x, y, z))
