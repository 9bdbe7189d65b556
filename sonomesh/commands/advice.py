"""Tells whoever has changed a site what its nodes can do, and asks for what they lack."""

import logging
import sys
from pathlib import Path

from fusion_center.localization.array_geometry import appraise, wants_height
from protocol.errors import InputError
from protocol.site.config import load_site
from protocol.site.edits import editing

log = logging.getLogger(__name__)

QUESTION = (
    "These nodes cannot tell the source's height well. Give it in metres (1.2 seated, 1.6 "
    "standing), or press Enter if more nodes are to come: "
)


def advise(site: Path) -> None:
    if sys.stdin.isatty() and sys.stderr.isatty() and wants_height(load_site(site).layout()):
        _ask_for_height(site)
    for sentence in appraise(load_site(site).layout()):
        log.info("%s", sentence)


def _ask_for_height(site: Path) -> None:
    while True:
        print(QUESTION, end="", file=sys.stderr, flush=True)
        if not (answer := sys.stdin.readline().strip()):
            return
        try:
            with editing(site) as draft:
                draft.set(height=_metres(answer))
            return
        except InputError as error:
            log.warning("%s", error)


def _metres(answer: str) -> float:
    try:
        return float(answer.replace(",", ".").removesuffix("m"))
    except ValueError:
        raise InputError(f"{answer!r} is no height: give metres, like 1.2.") from None
