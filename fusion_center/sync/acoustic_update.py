"""What one sound says of the clocks: its arrivals must fit one place, a new one or the last.

Beside the clocks, the filter holds the talker's place, the errors of the microphones' stated
places and of the speed of sound, and how the echoes at this place lean on each arrival.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fusion_center.localization.gcc import PLACE_ERROR_M
from fusion_center.sync.clock_model import ClockModel
from fusion_center.sync.kalman import Gaussian, Key
from fusion_center.tdoa.multilateration import directions, multilaterate
from fusion_center.tdoa.onset_alignment import Sound
from protocol.arrays import Flags, Floats
from protocol.layout import Layout

# Deviations.
NOISE_S = 12e-6  # of an arrival, as measured on simulated speech
WALKING_S = 18e-6  # at a new place, whose source may be passing through
LEAN_S = 6e-6  # more, that stays with a place
SWAY_M = 0.035  # of a seated talker's mouth: 2 cm, and more as it is slow
CREEP_M = 0.002  # of the seat itself, from one sound to the next
NEW_PLACE_M = 1.0  # about its first fit: wide, so that the arrivals decide
HEIGHT_M = 0.05  # about the height that a site gives
SLOWNESS = 0.004  # of sound: 2.5 °C
FREE_S = 0.1  # of what is not known at all: when the sound was made, or a wrong arrival

OUTLIER = 3.5  # deviations
NEAR_MISS_S = 0.3e-3  # an outlier this near is no echo: it counts, but for less
SAME_PLACE_M = 0.3  # further off, that is not worth trying
OTHER_CHOICE_M = 0.06  # a later peak this near to the expected arrival is the direct sound
PLACE: list[Key] = [("talker", axis) for axis in range(3)]
SLOWNESS_KEY: Key = ("slowness", 0)
AXES = "xyz"


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """One way to explain a sound, and the belief that would follow from it."""

    state: Gaussian
    fits: Flags  # for each of the sound's nodes
    misses_s: Floats  # against what the other nodes' arrivals foretell
    is_new_place: bool
    cost: float  # −2 ln of its likelihood

    @property
    def point(self) -> Floats:
        return self.state.means(PLACE)

    def is_near(self, place: Floats) -> bool:
        return math.dist(self.point, place) < SAME_PLACE_M


def explain(
    model: ClockModel, sound: Sound, layout: Layout, anchors: Collection[str]
) -> Hypothesis:
    """The likelier account. The nodes in `anchors` have clocks good enough to find its place."""
    places, ranges_m = _ranges(model, sound, layout)
    anchored = np.array([name in anchors for name in sound.names])
    seat = model.state.means(PLACE) if PLACE[0] in model.state.keys else None
    point = multilaterate(places[anchored], ranges_m[anchored, 0], layout, seat)
    accounts = [_account(model, sound, layout, anchored, point, NEW_PLACE_M)]
    barely_fixed = anchored.sum() <= layout.nodes_needed + 1  # then the point may be far off
    if seat is not None and (barely_fixed or math.dist(seat, point) < SAME_PLACE_M):
        accounts.append(_account(model, sound, layout, anchored, seat, None))
    return min(accounts, key=lambda account: account.cost)


def explain_at(
    model: ClockModel, sound: Sound, layout: Layout, point: Floats, error_m: float | None
) -> Hypothesis:
    """The account of a sound from a place known to `error_m`; with None, the same place again."""
    return _account(model, sound, layout, np.zeros(len(sound.names), bool), point, error_m)


def fade_geometry(model: ClockModel, kept: float) -> None:
    """Forget a little of what sounds have told of the microphones' places and sound's speed."""
    places: dict[Key, float] = {(a, name): PLACE_ERROR_M for a in AXES for name in model.clocks}
    model.state.fade({**places, SLOWNESS_KEY: SLOWNESS}, kept)


def _ranges(model: ClockModel, sound: Sound, layout: Layout) -> tuple[Floats, Floats]:
    """The microphones' places, and each choice of arrival as a distance, up to a common term."""
    times_s = sound.choices_s + model.offsets_s(sound.clocks, sound.time_s)[:, None]
    return layout.places_of(sound.names), times_s * layout.speed_of_sound


