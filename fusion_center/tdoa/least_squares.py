"""Robust Gauss–Newton over nodes and places, for many guesses at once. All is in metres.

A node has (x, y, z, offset, drift), and a place (x, y, z, term). Their residual is
range + offset + drift · time − distance − term.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.tdoa.multilateration import LONGEST_STEP_M, directions
from protocol.arrays import Flags, Floats, Integers

FINAL_SCALE_M = 0.02  # of Cauchy's loss: twice an arrival's deviation
WORST_SCALES = 5.0  # an arrival further off costs no more when solutions are compared
CAUCHY_WEIGHT = 4  # makes that loss a χ² for small residuals
DAMPING = 1e-4  # of a fitting arrival's weight: keeps a step finite where nothing tells
PLACE_DAMPING = 10  # times as much, as few arrivals hold a place

# The columns of a node and of a place.
XYZ = slice(3)
OFFSET, DRIFT, NODE_VALUES = 3, 4, 5
TERM, PLACE_VALUES = 3, 4


@dataclass(frozen=True, eq=False)
class Guesses:
    nodes: Floats  # (guesses, nodes, 5)
    places: Floats  # (guesses, places, 4)

    def one(self, guess: int = 0) -> Self:
        """Where they are ranked, the best by default."""
        return self.take([guess])

    def take(self, guesses: Sequence[int] | Integers) -> Self:
        return type(self)(self.nodes[guesses], self.places[guesses])

    @classmethod
    def join(cls, *parts: Self) -> Self:
        nodes = np.concatenate([part.nodes for part in parts])
        return cls(nodes, np.concatenate([part.places for part in parts]))


@dataclass(frozen=True, eq=False)
class Problem:
    """Each node's values have a Gaussian prior, and the places lie between `low` and `high`."""

    ranges_m: Floats  # (places, nodes)
    leads_m: Floats  # a range may as well be this much shorter
    heard: Flags
    times_s: Floats
    prior: Floats  # (nodes, 5)
    deviations: Floats
    low: Floats
    high: Floats

    def residuals(self, guesses: Guesses) -> tuple[Floats, Floats]:
        """`(guesses, places, nodes)`, 0 where nothing was heard; and the rays to the places."""
        nodes, places = guesses.nodes[:, None], guesses.places[:, :, None]
        rays, distances_m = directions(places[..., XYZ], nodes[..., XYZ])
        timed_m = self.ranges_m + nodes[..., OFFSET] + nodes[..., DRIFT] * self.times_s[:, None]
        misses_m = timed_m - distances_m - places[..., TERM]
        lead_fits_better = misses_m > self.leads_m / 2
        return (misses_m - self.leads_m * lead_fits_better) * self.heard, rays

    def place_costs(self, guesses: Guesses) -> Floats:
        """Like a χ², `(guesses, places)`."""
        squares = np.minimum((self.residuals(guesses)[0] / FINAL_SCALE_M) ** 2, WORST_SCALES**2)
        return np.asarray(CAUCHY_WEIGHT * np.log1p(squares).sum(axis=2))

    def costs(self, guesses: Guesses) -> Floats:
        surprise = ((guesses.nodes - self.prior) / self.deviations) ** 2
        return np.asarray(self.place_costs(guesses).sum(axis=1) + surprise.sum(axis=(1, 2)))

    def descend(self, guesses: Guesses, scales_m: Floats, *, places_only: bool = False) -> Guesses:
        """One step at each scale: a wide one sees the whole, and a narrow one ignores echoes."""
        guesses = self._with_terms(guesses)
        for scale_m in scales_m:
            normal = Normal(self, guesses, scale_m)
            node_steps = np.zeros_like(guesses.nodes) if places_only else normal.node_steps()
            longest_m = np.abs(node_steps[..., :DRIFT]).max(axis=(1, 2), keepdims=True)
            node_steps *= LONGEST_STEP_M / np.maximum(longest_m, LONGEST_STEP_M)
            steps = normal.place_steps(node_steps)
            longest_m = np.abs(steps).max(axis=2, keepdims=True)
            steps *= LONGEST_STEP_M / np.maximum(longest_m, LONGEST_STEP_M)
            places = guesses.places + steps
            places[..., XYZ] = places[..., XYZ].clip(self.low, self.high)
            guesses = Guesses(guesses.nodes + node_steps, places)
        return guesses

    def _with_terms(self, guesses: Guesses) -> Guesses:
        places = guesses.places.copy()
        places[..., TERM] += self.residuals(guesses)[0].sum(axis=2) / np.maximum(
            self.heard.sum(axis=-1), 1
        )
        return Guesses(guesses.nodes, places)


