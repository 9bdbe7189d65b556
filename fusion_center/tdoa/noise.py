"""The errors of arrivals: Student's t for the direct sound, mixed with uniform outliers.

    p(r) = (1 − ε) t₃(r / σ) / σ + ε / W

The scale σ and the outlier share ε are estimated by expectation–maximisation (EM; Lange, Little
and Taylor 1989), as they differ tenfold between a clap in a bare room and a loudspeaker in a lab.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from protocol.arrays import Flags, Floats

DEGREES = 3  # of freedom of Student's t: measured residuals have such tails
PEAK = 2 / (math.pi * math.sqrt(DEGREES))  # its density at 0
EFFICIENCY = (DEGREES + 1) / (DEGREES + 3)  # its Fisher information, over its mean weight
OUTLIER_SPAN_M = 3.0  # W: about as far as a strong echo trails the direct sound
USUAL_STD_M, USUAL_SHARE = 0.01, 0.05  # the priors of σ and ε,
PRIOR_EQUATIONS, PRIOR_ARRIVALS = 4, 20  # and how much data each is worth
LEAST_STD_M = 0.004  # however small the residuals: neither hands nor capsules are points
EM_ROUNDS = 10


@dataclass(frozen=True)
class Noise:
    """σ, ε, and the design effect: how many arrivals tell as much as one independent one."""

    std_m: float = USUAL_STD_M
    outlier_share: float = USUAL_SHARE
    design_effect: float = 1.0

    @property
    def scale_m(self) -> float:
        """Of the Cauchy loss that is this t's log-likelihood."""
        return math.sqrt(DEGREES) * self.std_m

    def log_ratios(self, residuals_m: Floats | float, widening: Floats | float = 1.0) -> Floats:
        """ln of how much likelier each residual is than it would be by chance, p(r) · W.

        `widening` multiplies σ, for arrivals that are less certain than the rest.
        """
        return np.asarray(
            np.log(self._direct(residuals_m / widening) / widening + self.outlier_share)
        )

    def costs(self, residuals_m: Floats) -> Floats:
        """−2 ln p, from 0 for no residual: on the scale of a χ²."""
        return 2 * (self.log_ratios(0.0) - self.log_ratios(residuals_m)) / self.design_effect

    def inliers(self, residuals_m: Floats) -> Flags:
        """Those that are more likely direct sounds than not."""
        return np.asarray(self._direct(residuals_m) > self.outlier_share)

    def fitted(self, residuals_m: Floats, unknowns: int) -> Self:
        """To these residuals, of a fit that has used up `unknowns` of their degrees of freedom."""
        noise, squares = self, residuals_m**2
        for _ in range(EM_ROUNDS):
            direct = noise._direct(residuals_m)
            direct /= direct + noise.outlier_share
            weights = direct * (DEGREES + 1) / (DEGREES + squares / noise.std_m**2)
            variance = weights @ squares + PRIOR_EQUATIONS * USUAL_STD_M**2
            variance /= max(direct.sum() - unknowns, 0) + PRIOR_EQUATIONS
            outliers = np.sum(1 - direct) + PRIOR_ARRIVALS * USUAL_SHARE
            share = float(outliers / (len(squares) + PRIOR_ARRIVALS))
            noise = replace(self, std_m=max(math.sqrt(variance), LEAST_STD_M), outlier_share=share)
        return noise

    def _direct(self, residuals_m: Floats | float) -> Floats:
        density = (
            PEAK / self.std_m * (1 + (residuals_m / self.scale_m) ** 2) ** -((DEGREES + 1) / 2)
        )
        return np.asarray((1 - self.outlier_share) * OUTLIER_SPAN_M * density)
