"""`sonomesh.plan`: what given and proposed microphones will achieve over the floor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from protocol.arrays import Floats
from protocol.building import RoomsLike, checked_rooms, rooms_of
from protocol.errors import InputError
from protocol.layout import Layout
from sonomesh.planning.model import RT60_S, Acoustics, predict
from sonomesh.planning.mounts import grid
from sonomesh.planning.search import TALKERS, best_addition, propose
from sonomesh.planning.talkers import Talkers, spread_over, standing_at

USUAL_NODES = 8  # for each room
MOST_PROPOSED = 64
RT60S_S = (0.1, 5.0)
MAP_CELLS = 1200
POSES = 64  # of a talker in each cell


class Forecast(NamedTuple):
    """The predicted share of talkers that get a position within 0.2 m, and its median error.

    `error_m` is `None` where there are too few microphones for any position.
    """

    hit_rate: float
    error_m: float | None


@dataclass(frozen=True, eq=False)
class Coverage:
    """What `plan` predicts for two seconds of speech, from a talker who faces any way.

    Attributes:
        layout: The room and its microphones: the given ones, then the proposed ones.
        proposed: How many of them are proposed.
        overall: The `Forecast` for the whole floor, but for the half metre along the walls.
        rooms: The same for each room, if the rooms have names.
        x: The x of the map's cells in metres, `(nx,)`.
        y: Their y, `(ny,)`.
        hit_rates: The chance of a hit in each cell, `(nx, ny)`; NaN off the floor.
        errors_m: A hit's median error in each cell; NaN also where there is no position.
        next_position: Where one more microphone would help most, or `None` if no mount is free.
        with_next: `overall` with that one.
    """

    layout: Layout
    proposed: int
    overall: Forecast
    rooms: dict[str, Forecast]
    x: Floats
    y: Floats
    hit_rates: Floats
    errors_m: Floats
    next_position: tuple[float, float, float] | None
    with_next: Forecast


def plan(
    room: RoomsLike,
    nodes: int | None = None,
    microphones: ArrayLike = (),
    *,
    names: Sequence[str] | None = None,
    height: float | None = None,
    rt60_s: float = RT60_S,
    ceiling: bool = True,
) -> Coverage:
    """Propose where microphones go, or judge those that are given, before any sound.

    Args:
        room: Length, width and height in metres, a `Room`, or a dict of several by name.
        nodes: How many microphones there will be in all; at most 64 are proposed. By default,
            just the given ones, or with none of those, 8 for each room.
        microphones: Positions `(microphones, 3)` in metres, which stay where they are.
        names: Of those. Others are called `mic1`, `mic2` and so on.
        height: The sources' z in metres, if the solver will be told it.
        rt60_s: The reverberation time, from 0.1 to 5 s.
        ceiling: Whether a microphone may go on the ceiling. Otherwise all are on walls.

    Raises:
        InputError: If an argument cannot be used. The message says what to change.

    >>> coverage = plan((6, 5, 2.6), nodes=6)
    >>> coverage.layout.microphones.shape, coverage.with_next.hit_rate > coverage.overall.hit_rate
    ((6, 3), True)
    """
    try:
        given = np.array(microphones, dtype=float)
    except (TypeError, ValueError):
        raise InputError("Give the microphones as rows of x, y and z, in metres.") from None
    given = np.atleast_2d(given) if given.size else np.empty((0, 3))
    names = _new_names((), len(given)) if names is None else tuple(names)
    if len(names) != len(given):
        raise InputError(
            f"There are {len(names)} names for {len(given)} microphones: give one each."
        )
    layout = Layout(names, given, checked_rooms(room), height)
    return coverage_of(
        completed(layout, nodes, rt60_s, ceiling=ceiling), len(names), rt60_s, ceiling
    )


def completed(layout: Layout, nodes: int | None, rt60_s: float, *, ceiling: bool) -> Layout:
    """With proposed microphones after its own, so that it has `nodes`."""
    rooms, given = _acoustics(layout, rt60_s), _by_room(layout)
    own = len(layout.names)
    nodes = (own or USUAL_NODES * len(rooms)) if nodes is None else nodes
    if own and nodes == own:
        return layout
    least = own + sum(max(layout.nodes_needed - len(each), 0) for each in given)
    if least > own + MOST_PROPOSED:
        raise InputError(f"These rooms need over {MOST_PROPOSED} more nodes: plan a few at a time.")
    if nodes not in range(least, own + MOST_PROPOSED + 1):
        raise InputError(
            f"Cannot plan for {nodes} nodes: give from {least} to {own + MOST_PROPOSED} in all, as "
            f"{own} are placed and a room needs {layout.nodes_needed}."
        )
    new = np.vstack(propose(rooms, given, int(nodes) - own, layout.nodes_needed, ceiling=ceiling))
    names = layout.names + _new_names(layout.names, len(new))
    return replace(layout, names=names, microphones=np.vstack([layout.microphones, new]))


def coverage_of(layout: Layout, given: int, rt60_s: float, ceiling: bool) -> Coverage:
    """Of a layout whose first `given` microphones were not proposed."""
    rooms, placed, needed = _acoustics(layout, rt60_s), _by_room(layout), layout.nodes_needed
    floor = layout.space.floor
    x, y = grid(floor, (floor.envelope.area / MAP_CELLS) ** 0.5)
    cells = np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)
    maps = np.full((2, len(x), len(y)), np.nan)
    for acoustics, own in zip(rooms, placed, strict=True):
        inside = shapely.intersects_xy(acoustics.room.region.floor, x[:, None], y)
        talkers = standing_at(cells[inside], acoustics.room, layout.height, POSES)
        maps[:, inside] = _averaged(acoustics, own, talkers, needed, POSES)

    def forecast(number: int, microphones: Floats) -> Floats:
        talkers = spread_over(rooms[number].room, layout.height, TALKERS)
        return _averaged(rooms[number], microphones, talkers, needed, TALKERS)[:, 0]

    now = np.array([forecast(number, own) for number, own in enumerate(placed)])
    offers = (best_addition(*pair, ceiling=ceiling) for pair in zip(rooms, placed, strict=True))
    free = {number: offer for number, offer in enumerate(offers) if offer}
    later, position = now.copy(), None
    if free:
        number = max(free, key=lambda number: free[number].gain_m2)
        later[number] = forecast(number, np.vstack([placed[number], free[number].position]))
        position = tuple(free[number].position.tolist())
    areas_m2 = np.array([acoustics.room.region.floor.area for acoustics in rooms])
    return Coverage(
        layout=layout,
        proposed=len(layout.names) - given,
        overall=_pooled(now, areas_m2),
        rooms={
            r.name: _pooled(now[[n]], areas_m2[[n]]) for n, r in enumerate(layout.rooms) if r.name
        },
        x=x,
        y=y,
        hit_rates=maps[0],
        errors_m=maps[1],
        next_position=position,
        with_next=_pooled(later, areas_m2),
    )


def _averaged(
    acoustics: Acoustics, microphones: Floats, talkers: Talkers, needed: int, each: int
) -> Floats:
    """As `Prediction.averaged`, but the solver tries nothing with fewer than it needs."""
    if len(microphones) < needed:
        return np.tile([[0], [np.nan]], len(talkers.positions) // each)
    return predict(acoustics, microphones, talkers).averaged(each)


def _pooled(forecasts: Floats, areas_m2: Floats) -> Forecast:
    """Of rooms' hit rates and errors, `(rooms, 2)`."""
    hit_m2 = forecasts[:, 0] * areas_m2
    error_m = float(np.nansum(forecasts[:, 1] * hit_m2) / hit_m2.sum()) if hit_m2.any() else None
    return Forecast(float(hit_m2.sum() / areas_m2.sum()), error_m)


def _acoustics(layout: Layout, rt60_s: float) -> list[Acoustics]:
    if layout.room is None:
        raise InputError("A plan needs a room: give its sides or its outline.")
    shortest_s, longest_s = RT60S_S
    if not shortest_s <= rt60_s <= longest_s:
        raise InputError(
            f"The RT60 is {rt60_s:g}: give seconds, from {shortest_s:g} to {longest_s:g}."
        )
    return [Acoustics(room, layout.height, rt60_s) for room in rooms_of(layout.room).values()]


def _by_room(layout: Layout) -> list[Floats]:
    return [room.layout.known_positions for room in layout.rooms]


def _new_names(taken: Sequence[str], wanted: int) -> tuple[str, ...]:
    folded = {name.casefold() for name in taken}
    numbered = (f"mic{number}" for number in count(len(taken) + 1))
    return tuple(islice((name for name in numbered if name not in folded), wanted))