class Normal:
    """The normal equations at one scale. Each place meets only the nodes, so it is eliminated."""

    def __init__(self, problem: Problem, guesses: Guesses, scale_m: float) -> None:
        self._problem, self._nodes = problem, guesses.nodes
        self._residuals, self._rays = problem.residuals(guesses)
        self._weights = CAUCHY_WEIGHT * problem.heard / (scale_m**2 + self._residuals**2)
        free = problem.high > problem.low
        slopes = np.concatenate([self._rays * free, np.ones((*self._weights.shape, 1))], axis=3)
        self._weighted = slopes * self._weights[..., None]
        self._damping = DAMPING * CAUCHY_WEIGHT / scale_m**2
        damping = PLACE_DAMPING * self._damping * np.eye(PLACE_VALUES)
        self._inverses = np.linalg.inv(self._weighted.mT @ slopes + damping)
        self._pulls = np.einsum("gpnk,gpn->gpk", self._weighted, self._residuals)

    @cached_property
    def _slopes(self) -> Floats:
        """Of the foretold range by each node's values, `(guesses, places, nodes, 5)`."""
        slopes = np.empty((*self._weights.shape, NODE_VALUES))
        slopes[..., XYZ], slopes[..., OFFSET] = self._rays, 1
        slopes[..., DRIFT] = self._problem.times_s[:, None]
        return -slopes

    def information(self) -> Floats:
        """Of the nodes' values, `(guesses, 5 · nodes, 5 · nodes)`, whatever the places are."""
        slopes, (guesses, _, nodes) = self._slopes, self._weights.shape
        size = NODE_VALUES * nodes
        shared = -self._weighted @ self._inverses @ self._weighted.mT
        shared[..., range(nodes), range(nodes)] += self._weights
        flat = slopes.reshape(guesses, -1, 1, size)
        turned = (shared.repeat(NODE_VALUES, axis=3) * flat).transpose(0, 2, 1, 3)
        matrix = (slopes.transpose(0, 2, 3, 1) @ turned).reshape(guesses, size, size)
        return np.asarray(matrix + np.diag(self._problem.deviations.ravel() ** -2))

    def node_steps(self) -> Floats:
        problem = self._problem
        absorbed = (self._weighted @ (self._inverses @ self._pulls[..., None]))[..., 0]
        pulls = np.einsum("gpnk,gpn->gnk", self._slopes, self._weights * self._residuals - absorbed)
        pulls -= (self._nodes - problem.prior) / problem.deviations**2
        matrix = self.information()
        matrix += self._damping * np.eye(matrix.shape[1])
        steps = np.linalg.solve(matrix, pulls.reshape(len(pulls), -1, 1))
        return np.asarray(steps.reshape(pulls.shape))

    def place_steps(self, node_steps: Floats) -> Floats:
        pulls = self._pulls
        if node_steps.any():
            moved = np.einsum("gpnk,gnk->gpn", self._slopes, node_steps)
            pulls = pulls - np.einsum("gpnk,gpn->gpk", self._weighted, moved)
        return np.asarray((self._inverses @ pulls[..., None])[..., 0])
