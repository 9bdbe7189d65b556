"""The clocks from talk at seats whose positions are known from before.

Each pairing of a sound with a seat implies all the offsets. Right pairings imply the same ones, so
a few seats do, where blind synchronisation needs five or six.
"""

import numpy as np

from fusion_center.sync.clock_offsets import WORST_ERROR_M
from fusion_center.sync.error_propagation import centred_rays
from fusion_center.tdoa.acceptance import Solution
from fusion_center.tdoa.observations import Arrivals
from protocol.arrays import Floats, centring
from protocol.layout import Layout

AGREEING_SEATS = 3  # two may agree by chance
AGREEMENT_M = 0.05  # RMS over the nodes, of two pairings' offsets
LATEST_SOURCES = 8  # that are paired: bounds the work
MOST_MISFIT = 1.5  # in χ² for each spare equation

# Standard deviations.
MOUTH_M = 0.03  # about its seat
SHIFT_M = np.array([0.2, 0.2, 0.05])  # of all the seats alike, as when their table has been moved
RANGE_M = 0.012  # of one arrival, by echoes and the error of its microphone's position


def clocks_at_seats(arrivals: Arrivals, layout: Layout, seats: Floats) -> Solution | None:
    """If enough of the sounds came from these `(seats, 3)`, and all the nodes heard them."""
    microphones, speed_m_s = layout.positions_of(arrivals.names), layout.speed_of_sound
    since_s = np.array(arrivals.times_s) - arrivals.time_s
    heard_s = np.reshape(arrivals.delays_s, (-1, len(microphones)))
    heard_s = (heard_s + np.outer(since_s, arrivals.drifts))[-LATEST_SOURCES:]
    heard_m = speed_m_s * heard_s[np.isfinite(heard_s).all(axis=1)]
    if min(len(heard_m), len(seats)) < AGREEING_SEATS:
        return None
    taken, implied_m = _paired(heard_m, seats, microphones)
    if len(taken) < AGREEING_SEATS:
        return None
    offsets_m, covariance_m2, misfit = _pooled(implied_m, taken, microphones)
    if misfit > MOST_MISFIT or covariance_m2.diagonal().max() > WORST_ERROR_M**2:
        return None
    centred = centring(len(microphones))
    of_drifts = centred * np.square(arrivals.drift_errors) @ centred
    covariance = np.block([[covariance_m2 / speed_m_s**2, 0 * centred], [0 * centred, of_drifts]])
    errors_m, drifts = np.zeros(len(microphones)), centred @ arrivals.drifts
    return Solution(microphones, errors_m, offsets_m / speed_m_s, drifts, covariance, taken)


def _paired(heard_m: Floats, seats: Floats, microphones: Floats) -> tuple[Floats, Floats]:
    """The most seats whose own sounds imply like offsets, and those `(seats, nodes)`."""
    ranges_m = np.linalg.norm(seats[:, None] - microphones, axis=2)
    offsets_m = (ranges_m[:, None] - heard_m) @ centring(len(microphones))

    def agreeing(own_m: Floats) -> tuple[Floats, Floats]:
        gaps_m = (offsets_m - own_m).std(axis=2)
        [rows] = np.nonzero(gaps_m.min(axis=1) < AGREEMENT_M)
        sources, first = np.unique(gaps_m.argmin(axis=1)[rows], return_index=True)
        return seats[rows[first]], offsets_m[rows[first], sources]

    pairings = map(agreeing, offsets_m.reshape(-1, len(microphones)))
    return max(pairings, key=lambda each: len(each[0]))


def _pooled(implied_m: Floats, seats: Floats, microphones: Floats) -> tuple[Floats, Floats, float]:
    """The offsets by generalised least squares, their covariance, and χ² per spare equation."""
    count, nodes = implied_m.shape
    slopes = np.vstack([centred_rays(seat, microphones) for seat in seats])
    same_seat = np.kron(np.eye(count), np.ones((nodes, nodes)))
    errors_m2 = MOUTH_M**2 * slopes @ slopes.T * same_seat + slopes * SHIFT_M**2 @ slopes.T
    weights = np.linalg.inv(errors_m2 + RANGE_M**2 * np.eye(implied_m.size))
    design = np.tile(np.eye(nodes), (count, 1))
    covariance_m2 = np.linalg.inv(design.T @ weights @ design)
    offsets_m = covariance_m2 @ design.T @ weights @ implied_m.ravel()
    residuals_m = (implied_m - offsets_m).ravel()
    misfit = float(residuals_m @ weights @ residuals_m) / ((count - 1) * (nodes - 1))
    return offsets_m, covariance_m2, misfit
