"""The extended Kalman filter's update from one sound, whose TDOAs must fit one source position.

Beside the clocks, the filter holds the source's position, the errors of the microphones' stated
positions and of the speed of sound, and the bias that this position's echoes give each arrival.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fusion_center.sync.clock_model import ClockModel
from fusion_center.sync.kalman import KalmanFilter, Key
from fusion_center.tdoa.least_squares import directions
from fusion_center.tdoa.multilateration import multilaterate
from fusion_center.tdoa.observations import Observation
from protocol.arrays import Flags, Floats
from protocol.layout import Layout

# Standard deviations.
NOISE_S = 12e-6  # of an arrival, as measured on simulated speech
WALKING_S = 18e-6  # at a new position, whose source may be passing through
BIAS_S = 6e-6  # more, that stays with a position
SWAY_M = 0.035  # of a seated talker's mouth: 2 cm, and more as it is slow
CREEP_M = 0.002  # of the seat itself, from one sound to the next
NEW_POSITION_M = 1.0  # about its first fit: wide, so that the arrivals decide
MICROPHONE_M = 0.01  # about its stated position: the clocks take up the rest
HEIGHT_M = 0.05  # about the height that a site gives
SLOWNESS = 0.004  # of sound, relative: 2.5 °C
UNKNOWN_S = 0.1  # of what is not known at all: the time of emission, or an outlier

OUTLIER_Z = 3.5
NEAR_OUTLIER_S = 0.3e-3  # an outlier this near is no echo: it counts, but for less
SAME_POSITION_M = 0.3  # further off, the last position is not worth trying
OTHER_PEAK_M = 0.06  # a later peak this near to the expected arrival is the direct sound
SOURCE: list[Key] = [("source", axis) for axis in range(3)]
SLOWNESS_KEY: Key = ("slowness", 0)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """One way to explain a sound, and the filter that would follow from it."""

    filter: KalmanFilter
    inliers: Flags  # for each of the sound's nodes
    residuals_s: Floats  # leave-one-out: against what the other nodes' arrivals predict
    is_new_position: bool
    cost: float  # −2 ln of its likelihood

    @property
    def position(self) -> Floats:
        return self.filter.marginal(SOURCE).mean

    def is_near(self, position: Floats) -> bool:
        return math.dist(self.position, position) < SAME_POSITION_M


def explain(
    model: ClockModel, sound: Observation, layout: Layout, anchors: Collection[str]
) -> Hypothesis:
    """The likelier of a new position and the last. The `anchors` have clocks that can find it."""
    anchored = np.array([name in anchors for name in sound.names])
    microphones, ranges_m = (
        layout.positions_of(sound.names),
        candidate_ranges_m(model, sound, layout),
    )
    last = model.filter.marginal(SOURCE).mean if SOURCE[0] in model.filter.keys else None
    point = multilaterate(microphones[anchored], ranges_m[anchored, 0], layout, last)
    hypotheses = [explain_at(model, sound, layout, point, NEW_POSITION_M, anchors)]
    barely_fixed = anchored.sum() <= layout.nodes_needed + 1  # then the point may be far off
    if last is not None and (barely_fixed or math.dist(last, point) < SAME_POSITION_M):
        hypotheses.append(explain_at(model, sound, layout, last, None, anchors))
    return min(hypotheses, key=lambda hypothesis: hypothesis.cost)


def explain_at(
    model: ClockModel,
    sound: Observation,
    layout: Layout,
    point: Floats,
    std_m: float | None,
    anchors: Collection[str] = (),
) -> Hypothesis:
    """That the sound came from a point known to `std_m`; with None, from the last one again."""
    speed_m_s, anchored = layout.speed_of_sound, np.array([n in anchors for n in sound.names])
    rays, distances_m = directions(point, layout.positions_of(sound.names))
    slopes = rays / speed_m_s
    kalman = _prior(model, layout, point, std_m)
    rows = kalman.rows(_jacobian(model, sound, slopes, distances_m / speed_m_s))

    residuals_m = candidate_ranges_m(model, sound, layout) - distances_m[:, None]
    innovation_s = _best_candidates_m(residuals_m, anchored) / speed_m_s
    # That already holds the offsets and the point, but none of the small corrections.
    small = np.array([kind not in ("offset", "drift", "source") for kind, _ in kalman.keys])
    innovation_s -= rows[:, small] @ kalman.mean[small]
    innovation_s -= slopes @ (kalman.marginal(SOURCE).mean - point)
    own_s = NOISE_S if std_m is None or sound.is_clap else WALKING_S
    noise = own_s**2 * np.eye(len(rows)) + SWAY_M**2 * slopes @ slopes.T + UNKNOWN_S**2
    if std_m is not None:  # a vague position leaves an error of linearisation, which stays
        variance_m2 = _posterior_variance_m2(kalman, rows, noise)
        for name, distance_m in zip(sound.names, distances_m, strict=True):
            kalman.add_noise({("bias", name): variance_m2 / (2 * distance_m * speed_m_s)})

    inliers, residuals_s, cost = _gate(innovation_s, rows @ kalman.covariance @ rows.T + noise)
    # Were near outliers dropped, a filter that had gone a little wrong would never come back.
    stds_s = np.where(np.abs(residuals_s) < NEAR_OUTLIER_S, residuals_s / 2, UNKNOWN_S) * ~inliers
    kalman.update(rows, innovation_s, noise + np.diag(stds_s**2))
    return Hypothesis(kalman, inliers, residuals_s, std_m is not None, cost)


def geometry_stds(model: ClockModel) -> dict[Key, float]:
    """The prior standard deviations of the errors of the stated geometry and speed of sound."""
    return {SLOWNESS_KEY: SLOWNESS, **{(a, n): MICROPHONE_M for n in model.clocks for a in "xyz"}}


def candidate_ranges_m(model: ClockModel, sound: Observation, layout: Layout) -> Floats:
    """Each candidate arrival as a distance, up to a common term."""
    offsets_s = model.offsets_s(sound.clocks, sound.time_s)
    return (sound.candidates_s + offsets_s[:, None]) * layout.speed_of_sound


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
        | dict(zip(SOURCE, slopes[row], strict=True))
        | {(axis, name): -slope for axis, slope in zip("xyz", slopes[row], strict=True)}
        | {("bias", name): 1.0, SLOWNESS_KEY: flights_s[row]}
        for row, (name, clock) in enumerate(zip(sound.names, sound.clocks, strict=True))
    ]


def _posterior_variance_m2(kalman: KalmanFilter, rows: Floats, noise: Floats) -> float:
    """The trace of the source's covariance, were all these arrivals used."""
    source = kalman.indices(SOURCE)
    cross = rows @ kalman.covariance[:, source]
    explained = cross.T @ np.linalg.solve(rows @ kalman.covariance @ rows.T + noise, cross)
    return float(np.trace(kalman.covariance[np.ix_(source, source)] - explained))


