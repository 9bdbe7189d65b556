"""How likely each node's candidate arrivals are, given where the sound came from.

Times are written as paths, in metres at the stated speed of sound. The parameters of a hypothesis
are x, y and z, the template's own error, the share by which sound is slower than stated, and the
wind along x and y over the speed of sound.
"""

import math
from collections.abc import Sequence

import numpy as np

from fusion_center.event_search.matching import Candidate
from fusion_center.localization.compiled import kernel
from protocol.arrays import Floats
from protocol.layout import Layout

PARAMETERS = 7
# A path's error, as a share of the microphones' spacing, and how likely a site is to have it:
# surveyed and calm; usual; placed by a phone's GPS, or among buildings.
ERROR_SHARES, ERROR_PRIORS = np.array([0.003, 0.01, 0.03]), np.array([0.3, 0.5, 0.2])
# Recorders whose time came over a network, and not from GPS, are about this far apart.
POOR_CLOCK_S = 0.01  # a standard deviation
# A path is straight, bent round something, or an echo. It is never early. Each row has the
# probability, and the mean and deviation of the detour as shares of the spacing.
DETOURS = np.array([[0.7, 0.0, 0.0], [0.22, 0.03, 0.018], [0.08, 0.12, 0.06]])
LEAST_MISS = 0.03  # the probability that a node's clock or position is plainly wrong
ABOVE_M, HEIGHT_ERROR_M = 3.0, 8.0  # of a source over the microphones: from the ground to a treetop
DEPTH_SHARE = 0.3  # of the spacing, in place of those in water
WATER_M_S = 1000.0  # sound is faster than this only there
GIVEN_HEIGHT_ERROR_M = 0.3
SPEED_ERROR = 0.015  # 9 °C: a stated temperature is often a guess
WIND_ERROR_M_S, GIVEN_WIND_ERROR_M_S = 2.0, 1.0
NEAR_SHARE, LEAST_NEAR_M = 1.2, 20.0  # of the array's radius: half of all sources lie within


class ArrivalModel:
    """The prior and the likelihood for these channels, of which the first holds the template.

    Positions count from `middle`. The likelihood is a ratio against candidates that are chance.
    """

    def __init__(
        self,
        layout: Layout,
        channels: Sequence[int],
        candidates: Sequence[Sequence[Candidate]],
        spacing_m: float,
    ) -> None:
        speed, stated = layout.speed_of_sound, layout.microphones[list(channels)]
        self.middle = stated.mean(axis=0)
        self.microphones = stated - self.middle
        self.radius_m = float(np.linalg.norm(self.microphones[:, :2], axis=1).max()) + 0.1
        self.near_m = max(NEAR_SHARE * self.radius_m, LEAST_NEAR_M)
        self.errors_m = np.hypot(ERROR_SHARES * spacing_m, layout.position_error_m)
        self.poor_clocks_m = math.hypot(self.errors_m[1], POOR_CLOCK_S * speed)
        self._detours = DETOURS * [1, spacing_m, spacing_m]

        table = np.zeros((len(channels), max(map(len, candidates)), 3))
        for row, own in zip(table, candidates, strict=True):
            row[: len(own)] = [candidate[:3] for candidate in own]
        table *= [speed, speed, 1 - LEAST_MISS]
        self.misses = 1 - table[..., 2].sum(axis=1)
        # By chance, a candidate lies anywhere in the range of lags that the pair allows.
        ranges_m = 2 * np.linalg.norm(stated - stated[0], axis=1) + 4 * self.errors_m[0]
        table[..., 2] *= ranges_m[:, None]
        table[0, 0, 2], self.misses[0] = 1, 1e-30
        self.table = table

        height_m = ABOVE_M, math.hypot(HEIGHT_ERROR_M, self.microphones[:, 2].std())
        if layout.height is not None:
            height_m = layout.height - self.middle[2], GIVEN_HEIGHT_ERROR_M
        elif speed > WATER_M_S:
            height_m = 0.0, max(height_m[1], DEPTH_SHARE * spacing_m)
        wind = np.divide(layout.wind_m_s or (0, 0), speed)
        gusts = (WIND_ERROR_M_S if layout.wind_m_s is None else GIVEN_WIND_ERROR_M_S) / speed
        self.means = np.array([0, 0, height_m[0], 0, 0, *wind])
        self.deviations = np.array([np.inf, np.inf, height_m[1], np.inf, SPEED_ERROR, gusts, gusts])

    def paths_m(self, hypotheses: Floats) -> Floats:
        """From each of `(hypotheses, 7)` to each microphone."""
        return np.asarray(_paths(hypotheses, self.microphones))

    def lags_m(self, hypotheses: Floats) -> Floats:
        """What the candidates `(hypotheses, channels)` would be with no error."""
        paths_m = self.paths_m(hypotheses)
        return np.asarray(paths_m - paths_m[:, :1] + hypotheses[:, 3:4])

    def jacobian(self, hypotheses: Floats) -> Floats:
        """Of `lags_m`, `(hypotheses, channels, 7)`."""
        offsets = hypotheses[:, None, :3] - self.microphones
        distances = np.sqrt(np.vecdot(offsets, offsets))[..., None] + 1e-9
        slopes = np.concatenate(
            [offsets / distances, 0 * distances, distances, offsets[..., :2]], 2
        )
        slopes -= slopes[:, :1].copy()
        slopes[..., 3] = 1
        return slopes

    def log_prior(self, hypotheses: Floats) -> Floats:
        """Across, Student's t of 2 degrees about the middle: a source may be far away."""
        spread = 1 + np.vecdot(hypotheses[:, :2], hypotheses[:, :2]) / self.near_m**2
        scores = (hypotheses - self.means) / self.deviations
        known = self.deviations[np.isfinite(self.deviations)]
        scale = np.pi * self.near_m**2 * np.prod(math.sqrt(2 * np.pi) * known)
        return np.asarray(-2 * np.log(spread) - np.vecdot(scores, scores) / 2 - math.log(scale))

    def prior_precisions(self, hypotheses: Floats) -> Floats:
        """`(hypotheses, 7)`, of the Gaussian that stands in for the prior at each."""
        precisions = np.tile(self.deviations**-2.0, (len(hypotheses), 1))
        squares = np.vecdot(hypotheses[:, :2], hypotheses[:, :2])
        precisions[:, :2] = (4 / (self.near_m**2 + squares))[:, None]
        return precisions

    def likelihoods(self, lags_m: Floats, error_m: float) -> Floats:
        """`(3, hypotheses, channels)`: the ratio, and EM's precision and weighted residual."""
        return np.asarray(_likelihoods(lags_m, self.table, self.misses, self._detours, error_m))


