"""The extended Kalman filter's update from one sound, whose TDOAs must fit one source position.

Beside the clocks, the filter holds the source's position, the errors of the microphones' stated
positions and of the speed of sound, and the bias that this position's echoes give each arrival.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fusion_center.sync import echo_update
from fusion_center.sync.clock_model import KINDS, ClockModel
from fusion_center.sync.kalman import KalmanFilter, Key
from fusion_center.tdoa.least_squares import directions
from fusion_center.tdoa.multilateration import multilaterate
from fusion_center.tdoa.observations import Observation
from protocol.arrays import Flags, Floats
from protocol.layout import Layout

# Standard deviations.
NOISE_S = 25e-6  # of an arrival of speech among furniture
WALKING_S = 30e-6  # at a new position, whose source may be passing through
BIAS_S = 35e-6  # more, that stays with a position: a shelf's echo merges with the peak
SWAY_M = 0.035  # of a seated talker's mouth: 2 cm, and more as it is slow
CREEP_M = 0.002  # of the seat itself, from one sound to the next
NEW_POSITION_M = 1.0  # about its first fit: that rests on the clocks, so it must not confirm them
MICROPHONE_M = 0.01  # of a position in a fit whose clocks take up the rest of its error
HEIGHT_M = 0.05  # about the height that a site gives
SLOWNESS = 0.004  # of sound, relative: 2.5 °C
UNKNOWN_S = 0.1  # of what is not known at all: the time of emission, or an outlier

OUTLIER_Z = 3.5
DETOUR_Z = 2.0  # the same for a late arrival that may have bent round furniture
NEAR_OUTLIER_S = 0.3e-3  # an outlier this near is no echo: it counts, but for less
SAME_POSITION_M = 0.3  # further off, the last position is not worth trying
OTHER_PEAK_M = 0.06  # a later peak this near to the expected arrival is the direct sound
SOURCE = ("source x", "source y", "source z")  # the kinds of state of a subarray's source


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """One way to explain a sound. It is weighed on a copy of the few states that it involves."""

    position: Floats
    inliers: Flags  # for each of the sound's nodes
    detours: Flags  # the outliers that may only be hidden from this position
    residuals_s: Floats  # leave-one-out: against what the other nodes' arrivals predict
    is_new_position: bool
    cost: float  # −2 ln of its likelihood
    geometry: dict[Key, float]  # the prior standard deviations of the errors of what is stated
    update: Callable[[KalmanFilter], None]  # applies it to the whole filter

    def is_near(self, position: Floats) -> bool:
        return math.dist(self.position, position) < SAME_POSITION_M


def explain(
    model: ClockModel,
    sound: Observation,
    layout: Layout,
    anchors: Collection[str],
    located: Floats | None = None,
    in_view: Collection[str] = (),
) -> Hypothesis:
    """The likelier of a new position and the last. Unless it is `located`, `anchors` find one.

    The nodes `in_view` have fitted the last position, so nothing hides it from them.
    """
    anchored, source = np.array([name in anchors for name in sound.names]), _source(sound)
    last = model.filter.marginal(source).mean if source[0] in model.filter.keys else None
    barely_fixed = located is None and anchored.sum() <= layout.nodes_needed + 1  # so maybe far off
    if (point := located) is None:
        ranges_m = candidate_ranges_m(model, sound, layout)[anchored, 0]
        point = multilaterate(layout.positions_of(sound.names)[anchored], ranges_m, layout, last)
    hypotheses = [explain_at(model, sound, layout, point, NEW_POSITION_M, anchors)]
    if last is not None and (barely_fixed or math.dist(last, point) < SAME_POSITION_M):
        hypotheses.append(explain_at(model, sound, layout, last, None, anchors, in_view))
    return min(hypotheses, key=lambda hypothesis: hypothesis.cost)


def explain_at(
    model: ClockModel,
    sound: Observation,
    layout: Layout,
    point: Floats,
    std_m: float | None,
    anchors: Collection[str] = (),
    in_view: Collection[str] = (),
) -> Hypothesis:
    """That the sound came from a point known to `std_m`; with None, from the last one again."""
    speed_m_s, anchored = layout.speed_of_sound, np.array([n in anchors for n in sound.names])
    rays, distances_m = directions(point, layout.positions_of(sound.names))
    slopes, source = rays / speed_m_s, _source(sound)
    jacobian = _jacobian(model, sound, slopes, distances_m / speed_m_s)
    involved = {key: None for row in jacobian for key in row if key in model.filter.keys}
    kalman = model.filter.marginal(involved)
    _predict(kalman, sound, layout, point, std_m)
    rows = kalman.rows(jacobian)

    residuals_m = candidate_ranges_m(model, sound, layout) - distances_m[:, None]
    innovation_s = _best_candidates_m(residuals_m, anchored) / speed_m_s
    # That already holds the offsets and the point, but none of the small corrections.
    small = np.array([kind not in KINDS + SOURCE for kind, _ in kalman.keys])
    innovation_s -= rows[:, small] @ kalman.mean[small]
    innovation_s -= slopes @ (kalman.marginal(source).mean - point)
    own_s = NOISE_S if std_m is None or sound.is_clap else WALKING_S
    noise = own_s**2 * np.eye(len(rows)) + SWAY_M**2 * slopes @ slopes.T + UNKNOWN_S**2
    # A vague position leaves an error of linearisation, which stays.
    variance_m2 = 0 if std_m is None else _posterior_variance_m2(kalman, source, rows, noise)
    biases = [("bias", name) for name in sound.names]
    curvature_s2 = (variance_m2 / (2 * distances_m * speed_m_s)) ** 2
    kalman.add_variances(biases, curvature_s2)

    may_be_hidden = anchored & [name not in in_view for name in sound.names]
    spread = rows @ kalman.covariance @ rows.T + noise
    inliers, residuals_s, cost = _gate(innovation_s, spread, may_be_hidden)
    detours = may_be_hidden & ~inliers & (residuals_s > 0)
    # Were near outliers dropped, a filter that had gone a little wrong would never come back.
    is_near = (np.abs(residuals_s) < NEAR_OUTLIER_S) & ~detours
    stds_s = np.where(is_near, residuals_s / 2, UNKNOWN_S) * ~inliers
    noise += np.diag(stds_s**2)
    kalman.update(rows, innovation_s, noise)

    def update(whole: KalmanFilter) -> None:
        _predict(whole, sound, layout, point, std_m)
        whole.add_variances(biases, curvature_s2)
        whole.update(whole.rows(jacobian), innovation_s, noise)
        echo_update.update(whole, sound.without([*compress(sound.names, ~inliers)]), source, layout)

    position, geometry = kalman.marginal(source).mean, _geometry_stds(sound, layout)
    return Hypothesis(
        position, inliers, detours, residuals_s, std_m is not None, cost, geometry, update
    )


def candidate_ranges_m(model: ClockModel, sound: Observation, layout: Layout) -> Floats:
    """Each candidate arrival as a distance, up to a common term."""
    offsets_s = model.offsets_s(sound.clocks, sound.time_s)
    return (sound.candidates_s + offsets_s[:, None]) * layout.speed_of_sound


def _source(sound: Observation) -> list[Key]:
    return [(kind, sound.subarray) for kind in SOURCE]


def _geometry_stds(sound: Observation, layout: Layout) -> dict[Key, float]:
    microphones = [(axis, name) for name in sound.names for axis in "xyz"]
    error_m = max(layout.position_error_m, MICROPHONE_M)
    return {("slowness", sound.subarray): SLOWNESS, **dict.fromkeys(microphones, error_m)}


def _best_candidates_m(residuals_m: Floats, anchored: Flags) -> Floats:
    """Of each node's first candidate; or, where its clock is good, of one that fits closely."""
    residuals_m = residuals_m - np.median(residuals_m[anchored if anchored.any() else ~anchored, 0])
    fits_closely = anchored & (np.abs(residuals_m).min(axis=1) < OTHER_PEAK_M)
    chosen = np.where(fits_closely, np.abs(residuals_m).argmin(axis=1), 0)
    return np.asarray(residuals_m[np.arange(len(chosen)), chosen])


