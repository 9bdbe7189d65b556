"""Tests whether a least-squares solution is well determined, and else says what would help."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fusion_center.tdoa.least_squares import (
    FINAL_SCALE_M,
    OFFSET,
    XYZ,
    Guesses,
    NormalEquations,
    Problem,
)
from fusion_center.tdoa.observations import SAME_SHARE, Arrivals
from fusion_center.tdoa.procrustes import without_rigid_motion
from protocol.arrays import Flags, Floats, centring

INLIER_M = 0.03  # the largest residual of an inlier
REAL_SOURCES = 0.75  # of the sources must have more inliers than unknowns
OUTLIER_COST = 13.0  # in χ², of one outlier
RIVAL_COST = 15.0  # in χ²: any other solution must be this much worse
DIFFERENT_M = 0.1  # two sources or solutions nearer than this are one
LEAST_NOISE_M = 0.004  # however small the residuals

MORE = "go on at other positions, all over the room"


@dataclass(frozen=True)
class Criteria:
    """What a solution must reach. Its redundancy is its equations less its unknowns."""

    redundancy: int
    inlier_share: float
    node_inlier_share: float  # at the worst node


class NotEnoughError(ValueError):
    """Why the sound so far gives no answer, and what would help."""

    def __init__(self, need: str, worst_node: str | None = None) -> None:
        super().__init__(need)
        self.worst_node = worst_node  # if the rest might do without it


@dataclass(frozen=True, eq=False)
class Solution:
    """Offsets and drifts are corrections to the clock model, at `Arrivals.time_s`."""

    microphones: Floats  # (nodes, 3)
    errors_m: Floats  # each microphone's RMS error within the array's shape
    offsets_s: Floats
    drifts: Floats
    clock_covariance: Floats  # of the offsets and then the drifts, less their means
    sources: Floats  # (sources, 3), of those that fitted


@dataclass(frozen=True, eq=False)
class AcceptanceTest:
    """Raises `NotEnoughError`: when it is made, if no solution could pass, and in `accept`."""

    problem: Problem
    arrivals: Arrivals
    criteria: Criteria
    node_unknowns: int  # in all
    source_unknowns: int  # of each

    def __post_init__(self) -> None:
        if (lacking := self.criteria.redundancy - self._redundancy(self.problem.heard)) > 0:
            more = math.ceil(lacking / max(len(self.arrivals.names) - self.source_unknowns, 1))
            raise NotEnoughError(
                f"too few positions have been heard ({self._distinct.sum()}); speak or clap at "
                f"{more} more at least"
            )

    def has_enough_inliers(self, found: Guesses) -> bool:
        least = self.criteria.inlier_share * self.problem.heard.sum()
        return bool(self._inliers(found.take([0])).sum() >= least)

    def accept(
        self, found: Guesses, distance_m: Callable[[Floats, Floats], float], speed_m_s: float
    ) -> Solution:
        """The first of the ranked minima, unless it fits badly or a different one fits too.

        `distance_m` tells how far apart two values of the nodes are.
        """
        best, costs = found.take([0]), self.problem.costs(found)
        inliers = self._checked_inliers(best, costs[0])
        rivals = found.nodes[costs < costs[0] + RIVAL_COST][1:]
        if any(distance_m(best.nodes[0], rival) > DIFFERENT_M for rival in rivals):
            raise NotEnoughError(f"two solutions fit the sounds; {MORE}, high and low")
        return self._solution(best, inliers, speed_m_s)

    def _checked_inliers(self, best: Guesses, cost: float) -> Flags:
        criteria, inliers = self.criteria, self._inliers(best)
        # A source with no redundancy fits whatever the nodes are; it may be two sounds mixed.
        real = inliers.sum(axis=1, keepdims=True) > self.source_unknowns
        inliers, heard = inliers & real, self.problem.heard & real
        shares = inliers.sum(axis=0) / np.maximum(heard.sum(axis=0), self.source_unknowns + 1)
        poor = shares.min() < criteria.node_inlier_share
        worst = self.arrivals.names[shares.argmin()] if poor else None
        fits = real.mean() >= REAL_SOURCES and inliers.sum() >= criteria.inlier_share * heard.sum()
        # Each outlier that is rejected is a choice, which may have made a wrong solution fit.
        if not fits or self._redundancy(inliers) < criteria.redundancy + int(cost / OUTLIER_COST):
            raise NotEnoughError(f"the sounds so far fit no one solution; {MORE}", worst)
        if worst is not None:
            raise NotEnoughError(f"{worst} has heard too little that fits; go on near it", worst)
        return np.asarray(inliers)

    def _solution(self, best: Guesses, inliers: Flags, speed_m_s: float) -> Solution:
        problem, arrivals, nodes = self.problem, self.arrivals, best.nodes[0]
        information = NormalEquations(problem, best, FINAL_SCALE_M).information()[0]
        covariance = np.linalg.inv(information).reshape(nodes.shape * 2)
        shape = without_rigid_motion(covariance[:, XYZ, :, XYZ], nodes[:, XYZ])
        # The weights assumed noise of half the scale; the residuals tell the true noise.
        variance = np.sum(problem.residuals_m(best)[0, inliers] ** 2) / self._redundancy(inliers)
        noise_ratio = max(np.sqrt(variance), LEAST_NOISE_M) / (FINAL_SCALE_M / 2)
        errors_m = noise_ratio * np.sqrt(np.einsum("nini->n", shape))

        # From metres at the middle of the sounds, to seconds at the arrivals' own time.
        onward = np.array([[1, arrivals.time_s - arrivals.middle_s], [0, 1]]) / speed_m_s
        centred = np.kron(onward, centring(len(nodes)))
        clocks = covariance[:, OFFSET:, :, OFFSET:].transpose(1, 0, 3, 2).reshape(centred.shape)
        offsets_s, drifts = (centred @ nodes[:, OFFSET:].T.ravel()).reshape(2, -1)
        sources, clocks = best.sources[0, inliers.any(axis=1), XYZ], centred @ clocks @ centred.T
        return Solution(nodes[:, XYZ], errors_m, offsets_s, drifts, clocks, sources)

    def _inliers(self, best: Guesses) -> Flags:
        return np.asarray((abs(self.problem.residuals_m(best)[0]) < INLIER_M) & self.problem.heard)

    @cached_property
    def _distinct(self) -> Flags:
        """A source at a position that was heard before adds no equation."""
        ranges_m = self.problem.ranges_without_drift_m()
        distinct = np.ones(len(ranges_m), bool)
        for row in range(1, len(ranges_m)):
            gaps_m = ranges_m[:row][distinct[:row]] - ranges_m[row]
            agreeing = (np.abs(gaps_m[:, None] - gaps_m[..., None]) < DIFFERENT_M).sum(axis=2)
            distinct[row] = all(agreeing.max(axis=1) <= SAME_SHARE * np.isfinite(gaps_m).sum(1))
        return distinct

    def _redundancy(self, used: Flags) -> int:
        by_source = np.maximum(used.sum(axis=1) - self.source_unknowns, 0)
        return int(by_source @ self._distinct) - self.node_unknowns
