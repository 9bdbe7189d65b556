"""A calibration of a running site: the fusion center times the claps, and this leads the user."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from protocol.building import described
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.simulation import Point
from sonomesh.live.client import Client
from sonomesh.live.requests import Progress

MOST_NAMED = 3  # nodes that were not heard: more are out of the claps' reach


def check_nodes(layout: Layout, cure: str) -> None:
    if (placed := len(layout.known_positions)) < layout.nodes_needed:
        raise InputError(
            f"The site has {placed} of the {layout.nodes_needed} placed nodes needed: {cure}."
        )


def check_position(layout: Layout, position: Point, called: str) -> None:
    if layout.floor_plan and not layout.floor_plan.contains(position):
        raise InputError(
            f"{called} is outside {described(layout.floor_plan)}: "
            "give metres from the same origin as the nodes' positions."
        )


def calibrate_site(
    client: Client,
    position: Point,
    should_stop: Callable[[], bool],
    clapping: AbstractContextManager[None] | None = None,
) -> Progress:
    """Wait for the nodes, and then for enough claps. `clapping` is entered for as long as that."""
    progress = client.wait_for_nodes(should_stop)
    if progress.shared_clock:
        return progress
    with clapping or nullcontext():
        return _listen(client, position, should_stop)


def outcome(progress: Progress, saved_in: Path | None = None) -> str:
    if not (errors_us := progress.errors_us):
        return "The nodes share one clock, so they need no calibration."
    saved = f", and saved {saved_in}" if saved_in else ""
    return f"Calibrated {len(errors_us)} nodes to {max(errors_us.values()):.0f} µs{saved}."


def unheard(progress: Progress, layout: Layout) -> list[str]:
    return [name for name in layout.names if name not in (progress.errors_us or progress.up)]


def unheard_note(missing: list[str]) -> str | None:
    """What to do about the nodes that a calibration left out."""
    if len(missing) > MOST_NAMED:
        cure = "calibrate in their part of the site too"
        return f"{len(missing)} nodes are not synchronised yet: {cure}."
    return f"Not heard: {', '.join(missing)}. Any sound will synchronise them." if missing else None


def _listen(client: Client, position: Point, should_stop: Callable[[], bool]) -> Progress:
    claps, (x, y, z) = 0, position
    client.tell(f"Clap about once a second, with your hands at x {x:g}, y {y:g}, z {z:g} m.")
    client.tell("Keep the room quiet, and clap where every microphone can see your hands.")
    for progress in client.follow(should_stop, claps_at=position):
        if progress.claps > claps:
            claps = progress.claps
            client.tell(f"Clap {claps} heard.")
        if progress.errors_us:
            return progress
    raise InputError(
        f"Only {claps} claps agreed, so nothing has changed; clap louder and at one position, and "
        "check each level with `sonomesh devices`."
    )
