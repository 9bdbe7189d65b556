"""Robust TDOA least squares: Gauss–Newton with a Cauchy loss, from many starts at once.

All is in metres. A node has (x, y, z, offset, drift), and a source (x, y, z, emission), the last
being its unknown time of emission. The residual of a source's arrival at a node is

    range + offset + drift · time − distance − emission.

The loss is minimised by iteratively reweighted least squares. As in bundle adjustment, each step
eliminates the sources by the Schur complement (Triggs et al. 2000, section 6.1).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fusion_center.tdoa.noise import DEGREES, Noise
from fusion_center.tdoa.observations import Arrivals
from protocol.arrays import Flags, Floats, Integers
from protocol.room import MAX_SIDE_M

CAUCHY_WEIGHT = DEGREES + 1  # makes the loss −2 ln p of Student's t
LATE_NARROWING = 3.0  # of a wide loss for late arrivals, as an echo is never early
LEAST_LATE_SCALE_M = 0.05  # a narrower loss ignores echoes as it is
DAMPING = 1e-4  # Levenberg's, as a share of an inlier's weight: keeps every step finite
SOURCE_DAMPING = 10  # times as much, as few arrivals constrain a source
LONGEST_STEP_M = 1.5  # the linearisation holds no further
NEAREST_M = 1e-3  # so that a point on a microphone has a direction
BEYOND_M = 0.3  # outside the room: no talker stands there, so such a fit is one of chance
UNKNOWN_M = 20.0  # the prior standard deviation of an unknown position or offset

# The columns of a node and of a source.
XYZ = slice(3)
OFFSET, DRIFT, NODE_VALUES = 3, 4, 5
EMISSION, SOURCE_VALUES = 3, 4


def directions(point: Floats, microphones: Floats) -> tuple[Floats, Floats]:
    """The unit vectors from the microphones to a point, and their distances in metres."""
    rays = point - microphones
    distances_m = np.maximum(np.sqrt(np.einsum("...d,...d->...", rays, rays)), NEAREST_M)
    return rays / distances_m[..., None], distances_m


class Guesses(NamedTuple):
    """Several values of all the unknowns, which the solver improves side by side."""

    nodes: Floats  # (guesses, nodes, 5)
    sources: Floats  # (guesses, sources, 4)

    def take(self, rows: list[int] | Integers) -> "Guesses":
        return Guesses(self.nodes[rows], self.sources[rows])

    def join(self, *others: "Guesses") -> "Guesses":
        return Guesses(*map(np.concatenate, zip(self, *others, strict=True)))


@dataclass(frozen=True, eq=False)
class Problem:
    """The arrivals as ranges, a Gaussian prior on the nodes, and a box that holds the sources."""

    ranges_m: Floats  # (sources, nodes)
    heard: Flags  # (sources, nodes)
    times_s: Floats  # (sources,)
    prior: Floats  # (nodes, 5)
    prior_stds: Floats | float = UNKNOWN_M
    leads_m: Floats | float = 0.0  # a range may as well be this much shorter
    low: Floats | float = -MAX_SIDE_M
    high: Floats | float = MAX_SIDE_M
    noise: Noise = field(default_factory=Noise)

    @classmethod
    def of(
        cls, arrivals: Arrivals, speed_m_s: float, microphones: Floats, std_m: float, unknowns: int
    ) -> Self:
        """With the microphones known to `std_m`, from sources with more arrivals than unknowns."""
        shape = len(arrivals.times_s), len(arrivals.names)
        ranges_m = speed_m_s * np.reshape(arrivals.delays_s, shape)
        leads_m = speed_m_s * np.reshape(arrivals.leads_s, shape)
        prior, stds = np.zeros((2, len(microphones), NODE_VALUES))
        prior[:, XYZ], stds[:, XYZ], stds[:, OFFSET] = microphones, std_m, UNKNOWN_M
        prior[:, DRIFT] = np.multiply(arrivals.drifts, speed_m_s)
        stds[:, DRIFT] = np.multiply(arrivals.drift_errors, speed_m_s)
        heard, times_s = np.isfinite(ranges_m), np.array(arrivals.times_s) - arrivals.middle_s
        rows = heard.sum(axis=1) > unknowns
        ranges_m = np.nan_to_num(ranges_m[rows])
        return cls(ranges_m, heard[rows], times_s[rows], prior, stds, leads_m[rows])

    def within(self, low: Floats, high: Floats) -> Self:
        """With the sources in or just outside this box. An axis of no extent is held fixed."""
        return replace(self, low=low - BEYOND_M * (high > low), high=high + BEYOND_M * (high > low))

    def of_sources(self, kept: Flags) -> Self:
        """With these sources alone."""
        leads_m = np.broadcast_to(self.leads_m, self.heard.shape)[kept]
        rows = replace(self, ranges_m=self.ranges_m[kept], heard=self.heard[kept])
        return replace(rows, times_s=self.times_s[kept], leads_m=leads_m)

    def ranges_without_drift_m(self) -> Floats:
        """With the prior's drifts taken out, and NaN where nothing was heard."""
        ranges_m = self.ranges_m + np.outer(self.times_s, self.prior[:, DRIFT])
        return np.where(self.heard, ranges_m, np.nan)

    def linearised(self, guesses: Guesses) -> tuple[Floats, Floats]:
        """The residuals, and the unit vectors from the nodes to the sources."""
        nodes, sources = guesses.nodes[:, None], guesses.sources[:, :, None]
        rays, distances_m = directions(sources[..., XYZ], nodes[..., XYZ])
        timed_m = self.ranges_m + nodes[..., OFFSET] + nodes[..., DRIFT] * self.times_s[:, None]
        residuals_m = timed_m - distances_m - sources[..., EMISSION]
        lead_fits_better = residuals_m > self.leads_m / 2
        return (residuals_m - self.leads_m * lead_fits_better) * self.heard, rays

    def residuals_m(self, guesses: Guesses) -> Floats:
        """`(guesses, sources, nodes)`, and 0 where nothing was heard."""
        return self.linearised(guesses)[0]

    def source_costs(self, guesses: Guesses) -> Floats:
        """`(guesses, sources)`, on the scale of a χ²."""
        return np.asarray(self.noise.costs(self.residuals_m(guesses)).sum(axis=2))

    def costs(self, guesses: Guesses) -> Floats:
        """Each guess's loss plus the χ² of its prior."""
        z_scores = (guesses.nodes - self.prior) / self.prior_stds
        return np.asarray(self.source_costs(guesses).sum(axis=1) + (z_scores**2).sum(axis=(1, 2)))

    def descend(self, guesses: Guesses, scales_m: Floats, *, fix_nodes: bool = False) -> Guesses:
        """One step at each scale: a wide one has few minima, and a narrow one ignores echoes."""
        counts, sources = np.maximum(self.heard.sum(axis=-1), 1), guesses.sources.copy()
        sources[..., EMISSION] += self.residuals_m(guesses).sum(axis=2) / counts
        guesses = Guesses(guesses.nodes, sources)
        for scale_m in scales_m:
            late = min(max(scale_m / LEAST_LATE_SCALE_M, 1), LATE_NARROWING)
            normal = NormalEquations(self, guesses, scale_m, late_narrowing=late)
            guesses = self._stepped(guesses, normal, fix_nodes=fix_nodes)
        return guesses

    def step(self, guesses: Guesses, scale_m: Floats | float, *, fix_nodes: bool) -> Guesses:
        """One Gauss–Newton step, with the loss at one scale or at one for each guess."""
        return self._stepped(guesses, NormalEquations(self, guesses, scale_m), fix_nodes=fix_nodes)

    def _stepped(self, guesses: Guesses, normal: "NormalEquations", *, fix_nodes: bool) -> Guesses:
        node_steps = np.zeros_like(guesses.nodes) if fix_nodes else normal.node_steps()
        node_steps *= _shortening(node_steps[..., :DRIFT], (1, 2))
        steps = normal.source_steps(node_steps)
        sources = guesses.sources + steps * _shortening(steps, (2,))
        sources[..., XYZ] = sources[..., XYZ].clip(self.low, self.high)
        return Guesses(guesses.nodes + node_steps, sources)


