"""A least-squares problem's minima, under the noise that the best one's residuals show."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.tdoa.least_squares import XYZ, Guesses, NormalEquations, Problem
from fusion_center.tdoa.multistart import ranked
from fusion_center.tdoa.noise import EFFICIENCY, Noise
from protocol.arrays import Flags, Floats

ROUNDS, STEPS = 3, 4  # of estimating the noise, and of Gauss–Newton after each
CORRELATION_M = 2.0  # sources this near share a microphone's bias: the same echoes, the same angle
# Bias that the microphones share, such as a loudspeaker's by direction, bends the array and leaves
# no residual. Against motion capture, its variance was so many times what the residuals showed.
UNSEEN_BIAS = 3.0
DRAWS = 64  # of simulated errors, which give a variance to about a tenth
STRAY_SHARE = 0.15  # of the sources may be no one sound at all, such as two talkers mixed


@dataclass(frozen=True, eq=False)
class Fit:
    """`minima` has the best first. The nodes have so many unknowns in all, and each source so."""

    problem: Problem
    minima: Guesses
    node_unknowns: int
    source_unknowns: int

    def with_fitted_noise(self) -> Self:
        """Estimates the noise and the unknowns in turn."""
        fit = self
        for _ in range(ROUNDS):
            used = fit.problem.heard & fit.real[:, None]
            unknowns = self.node_unknowns + self.source_unknowns * int(fit.real.sum())
            fit = fit.under(fit.problem.noise.fitted(fit._residuals_m[used], unknowns))
        return fit.under(replace(fit.problem.noise, design_effect=fit._design_effect()))

    def under(self, noise: Noise) -> Self:
        """Settled and ranked anew, for this noise."""
        problem, minima = replace(self.problem, noise=noise), self.minima
        for _ in range(STEPS):
            minima = problem.step(minima, noise.scale_m, fix_nodes=False)
        return replace(self, problem=problem, minima=ranked(problem, minima))

    @property
    def best(self) -> Guesses:
        return self.minima.take([0])

    @property
    def cost(self) -> float:
        return float(self.problem.costs(self.best)[0])

    @property
    def inflation(self) -> float:
        """Of the nodes' variance by bias: what the residuals show, and what they cannot."""
        return 1 + UNSEEN_BIAS * (self.problem.noise.design_effect - 1)

    @cached_property
    def real(self) -> Flags:
        """The sources whose arrivals fit a position better than chance would."""
        return np.asarray(self._source_evidence > 0)

    @cached_property
    def inliers(self) -> Flags:
        direct = self.problem.noise.inliers(self._residuals_m)
        return np.asarray(direct & self.problem.heard & self.real[:, None])

    def evidence(self, counted: Flags) -> float:
        """ln of the Bayes factor of the best minimum against chance, from these sources."""
        sources = np.logaddexp(self._source_evidence + np.log1p(-STRAY_SHARE), np.log(STRAY_SHARE))
        return float(sources @ counted - self.node_unknowns * self.problem.noise.log_ratios(0.0))

    def covariance(self) -> Floats:
        """Of the nodes' values, `(nodes, 5, nodes, 5)`."""
        information = self._normal(EFFICIENCY / self.inflation).information()[0]
        return np.asarray(np.linalg.inv(information).reshape(self.problem.prior.shape * 2))

    @cached_property
    def _residuals_m(self) -> Floats:
        return np.asarray(self.problem.residuals_m(self.best)[0])

    @cached_property
    def _source_evidence(self) -> Floats:
        """Each unknown can make one residual vanish, which tells nothing: Occam's factor."""
        noise = self.problem.noise
        ratios = np.sum(noise.log_ratios(self._residuals_m) * self.problem.heard, axis=1)
        return np.asarray(ratios - self.source_unknowns * noise.log_ratios(0.0))

    def _normal(self, worth: float = 1.0) -> NormalEquations:
        problem = replace(self.problem, heard=self.inliers)
        return NormalEquations(problem, self.best, problem.noise.scale_m, worth=worth)

    def _design_effect(self) -> float:
        """The nodes' variance, over what it would be if the errors were independent (Kish 1965).

        The errors are taken as an independent part, plus a bias at each microphone that is a
        Gaussian process over the source's position. The fit absorbs much of such a bias, so the
        two variances are those at which simulated errors leave residuals like the real ones: as
        large, and as alike between neighbours.
        """
        normal, sources = self._normal(), self.best.sources[0, :, XYZ]
        kernel = np.exp(-np.linalg.norm(sources[:, None] - sources, axis=2) / CORRELATION_M)
        variances, axes = np.linalg.eigh(kernel)
        white = np.random.default_rng(0).normal(size=(DRAWS, *self.inliers.shape))
        smooth = axes * np.sqrt(np.abs(variances)) @ white
        neighbours = kernel - np.eye(len(kernel))

        def moments(residuals_m: Floats) -> Floats:
            scaled = residuals_m * np.sqrt(normal.weights)
            return np.array(
                [np.sum(scaled * s, axis=(1, 2)) for s in (scaled, neighbours @ scaled)]
            )

        steps, left_m = zip(normal.response(white), normal.response(smooth), strict=True)
        expected = np.column_stack([moments(each).mean(axis=1) for each in left_m])
        real = moments(self._residuals_m[None])[:, 0]
        parts = np.maximum(np.linalg.lstsq(expected, real)[0], 0)
        if not parts[1] > 0:
            return 1.0
        parts /= expected[0] @ parts / expected[0, 0]  # in units of the variance that was estimated
        gain = np.mean(steps[1][..., XYZ] ** 2) / np.mean(steps[0][..., XYZ] ** 2)
        return max(float(parts @ (1, gain)), 1.0)
