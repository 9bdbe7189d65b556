"""Multi-start search of a least-squares problem that has many poor local minima.

Each descent narrows the loss step by step: graduated non-convexity (Blake and Zisserman 1987).
"""

from dataclasses import replace
from itertools import product

import numpy as np

from fusion_center.localization.array_geometry import Plane
from fusion_center.tdoa.least_squares import OFFSET, XYZ, Guesses, Problem
from fusion_center.tdoa.noise import Noise
from protocol.arrays import Floats

# Schedules of the loss's scale, one for each step.
FINAL_SCALE_M = Noise().scale_m  # the usual, as the search comes before any residuals
WIDEST_SCALE_M = 1.5  # as wide as a wrong start's residuals, so that none counts as an echo
SPREADING = np.full(4, WIDEST_SCALE_M)
NARROWING = np.geomspace(WIDEST_SCALE_M, FINAL_SCALE_M, 24)
FROM_AFAR = np.concatenate([np.full(8, WIDEST_SCALE_M), NARROWING])
FROM_NEAR = np.concatenate([np.geomspace(0.25, FINAL_SCALE_M, 9), np.full(3, FINAL_SCALE_M)])
AGAIN = np.geomspace(0.4, FINAL_SCALE_M, 20)
AGAIN_ROUNDS = 4
SETTLING = np.full(6, FINAL_SCALE_M)

STARTS = 24  # as many of them end in a poor minimum
SCATTER_M = 0.2  # of the sources at the start, so that they can spread
LEFT_OUT, LEFT_OUT_STEPS = 0.1, 5  # starts lack 0, 10%, ... 40% of the sources
REFINED, REFINED_MIRRORS = 3, 2  # the best so many of the starts, and of the mirror images
REFINING_ROUNDS = 2
MIRROR_ROUNDS = 4  # each reflects at most one node
LEAST_GAIN = 1.0  # in χ², for another such round
SHARES = np.array([*product((0.2, 0.8), (0.2, 0.8), (0.3, 0.7))])  # of a box: starts for a source


def initial_guesses(
    problem: Problem, microphones: Floats, centres: Floats, random: np.random.Generator
) -> Guesses:
    """Sources scattered about each of the `centres`, and offsets that put them there on average.

    `microphones` is `(nodes, 3)`, or `(centres, nodes, 3)` for an array to each.
    """
    ranges_m = problem.ranges_without_drift_m()
    centred_m = np.where(problem.heard, ranges_m - np.nanmean(ranges_m, axis=1, keepdims=True), 0)
    offsets_m = np.linalg.norm(microphones - centres[:, None], axis=2) - np.median(centred_m, 0)
    nodes = np.tile(problem.prior, (len(centres), 1, 1))
    nodes[..., XYZ], nodes[..., OFFSET] = microphones, offsets_m - offsets_m.mean(axis=1)[:, None]
    points = centres[:, None] + random.normal(0, SCATTER_M, (len(centres), len(ranges_m), 3))
    sources = np.pad(points, ((0, 0), (0, 0), (0, 1)))
    return problem.descend(Guesses(nodes, sources), SPREADING, fix_nodes=True)


def local_minima(problem: Problem, starts: Guesses, *, mirror_nodes: bool = False) -> Guesses:
    """The best first. With `mirror_nodes`, each node's mirror image is tried too."""
    descended = _descended(problem, starts, FROM_AFAR, np.random.default_rng(0))
    found = searched_again(problem, _with_refined(problem, descended, REFINED))
    for _ in range(MIRROR_ROUNDS if mirror_nodes else 0):
        best = found.take([0])
        tried = problem.descend(_mirrored(best), FROM_NEAR)
        found = ranked(problem, found.join(_with_refined(problem, tried, REFINED_MIRRORS)))
        if problem.costs(found.take([0])) > problem.costs(best) - LEAST_GAIN:
            break
    return found


def searched_again(problem: Problem, found: Guesses) -> Guesses:
    """Iterated local search: the best may be bent by a few sources that have absorbed an echo."""
    random = np.random.default_rng(0)
    for _ in range(AGAIN_ROUNDS):
        starts = found.take([0] * (STARTS // 2))
        starts.nodes[..., XYZ] += random.normal(0, SCATTER_M, starts.nodes[..., XYZ].shape)
        tried = _with_refined(problem, _descended(problem, starts, AGAIN, random), REFINED_MIRRORS)
        before, found = found.take([0]), ranked(problem, found.join(tried))
        if problem.costs(found.take([0])) > problem.costs(before) - LEAST_GAIN:
            break
    return found


def _descended(
    problem: Problem, starts: Guesses, scales_m: Floats, random: np.random.Generator
) -> Guesses:
    """Each start at first lacks some sources, as a few wrong ones would lead them all astray."""
    count, sources = starts.sources.shape[:2]
    order = random.permuted(np.tile(np.arange(sources), (count, 1)), axis=1)
    used = order >= np.arange(count)[:, None] % LEFT_OUT_STEPS * LEFT_OUT * sources
    some = replace(problem, heard=problem.heard & used[..., None]).descend(starts, scales_m)
    return problem.descend(problem.descend(some, NARROWING[::2], fix_nodes=True), SETTLING)


def ranked(problem: Problem, guesses: Guesses) -> Guesses:
    return guesses.take(problem.costs(guesses).argsort())


def _with_refined(problem: Problem, guesses: Guesses, count: int) -> Guesses:
    found = ranked(problem, guesses)
    return ranked(problem, found.join(*(_refined(problem, found.take([n])) for n in range(count))))


def _refined(problem: Problem, guess: Guesses) -> Guesses:
    """Each source sought anew from all sides, with the nodes fixed; then all settle together."""
    nodes, sources = guess.nodes[0, :, XYZ], guess.sources[0, :, XYZ]
    low, high = np.minimum(nodes.min(axis=0), sources.mean(axis=0)), nodes.max(axis=0)
    corners = (low + SHARES * (high - low)).clip(problem.low, problem.high)
    for _ in range(REFINING_ROUNDS):
        starts = guess.take([0] * (2 + len(corners)))  # as it is, mirrored, and from each corner
        starts.sources[1, :, XYZ] = _trimmed_plane(nodes).reflect(guess.sources[0, :, XYZ])
        starts.sources[2:, :, XYZ] = corners[:, None]
        tried = guess.join(problem.descend(starts, NARROWING[::2], fix_nodes=True))
        best = problem.source_costs(tried).argmin(axis=0)
        chosen = Guesses(guess.nodes, tried.sources[best, np.arange(len(best))][None])
        settled = (problem.descend(chosen, scales) for scales in (SETTLING, FROM_NEAR))
        guess = ranked(problem, guess.join(*settled)).take([0])
    return guess


def _mirrored(guess: Guesses) -> Guesses:
    """Sources lie near one plane, which leaves in doubt on which side of it each node is."""
    images = _trimmed_plane(guess.sources[0, :, XYZ]).reflect(guess.nodes[0, :, XYZ])
    variants = guess.take([0] * len(images))
    variants.nodes[range(len(images)), range(len(images)), XYZ] = images
    return variants


def _trimmed_plane(points: Floats) -> Plane:
    """Without the furthest tenth, as a few outliers would tilt it."""
    order = np.linalg.norm(points - np.median(points, axis=0), axis=1).argsort()
    return Plane.fit(points[order[: max(len(points) * 9 // 10, 3)]])