def _account(
    model: ClockModel,
    sound: Sound,
    layout: Layout,
    anchored: Flags,
    point: Floats,
    error_m: float | None,
) -> Hypothesis:
    places, ranges_m = _ranges(model, sound, layout)
    rays, distances_m = directions(point, places)
    misses_s = _chosen_misses_m(ranges_m - distances_m[:, None], anchored) / layout.speed_of_sound
    slopes, flights_s = rays / layout.speed_of_sound, distances_m / layout.speed_of_sound

    state = _prior(model, layout, point, error_m)
    rows = state.rows(_arrival_sums(model, sound, slopes, flights_s))
    # The misses already hold the offsets and the point, but none of the small corrections.
    small = np.array([key[0] not in ("offset", "drift", "talker") for key in state.keys])
    misses_s -= rows[:, small] @ state.mean[small]
    misses_s -= slopes @ (state.means(PLACE) - point)
    own_s = NOISE_S if error_m is None or sound.is_clap else WALKING_S
    noise = own_s**2 * np.eye(len(rows)) + SWAY_M**2 * slopes @ slopes.T + FREE_S**2
    if error_m is not None:
        _allow_for_curvature(state, sound, rows, noise, distances_m * layout.speed_of_sound)
    fits, lone_s, cost = _sift(rows @ state.covariance @ rows.T + noise, misses_s)
    # Were near misses dropped, a filter that had gone a little wrong would never come back.
    doubts_s = np.where(np.abs(lone_s) < NEAR_MISS_S, lone_s / 2, FREE_S) * ~fits
    state.update(rows, misses_s + rows @ state.mean, noise + np.diag(doubts_s**2))
    return Hypothesis(state, fits, lone_s, error_m is not None, cost)


def _chosen_misses_m(misses_m: Floats, anchored: Flags) -> Floats:
    """Of each node's first choice; or, where its clock is good, of a choice that fits closely."""
    references = anchored if anchored.any() else ~anchored
    misses_m = misses_m - np.median(misses_m[references, 0])
    fits_closely = anchored & (np.abs(misses_m).min(axis=1) < OTHER_CHOICE_M)
    choices = np.where(fits_closely, np.abs(misses_m).argmin(axis=1), 0)
    return np.asarray(misses_m[np.arange(len(misses_m)), choices])


def _arrival_sums(
    model: ClockModel, sound: Sound, slopes: Floats, flights_s: Floats
) -> list[dict[Key, float]]:
    """How each arrival moves with each state; `slopes` are by the talker's place, in s/m."""
    sums = []
    for name, clock, slope, flight_s in zip(
        sound.names, sound.clocks, slopes, flights_s, strict=True
    ):
        offset = {key: -weight for key, weight in model.offset_sum(clock, sound.time_s).items()}
        talker = dict(zip(PLACE, slope, strict=True))
        microphone = {(axis, name): -part for axis, part in zip(AXES, slope, strict=True)}
        sums.append(offset | talker | microphone | {("lean", name): 1.0, SLOWNESS_KEY: flight_s})
    return sums


def _allow_for_curvature(
    state: Gaussian, sound: Sound, rows: Floats, noise: Floats, spans: Floats
) -> None:
    """Where the clocks leave a place vague, straight rays are wrong by an amount that stays."""
    place = state.at(PLACE)
    shared = rows @ state.covariance[:, place]
    known = shared.T @ np.linalg.solve(rows @ state.covariance @ rows.T + noise, shared)
    vague_m2 = np.trace(state.covariance[np.ix_(place, place)] - known)
    for name, span in zip(sound.names, spans, strict=True):
        state.loosen({("lean", name): vague_m2 / (2 * span)})


def _prior(model: ClockModel, layout: Layout, point: Floats, error_m: float | None) -> Gaussian:
    """A copy of the belief, with the talker at a new place or still at the last."""
    state = model.state.copy()
    if SLOWNESS_KEY not in state.keys:
        state.reset(SLOWNESS_KEY, 0, SLOWNESS)
    for name in model.clocks:
        if error_m is not None or ("lean", name) not in state.keys:
            state.reset(("lean", name), 0, LEAN_S)
        if (AXES[0], name) not in state.keys:
            for axis in AXES:
                state.reset((axis, name), 0, PLACE_ERROR_M)
    for key, value in zip(PLACE, point, strict=True):
        if error_m is None:
            state.loosen({key: CREEP_M})
        else:
            given = key == PLACE[2] and layout.height is not None
            state.reset(key, value, min(error_m, HEIGHT_M) if given else error_m)
    return state


def _sift(covariance: Floats, misses: Floats) -> tuple[Flags, Floats, float]:
    """Set aside the worst miss until the rest agree: which are left, each one's own, the cost."""
    fits = np.ones(len(misses), bool)
    while True:
        loosened = covariance + np.diag(FREE_S**2 * ~fits)
        inverse = np.linalg.inv(np.linalg.cholesky(loosened))
        white = inverse @ misses
        pulls, norms = white @ inverse, np.linalg.norm(inverse, axis=0)
        deviations = np.abs(pulls) / norms * fits
        if deviations.max() < OUTLIER or fits.sum() == 1:
            cost = float(white @ white - 2 * np.log(inverse.diagonal()).sum())
            return fits, pulls / norms**2, cost
        fits[deviations.argmax()] = False
