"""Chooses among the mounts: greedily, then by exchange (Fedorov, Theory of Optimal Experiments)."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from protocol.arrays import Floats
from protocol.errors import InputError
from sonomesh.planning.model import Acoustics, Prediction, information, summed_information
from sonomesh.planning.mounts import mounts
from sonomesh.planning.talkers import Talkers, spread_over

TALKERS = 512  # with fewer, the choice fits the talkers drawn and not the room
APART_M = 0.3  # two microphones that are nearer hear the same
EXCHANGE_ROUNDS = 2


class Addition(NamedTuple):
    """Where one more microphone helps most, and the floor that it gains for hits, in m²."""

    position: Floats
    gain_m2: float


def best_addition(acoustics: Acoustics, microphones: Floats, *, ceiling: bool) -> Addition | None:
    """To these `(microphones, 3)` in one room; `None` if no mount is free."""
    talkers, positions, offered = _offers(acoustics, ceiling)
    given = summed_information(acoustics, microphones, talkers)
    is_free = (cdist(positions, microphones) >= APART_M).all(axis=1)
    if not is_free.any():
        return None
    rates = Prediction.of(acoustics, given[:, None] + offered).hit.mean(axis=1)
    best = np.where(is_free, rates, -1).argmax()
    gain = rates[best] - Prediction.of(acoustics, given).hit.mean()
    return Addition(positions[best], float(gain * acoustics.room.region.floor.area))


def propose(
    rooms: Sequence[Acoustics], given: Sequence[Floats], count: int, least: int, *, ceiling: bool
) -> list[Floats]:
    """For each room, its share of `count` new positions. Each is first brought up to `least`."""
    placed = [*given]
    offers = [best_addition(*pair, ceiling=ceiling) for pair in zip(rooms, placed, strict=True)]
    for _ in range(count):
        free = {number: offer for number, offer in enumerate(offers) if offer}
        if not free:
            raise InputError(f"There is no room to mount {count} more microphones: give fewer.")
        _, _, number = max((len(placed[n]) < least, offer.gain_m2, n) for n, offer in free.items())
        placed[number] = np.vstack([placed[number], free[number].position])
        offers[number] = best_addition(rooms[number], placed[number], ceiling=ceiling)
    return [
        _exchanged(room, own, len(kept), ceiling)
        for room, own, kept in zip(rooms, placed, given, strict=True)
    ]


def _exchanged(acoustics: Acoustics, placed: Floats, kept: int, ceiling: bool) -> Floats:
    """All but the first `kept`, each in turn moved to where it is best beside the others."""
    placed = placed.copy()
    for row in [*range(kept, len(placed))] * EXCHANGE_ROUNDS:
        if better := best_addition(acoustics, np.delete(placed, row, axis=0), ceiling=ceiling):
            placed[row] = better.position
    new = placed[kept:]
    east, north = (new[:, :2] - acoustics.room.region.middle).T
    return np.asarray(new[np.arctan2(north, east).argsort()])  # as one walks round the room


@lru_cache(maxsize=2)  # each holds 12 MB
def _offers(acoustics: Acoustics, ceiling: bool) -> tuple[Talkers, Floats, Floats]:
    talkers = spread_over(acoustics.room, acoustics.height, TALKERS)
    positions = mounts(acoustics.room, ceiling=ceiling)
    return talkers, positions, information(acoustics, positions, talkers)
