"""Three ways to a lock: claps at a known place, stored delays, or sound from many places."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fusion_center.sync.acoustic_update import FREE_S, NOISE_S, SAME_PLACE_M, explain_at
from fusion_center.sync.clock_model import DRIFT
from fusion_center.sync.state import TRUSTED, SyncState
from fusion_center.sync.storage import KnownDelay
from fusion_center.tdoa.acceptance import Solution
from fusion_center.tdoa.observations import LEAST_DRIFT, Arrivals
from fusion_center.tdoa.onset_alignment import Sound
from protocol.arrays import Floats
from protocol.layout import Layout

CLAPS = 5  # that agree: enough to outvote an echo at any node, and to show the drifts
MOST_CLAPS = 10  # then a node that heard too few is left to learn from later sound
FEWEST_JUDGES = 3  # nodes that earlier claps have timed, to tell a stray sound from a clap
AGREEING_SHARE = 2 / 3  # of those; the rest may have picked an echo
CLAP_PLACE_M = 0.03  # how well a person can tell where their hands meet
REOPENED_S = 100e-6  # how much a capture delay that counts as unchanged may differ
TELLING_S = 0.25e-3  # with clocks known less well, wrong delays would fit by chance
SPARE_EQUATIONS = 3  # over different places, before stored delays are believed
STALE_MISFITS = 4  # sounds that fit no place, before stored delays are given up


@dataclass(frozen=True, eq=False)
class Clapping:
    """The claps that agree so far, the nodes that they have fixed, and the lock that they give."""

    claps: int
    fixed: list[str]
    lock: SyncState

    def is_done(self, heard: Collection[str], layout: Layout) -> bool:
        complete = self.claps >= MOST_CLAPS or set(heard) <= set(self.fixed)
        return self.claps >= CLAPS and complete and len(self.fixed) >= layout.nodes_needed


def from_claps(lock: SyncState, claps: Sequence[Sound], layout: Layout, place: Floats) -> Clapping:
    """Any one may be a stray sound from elsewhere, so each recent one is tried as the first."""
    best = Clapping(0, [], lock)
    for first in range(len(claps)):
        if len(claps) - first > best.claps:
            best = max(best, _clapping(lock, claps[first:], layout, place), key=lambda c: c.claps)
    return best


def _clapping(lock: SyncState, claps: Sequence[Sound], layout: Layout, place: Floats) -> Clapping:
    lock = lock.unlocked()
    count = 0
    for clap in claps:
        account = explain_at(lock.model, clap, layout, place, None if count else CLAP_PLACE_M)
        known = np.array([lock.credit[clock] > 0 for clock in clap.clocks])
        agrees = known.sum() >= FEWEST_JUDGES and account.fits[known].mean() > AGREEING_SHARE
        if agrees or not count:
            lock.accept(clap, account)
            count += 1
    return Clapping(count, list(lock.confirmed()), lock)


def from_delays(
    lock: SyncState, delays: Mapping[str, KnownDelay], sounds: Sequence[Sound], layout: Layout
) -> SyncState | Literal["stale"] | None:
    """The lock that stored capture delays give, if these sounds bear it out; None till then."""
    lock, names = _assuming(lock, delays)
    places: list[Floats] = []
    spare = misfits = fits = 0
    for sound in sounds:
        anchors = [name for name in lock.trusted(sound.names, layout) if name in names]
        if len(anchors) <= layout.nodes_needed:
            continue
        if (account := lock.follow(sound, layout, anchors)) is None:
            misfits += 1
            continue
        fits += 1
        if all(math.dist(account.point, place) > SAME_PLACE_M for place in places):
            places.append(account.point)
            wrong = int(np.count_nonzero(~account.fits))
            spare += len(anchors) - 2 * wrong - layout.nodes_needed
    if spare >= SPARE_EQUATIONS and fits >= max(TRUSTED, 2 * misfits):
        return lock
    return "stale" if misfits >= max(STALE_MISFITS, fits) else None


def _assuming(lock: SyncState, delays: Mapping[str, KnownDelay]) -> tuple[SyncState, list[str]]:
    """A copy that takes the delays on trust, and the nodes that they would bring into step."""
    lock = lock.unlocked()
    state = lock.model.state
    errors_s = np.hypot([known.error_s for known in delays.values()], REOPENED_S)
    values_s = np.array([known.delay_s for known in delays.values()])
    rows = state.rows([{("delay", name): 1.0} for name in delays])
    state.update(rows, values_s, np.diag(errors_s**2) + FREE_S**2)  # up to a common term
    names = lock.in_step(list(delays), math.sqrt(2) * TELLING_S)
    lock.vouch_for(lock.model.clocks[name] for name in names)
    return lock, names


def from_solution(lock: SyncState, arrivals: Arrivals, solution: Solution) -> SyncState:
    """The lock that the batch solver found, on arrivals that were taken with this model."""
    lock = lock.unlocked()
    model = lock.model
    clocks = [model.clocks[name] for name in arrivals.names]
    sums = [model.offset_sum(clock, arrivals.time_s) for clock in clocks]
    sums += [{("drift", clock): 1.0} for clock in clocks]
    rows = model.state.rows(sums)
    values = rows @ model.state.mean + np.concatenate([solution.offsets_s, solution.drifts])
    # Sound tells nothing of an offset or a drift that all the clocks share.
    common = np.kron(np.diag([FREE_S, DRIFT]) ** 2, np.ones((len(clocks),) * 2))
    floor = np.diag(np.repeat([NOISE_S, LEAST_DRIFT], len(clocks)) ** 2)
    model.state.update(rows, values, solution.clock_covariance + common + floor)
    lock.vouch_for(clocks)
    return lock