def warm_up() -> None:
    """Load the kernels, or on the first run compile them, so that no event waits."""
    paths_m = _paths(np.zeros((1, PARAMETERS)), np.zeros((1, 3)))
    _likelihoods(paths_m, np.ones((1, 1, 3)), np.ones(1), DETOURS, 1.0)


@kernel
def _paths(hypotheses: Floats, microphones: Floats) -> Floats:
    paths = np.empty((len(hypotheses), len(microphones)))
    for i, (x, y, z, _, slower, wind_x, wind_y) in enumerate(hypotheses):
        for m in range(len(microphones)):
            dx, dy, dz = x - microphones[m, 0], y - microphones[m, 1], z - microphones[m, 2]
            straight = math.sqrt(dx * dx + dy * dy + dz * dz)
            paths[i, m] = straight * (1 + slower) + wind_x * dx + wind_y * dy
    return paths


@kernel
def _likelihoods(
    lags: Floats, table: Floats, misses: Floats, detours: Floats, error: float
) -> Floats:
    sums = np.zeros((3, len(lags), len(table)))
    for m in range(len(table)):
        for k in range(table.shape[1]):
            lag, deviation, weight = table[m, k, 0], table[m, k, 1], table[m, k, 2]
            for j in range(len(detours) if weight else 0):
                share, detour, spread = detours[j, 0], detours[j, 1], detours[j, 2]
                precision = 1 / (error**2 + deviation**2 + spread**2)
                height = weight * share * math.sqrt(precision / (2 * math.pi))
                for i in range(len(lags)):
                    residual = lag - detour - lags[i, m]
                    square = residual * residual * precision
                    if square < 40:
                        density = height * math.exp(-square / 2)
                        sums[0, i, m] += density
                        sums[1, i, m] += density * precision
                        sums[2, i, m] += density * precision * residual
        for i in range(len(lags)):
            sums[0, i, m] += misses[m]
            sums[1, i, m] /= sums[0, i, m]
            sums[2, i, m] /= sums[0, i, m]
    return sums