def _shortening(steps_m: Floats, axes: tuple[int, ...]) -> Floats:
    longest_m = np.abs(steps_m).max(axis=axes, keepdims=True)
    return np.asarray(LONGEST_STEP_M / np.maximum(longest_m, LONGEST_STEP_M))


class NormalEquations:
    """JᵀWJ δ = JᵀW r at one scale. Its block for the sources is diagonal, and is eliminated."""

    def __init__(
        self,
        problem: Problem,
        guesses: Guesses,
        scale_m: Floats | float,
        *,
        worth: float = 1.0,
        late_narrowing: float = 1.0,
    ) -> None:
        """`worth` multiplies all weights, and `late_narrowing` divides late arrivals' scale."""
        self._problem, self._nodes = problem, guesses.nodes
        self._residuals, self._rays = problem.linearised(guesses)
        squares_m2 = np.reshape(scale_m, (-1, 1, 1)) ** 2
        narrowing = np.where(self._residuals > 0, late_narrowing, 1)
        spreads_m2 = squares_m2 + (narrowing * self._residuals) ** 2
        self.weights = worth * CAUCHY_WEIGHT * problem.heard / spreads_m2
        self._damping = worth * DAMPING * CAUCHY_WEIGHT / squares_m2
        free_rays = self._rays * (problem.high > problem.low)
        jacobian = np.concatenate([free_rays, np.ones((*self.weights.shape, 1))], axis=3)
        self._weighted = jacobian * self.weights[..., None]
        damping = SOURCE_DAMPING * self._damping[..., None] * np.eye(SOURCE_VALUES)
        self._inverses = np.linalg.inv(self._weighted.mT @ jacobian + damping)

    @cached_property
    def _jacobian(self) -> Floats:
        """Of the predicted range by each node's values, `(guesses, sources, nodes, 5)`."""
        jacobian = np.ones((*self.weights.shape, NODE_VALUES))
        jacobian[..., XYZ], jacobian[..., DRIFT] = self._rays, self._problem.times_s[:, None]
        return -jacobian

    def information(self) -> Floats:
        """The Schur complement: the nodes' inverse covariance, `(guesses, 5 nodes, 5 nodes)`."""
        jacobian, (guesses, _, nodes) = self._jacobian, self.weights.shape
        size = NODE_VALUES * nodes
        reduced = -self._weighted @ self._inverses @ self._weighted.mT
        reduced[..., range(nodes), range(nodes)] += self.weights
        right = reduced.repeat(NODE_VALUES, axis=3) * jacobian.reshape(guesses, -1, 1, size)
        matrix = (jacobian.transpose(0, 2, 3, 1) @ right.swapaxes(1, 2)).reshape(-1, size, size)
        return np.asarray(matrix + np.eye(size) / np.ravel(self._problem.prior_stds) ** 2)

    def node_steps(self) -> Floats:
        pull = (self._problem.prior - self._nodes) / self._problem.prior_stds**2
        return self._node_steps(self._residuals, pull)

    def source_steps(self, node_steps: Floats) -> Floats:
        """By back-substitution."""
        return self._source_steps(self._less_nodes(self._residuals, node_steps))

    def response(self, errors_m: Floats) -> tuple[Floats, Floats]:
        """How errors `(draws, sources, nodes)` would move one guess's nodes, and what is left."""
        steps = self._node_steps(errors_m, 0.0)
        left = self._weighted_left(self._less_nodes(errors_m, steps))
        return steps, np.divide(left, self.weights, np.zeros_like(left), where=self.weights > 0)

    def _node_steps(self, residuals_m: Floats, pull: Floats | float) -> Floats:
        left = self._weighted_left(residuals_m)
        gradients = np.einsum("gsnk,gsn->gnk", self._jacobian, left) + pull
        matrix = self.information() + self._damping * np.eye(gradients[0].size)
        steps = np.linalg.solve(matrix, gradients.reshape(len(gradients), -1, 1))
        return np.asarray(steps.reshape(gradients.shape))

    def _source_steps(self, residuals_m: Floats) -> Floats:
        gradients = np.einsum("gsnk,gsn->gsk", self._weighted, residuals_m)
        return np.asarray((self._inverses @ gradients[..., None])[..., 0])

    def _less_nodes(self, residuals_m: Floats, node_steps: Floats) -> Floats:
        if not node_steps.any():
            return residuals_m
        return np.asarray(residuals_m - np.einsum("gsnk,gnk->gsn", self._jacobian, node_steps))

    def _weighted_left(self, residuals_m: Floats) -> Floats:
        """What the sources' own steps cannot absorb, times its weight."""
        absorbed = (self._weighted @ self._source_steps(residuals_m)[..., None])[..., 0]
        return np.asarray(self.weights * residuals_m - absorbed)
