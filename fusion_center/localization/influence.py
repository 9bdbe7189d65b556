"""How far a position rests on single channels, by the diagnostics of a regression.

The fit follows a misplaced microphone by its leverage, and leaves little residual. The position is
then off, and its echoes come at other times than its direct paths say.
"""

from functools import cached_property

import numpy as np

from fusion_center.localization.gauss_newton import (
    BEYOND_M,
    HEIGHT_ERROR_M,
    SLOWNESS_ERROR,
    XYZ,
)
from fusion_center.localization.position_fit import Hypotheses, PositionFit
from protocol.arrays import Floats

MOST_LEVERAGE = 0.999  # with no spare equation it is 1
LEAST_GAIN, LEAST_MOVE_M = 0.1, 0.01  # added, so that the logs stay moderate
ECHO_SPREAD_M = 0.1  # the prior of the residual that a channel's echoes share


class Influence:
    """In the least squares of the direct paths alone, for the one hypothesis that `best` holds."""

    def __init__(self, fit: PositionFit, best: Hypotheses, *, is_at_height: bool) -> None:
        [lengths_m], [lags], [self._slopes] = fit.paths(best.values)
        [self._weights] = fit.weights(best.arrivals)
        self._residuals_m = (best.arrivals.lags[0] - lags) * fit.correlations.lag_m
        # By the position, the emission time and the slowness.
        self._design = np.column_stack(
            [self._slopes[:, 0, XYZ], np.ones(len(lags)), lengths_m[:, 0]]
        )
        height_m = HEIGHT_ERROR_M if is_at_height else BEYOND_M
        prior = np.diag(np.array([BEYOND_M, BEYOND_M, height_m, BEYOND_M, SLOWNESS_ERROR]) ** -2)
        weighted = self._design * self._weights[:, :1]
        self._covariance = np.linalg.inv(weighted.T @ self._design + prior)
        self._gains = weighted @ self._covariance

    @property
    def by_channel(self) -> dict[str, Floats]:
        direct_m, echoes = self._residuals_m[:, 0], self._weights[:, 1:]
        spare = 1 - np.vecdot(self._gains, self._design).clip(0, MOST_LEVERAGE)
        gains = np.linalg.norm(self._gains[:, XYZ], axis=1)
        left_out_m = gains * np.abs(direct_m - self._design @ self._step) / spare
        echo_m = np.vecdot(echoes, self._residuals_m[:, 1:]) / (echoes.sum(1) + ECHO_SPREAD_M**-2)
        has_both = echoes.any(axis=1) & (self._weights[:, 0] > 0)
        climbs = np.abs(self._slopes[:, 1:, 2] - self._slopes[:, :1, 2])
        return {
            "unnoticed_move": np.log(gains / np.sqrt(spare) + LEAST_GAIN),
            "move_without": np.log(left_out_m + LEAST_MOVE_M),
            "echo_mismatch": np.abs(echo_m - direct_m) * has_both,
            "echo_elevations": np.sum(climbs * (echoes > 0), axis=1),
        }

    @property
    def whole(self) -> dict[str, float]:
        by_plane = np.sort(np.append(np.mean(self._weights[:, 1:] > 0, axis=0), [0, 0]))
        return {
            "direct_spread": np.log(np.linalg.eigvalsh(self._covariance[XYZ, XYZ])[-1]) / 2,
            "move_without_echoes": np.log(np.linalg.norm(self._step[XYZ]) + 2 * LEAST_MOVE_M),
            "second_plane": by_plane[-2],
        }

    @cached_property
    def _step(self) -> Floats:
        return np.asarray(self._residuals_m[:, 0] @ self._gains)
