"""Tests whether a least-squares solution is well determined, and else says what would help."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fusion_center.tdoa.fit import Fit
from fusion_center.tdoa.least_squares import OFFSET, XYZ, Problem
from fusion_center.tdoa.observations import Arrivals, fewest_agreeing
from fusion_center.tdoa.procrustes import without_rigid_motion
from protocol.arrays import Flags, Floats, centring

EQUATION_EVIDENCE = 3.3  # in nats: what each equation beyond the unknowns usually gives
NODE_SHARE = 0.6  # of a node's arrivals must be inliers, or it may fit some sources by chance
RIVAL_COST = 15.0  # in χ²: any other solution must be this much worse
RIVAL_STDS = 3.0  # unless it lies within so many standard deviations, as those cover it
DIFFERENT_M = 0.1  # two sources or solutions nearer than this are one

MORE = "go on at other positions, all over the room"


class NotEnoughError(ValueError):
    """Why the sound so far gives no answer, and what would help."""

    def __init__(self, need: str, worst_node: str | None = None, heard: float = math.inf) -> None:
        super().__init__(need)
        self.worst_node = worst_node  # if the rest might do without it
        self.heard = heard  # how many source positions, if it is they that are too few


@dataclass(frozen=True, eq=False)
class Solution:
    """Offsets and drifts are corrections to the clock model, at `Arrivals.time_s`."""

    microphones: Floats  # (nodes, 3)
    errors_m: Floats  # each microphone's RMS error within the array's shape
    offsets_s: Floats
    drifts: Floats
    clock_covariance: Floats  # of the offsets and then the drifts, less their means
    sources: Floats  # (sources, 3), of those that fitted


class AcceptanceTest:
    """Raises `NotEnoughError`: when it is made, if no solution could pass, and in `accept`.

    A solution needs `redundancy` more equations than unknowns, and the evidence that these give.
    """

    def __init__(
        self, problem: Problem, arrivals: Arrivals, redundancy: int, unknowns: tuple[int, int]
    ) -> None:
        """`unknowns` are those of all the nodes, and those of each source."""
        self._arrivals, self._distinct = arrivals, _distinct(problem)
        self._least_evidence = redundancy * EQUATION_EVIDENCE
        of_nodes, of_source = unknowns
        spare = (problem.heard.sum(axis=1) - of_source) @ self._distinct - of_nodes
        if spare < redundancy:
            more = math.ceil((redundancy - spare) / max(len(arrivals.names) - of_source, 1))
            raise NotEnoughError(
                f"too few positions have been heard ({self._distinct.sum()}); speak or clap at "
                f"{more} more at least",
                heard=int(self._distinct.sum()),
            )

    def beats_chance(self, fit: Fit) -> bool:
        return fit.evidence(self._distinct) >= self._least_evidence

    def accept(
        self,
        fit: Fit,
        distance_m: Callable[[Floats, Floats], float],
        speed_m_s: float,
        rival_cost: float = RIVAL_COST,
    ) -> Solution:
        """The best minimum, unless it may be chance or a different one fits too.

        `distance_m` tells how far apart two values of the nodes are.
        """
        heard = fit.problem.heard[fit.real].sum(axis=0)
        shares = fit.inliers.sum(axis=0) / np.maximum(heard, fit.source_unknowns + 1)
        worst = self._arrivals.names[shares.argmin()] if shares.min() < NODE_SHARE else None
        if not self.beats_chance(fit):
            raise NotEnoughError(f"the sounds so far fit no one solution; {MORE}", worst)
        if worst is not None:
            raise NotEnoughError(f"{worst} has heard too little that fits; go on near it", worst)
        solution = _solution(fit, self._arrivals, speed_m_s)
        best, *rivals = fit.minima.nodes[fit.problem.costs(fit.minima) < fit.cost + rival_cost]
        covered_m = max(DIFFERENT_M, RIVAL_STDS * solution.errors_m.max())
        if any(distance_m(best, rival) > covered_m for rival in rivals):
            raise NotEnoughError(f"two solutions fit the sounds; {MORE}, high and low")
        return solution


def _solution(fit: Fit, arrivals: Arrivals, speed_m_s: float) -> Solution:
    nodes, covariance = fit.best.nodes[0], fit.covariance()
    shape = without_rigid_motion(covariance[:, XYZ, :, XYZ], nodes[:, XYZ])
    errors_m = np.sqrt(np.einsum("nini->n", shape))

    # From metres at the middle of the sounds, to seconds at the arrivals' own time.
    onward = np.array([[1, arrivals.time_s - arrivals.middle_s], [0, 1]]) / speed_m_s
    centred = np.kron(onward, centring(len(nodes)))
    clocks = covariance[:, OFFSET:, :, OFFSET:].transpose(1, 0, 3, 2).reshape(centred.shape)
    offsets_s, drifts = (centred @ nodes[:, OFFSET:].T.ravel()).reshape(2, -1)
    sources, clocks = fit.best.sources[0, fit.real, XYZ], centred @ clocks @ centred.T
    return Solution(nodes[:, XYZ], errors_m, offsets_s, drifts, clocks, sources)


def _distinct(problem: Problem) -> Flags:
    """A source at a position that was heard before adds no equation."""
    ranges_m = problem.ranges_without_drift_m()
    distinct = np.ones(len(ranges_m), bool)
    for row in range(1, len(ranges_m)):
        gaps_m = ranges_m[:row][distinct[:row]] - ranges_m[row]
        agreeing = (np.abs(gaps_m[:, None] - gaps_m[..., None]) < DIFFERENT_M).sum(axis=2)
        distinct[row] = all(agreeing.max(axis=1) < fewest_agreeing(np.isfinite(gaps_m).sum(1)))
    return distinct
