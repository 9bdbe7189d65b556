"""Accepts the batch solver's best solution, or refuses and says what would help."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fusion_center.tdoa.least_squares import (
    FINAL_SCALE_M,
    NODE_VALUES,
    OFFSET,
    XYZ,
    Guesses,
    Normal,
    Problem,
)
from fusion_center.tdoa.observations import SAME_SHARE, Arrivals
from fusion_center.tdoa.problems import level_ranges, middle_s
from fusion_center.tdoa.procrustes import without_rigid_motion
from protocol.arrays import Flags, Floats, centring

FIT_M = 0.03  # an arrival this near to its foretold range fits
REAL_PLACES = 0.75  # of the places must fit
MISS_COST = 13.0  # in χ², of one arrival that does not fit
RIVAL_COST = 15.0  # in χ²: any other solution must be this much worse
DIFFERENT_M = 0.1  # two places or solutions nearer than this are one
LEAST_NOISE_M = 0.004  # however well the arrivals fit

MORE = "go on at other places, all over the room"


@dataclass(frozen=True)
class Bar:
    """What a solution must reach: spare equations, shares of arrivals that fit, and a deviation."""

    spare: int
    fitting: float
    fitting_at_a_node: float
    error_m: float


class NotEnoughError(ValueError):
    """Why the sound so far gives no answer, and what would help."""

    def __init__(self, need: str, misfit: str | None = None) -> None:
        super().__init__(need)
        self.misfit = misfit  # the node that fits worst, if the rest might do without it


@dataclass(frozen=True, eq=False)
class Solution:
    """Offsets and drifts add to the straight clocks, at `Arrivals.time_s`."""

    microphones: Floats
    errors_m: Floats  # of each microphone, as the root of its summed variances
    offsets_s: Floats
    drifts: Floats
    clock_covariance: Floats  # of the offsets and then the drifts, less their means
    places: Floats  # of the sounds that fitted


@dataclass(frozen=True, eq=False)
class Judge:
    problem: Problem
    names: list[str]
    bar: Bar
    unknowns: int  # that all places share
    per_place: int

    def __post_init__(self) -> None:
        if (spare := self._spare(self.problem.heard)) < self.bar.spare:
            spare_per_place = max(len(self.names) - self.per_place, 1)
            more = math.ceil((self.bar.spare - spare) / spare_per_place)
            raise NotEnoughError(
                f"too few places have been heard ({self._distinct.sum()}); speak or clap at "
                f"{more} more at least"
            )

    def is_fitted_by(self, found: Guesses) -> bool:
        return bool(self._fits(found).sum() >= self.bar.fitting * self.problem.heard.sum())

    def accept(
        self,
        found: Guesses,
        differs: Callable[[Floats, Floats], bool],
        arrivals: Arrivals,
        speed_of_sound: float,
    ) -> Solution:
        """The best of ranked guesses, unless it fits badly or one that `differs` fits too."""
        fits = self._checked_fits(found)
        costs = self.problem.costs(found)
        best, *rivals = found.nodes[costs < costs[0] + RIVAL_COST]
        if any(differs(best, rival) for rival in rivals):
            raise NotEnoughError(f"two solutions fit the sounds; {MORE}, high and low")
        return self._solution(found.one(), fits, arrivals, speed_of_sound)

    def _checked_fits(self, found: Guesses) -> Flags:
        problem, fits = self.problem, self._fits(found)
        # A place with no spare equation fits whatever the nodes are; it may be two sounds mixed.
        real = fits.sum(axis=1, keepdims=True) > self.per_place
        fits, heard = fits & real, problem.heard & real
        shares = fits.sum(axis=0) / np.maximum(heard.sum(axis=0), self.per_place + 1)
        name = self.names[shares.argmin()]
        fitting = real.mean() >= REAL_PLACES and fits.sum() >= self.bar.fitting * heard.sum()
        # Each arrival that is set aside is a choice, which may have made a wrong solution fit.
        choices = problem.costs(found.one())[0] / MISS_COST
        if not fitting or self._spare(fits) < self.bar.spare + int(choices):
            lame = name if shares.min() < self.bar.fitting_at_a_node else None
            raise NotEnoughError(f"the sounds so far fit no one solution; {MORE}", lame)
        if shares.min() < self.bar.fitting_at_a_node:
            raise NotEnoughError(f"{name} has heard too little that fits; go on nearer to it", name)
        return np.asarray(fits)

    def _solution(
        self, best: Guesses, fits: Flags, arrivals: Arrivals, speed_of_sound: float
    ) -> Solution:
        problem = self.problem
        noise_m = np.sqrt(np.sum(problem.residuals(best)[0][0, fits] ** 2) / self._spare(fits))
        information = Normal(problem, best, FINAL_SCALE_M).information()[0]
        nodes = best.nodes[0]
        covariance = np.linalg.inv(information).reshape((len(nodes), NODE_VALUES) * 2)
        shape = without_rigid_motion(covariance[:, XYZ, :, XYZ], nodes[:, XYZ])
        # The weights assumed a deviation of half the scale; the residuals tell the true one.
        assumed_errors_m = np.sqrt(np.einsum("nini->n", shape))
        errors_m = assumed_errors_m * max(noise_m, LEAST_NOISE_M) / (FINAL_SCALE_M / 2)

        # From metres at the middle of the sounds, to seconds at the arrivals' own time.
        onward = np.array([[1, arrivals.time_s - middle_s(arrivals)], [0, 1]]) / speed_of_sound
        centred = np.kron(onward, centring(len(nodes)))
        clocks = covariance[:, OFFSET:, :, OFFSET:].transpose(1, 0, 3, 2).reshape(centred.shape)
        offsets_s, drifts = (centred @ nodes[:, OFFSET:].T.ravel()).reshape(2, -1)
        return Solution(
            microphones=nodes[:, XYZ],
            errors_m=errors_m,
            offsets_s=offsets_s,
            drifts=drifts,
            clock_covariance=centred @ clocks @ centred.T,
            places=best.places[0, fits.any(axis=1), XYZ],
        )

    def _fits(self, found: Guesses) -> Flags:
        misses_m = np.abs(self.problem.residuals(found.one())[0][0])
        return np.asarray((misses_m < FIT_M) & self.problem.heard)

    @cached_property
    def _distinct(self) -> Flags:
        """A place that was heard before adds no equation."""
        ranges_m, distinct = level_ranges(self.problem), np.ones(len(self.problem.heard), bool)
        for row in range(1, len(ranges_m)):
            gaps_m = ranges_m[:row][distinct[:row]] - ranges_m[row]
            agreeing = (np.abs(gaps_m[:, None] - gaps_m[..., None]) < DIFFERENT_M).sum(axis=2)
            shared = np.isfinite(gaps_m).sum(axis=1)
            distinct[row] = np.all(agreeing.max(axis=1) <= SAME_SHARE * shared)
        return distinct

    def _spare(self, used: Flags) -> int:
        """How many more equations than unknowns these arrivals give."""
        at_each_place = np.maximum(used.sum(axis=1) - self.per_place, 0)
        return int(at_each_place @ self._distinct) - self.unknowns