def _jacobian(
    model: ClockModel, sound: Observation, slopes: Floats, flights_s: Floats
) -> list[dict[Key, float]]:
    """How each arrival moves with each state; `slopes` are by the source's position, in s/m."""
    return [
        {key: -weight for key, weight in model.offset_weights(clock, sound.time_s).items()}
        | dict(zip(_source(sound), slopes[row], strict=True))
        | {(axis, name): -slope for axis, slope in zip("xyz", slopes[row], strict=True)}
        | {("bias", name): 1.0, ("slowness", sound.subarray): flights_s[row]}
        for row, (name, clock) in enumerate(zip(sound.names, sound.clocks, strict=True))
    ]


def _posterior_variance_m2(
    kalman: KalmanFilter, keys: list[Key], rows: Floats, noise: Floats
) -> float:
    """The trace of the source's covariance, were all these arrivals used."""
    source = kalman.indices(keys)
    cross = rows @ kalman.covariance[:, source]
    explained = cross.T @ np.linalg.solve(rows @ kalman.covariance @ rows.T + noise, cross)
    return float(np.trace(kalman.covariance[np.ix_(source, source)] - explained))


def _predict(
    kalman: KalmanFilter, sound: Observation, layout: Layout, point: Floats, std_m: float | None
) -> None:
    """Add the states that are missing, and put the source at a new position or leave it."""
    stds = _geometry_stds(sound, layout) | {("bias", name): BIAS_S for name in sound.names}
    priors = {key: (0.0, std) for key, std in stds.items() if key not in kalman.keys}
    if std_m is None:
        kalman.add_variances(_source(sound), CREEP_M**2)
    else:
        stds_m = std_m, std_m, std_m if layout.height is None else min(std_m, HEIGHT_M)
        priors |= zip(_source(sound), zip(point, stds_m, strict=True), strict=True)
        biases = (("bias", name) for name in layout.names)
        priors |= {key: (0.0, BIAS_S) for key in biases if key in kalman.keys}
    kalman.reset(priors)


def _gate(
    innovation: Floats, covariance: Floats, may_be_hidden: Flags
) -> tuple[Flags, Floats, float]:
    """Reject the worst arrival until the rest agree (Baarda's data snooping, 1968).

    Gives the inliers, each arrival's leave-one-out residual, and −2 ln of the likelihood.
    """
    inliers = np.ones(len(innovation), bool)
    while True:
        whitener = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(UNKNOWN_S**2 * ~inliers)))
        white, norms = whitener @ innovation, np.linalg.norm(whitener, axis=0)
        z_scores = white @ whitener / norms
        excess = np.abs(z_scores) / np.where(may_be_hidden & (z_scores > 0), DETOUR_Z, OUTLIER_Z)
        if excess[inliers].max() < 1 or inliers.sum() == 1:
            cost = float(white @ white - 2 * np.log(whitener.diagonal()).sum())
            return inliers, z_scores / norms, cost
        inliers[(excess * inliers).argmax()] = False