def _prior(model: ClockModel, layout: Layout, point: Floats, std_m: float | None) -> KalmanFilter:
    """A copy of the filter, with the source at a new position or still at the last."""
    kalman = model.filter.marginal(model.filter.keys)
    for key, std in (geometry_stds(model) | {("bias", n): BIAS_S for n in model.clocks}).items():
        if key not in kalman.keys or (key[0] == "bias" and std_m is not None):
            kalman.reset(key, 0, std)
    for key, value in zip(SOURCE, point, strict=True):
        if std_m is None:
            kalman.add_noise({key: CREEP_M})
        else:
            given = key == SOURCE[2] and layout.height is not None
            kalman.reset(key, value, min(std_m, HEIGHT_M) if given else std_m)
    return kalman


def _gate(innovation: Floats, covariance: Floats) -> tuple[Flags, Floats, float]:
    """Reject the worst arrival until the rest agree (Baarda's data snooping, 1968).

    Gives the inliers, each arrival's leave-one-out residual, and −2 ln of the likelihood.
    """
    inliers = np.ones(len(innovation), bool)
    while True:
        whitener = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(UNKNOWN_S**2 * ~inliers)))
        white, norms = whitener @ innovation, np.linalg.norm(whitener, axis=0)
        z_scores = white @ whitener / norms
        if np.abs(z_scores[inliers]).max() < OUTLIER_Z or inliers.sum() == 1:
            cost = float(white @ white - 2 * np.log(whitener.diagonal()).sum())
            return inliers, z_scores / norms, cost
        inliers[np.abs(z_scores * inliers).argmax()] = False
