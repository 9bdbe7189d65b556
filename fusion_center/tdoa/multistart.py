"""Looks for the best solution of a problem that has many poor ones, and keeps its rivals."""

from dataclasses import replace
from itertools import product

import numpy as np

from fusion_center.tdoa.least_squares import FINAL_SCALE_M, XYZ, Guesses, Problem
from protocol.arrays import Floats

# Schedules of the loss's scale, one for each step.
WIDEST_SCALE_M = 1.5  # as wide as a wrong start's misses, so that none counts as an echo
NARROWING = np.geomspace(WIDEST_SCALE_M, FINAL_SCALE_M, 24)
FROM_AFAR = np.concatenate([np.full(8, WIDEST_SCALE_M), NARROWING])
FROM_NEAR = np.concatenate([np.geomspace(0.25, FINAL_SCALE_M, 9), np.full(3, FINAL_SCALE_M)])
SETTLING = np.full(6, FINAL_SCALE_M)

LEFT_OUT, LEFT_OUT_STEPS = 0.1, 5  # starts lack 0, 10%, ... 40% of the places
POLISHED = 3  # of the starts, the best so many
POLISHED_MIRRORS = 2
POLISH_ROUNDS = 2
MIRROR_ROUNDS = 4  # each turns at most one node over
LEAST_GAIN = 1.0  # in χ², for another such round
SHARES = np.array([*product((0.2, 0.8), (0.2, 0.8), (0.3, 0.7))])  # of a box: starts for a place


def solutions(problem: Problem, starts: Guesses, *, mirror_nodes: bool) -> Guesses:
    """Local minima, the best first. With `mirror_nodes`, each node's mirror image is tried too."""
    found = _ranked(problem, _descended(problem, starts))
    found = _ranked(problem, found, *(_polished(problem, found.one(n)) for n in range(POLISHED)))
    for _ in range(MIRROR_ROUNDS if mirror_nodes else 0):
        cost = problem.costs(found.one())[0]
        tried = _ranked(problem, problem.descend(_mirrored(found.one()), FROM_NEAR))
        polished = (_polished(problem, tried.one(n)) for n in range(POLISHED_MIRRORS))
        found = _ranked(problem, found, tried, *polished)
        if problem.costs(found.one())[0] > cost - LEAST_GAIN:
            break
    return found


def _descended(problem: Problem, starts: Guesses) -> Guesses:
    """Each start at first lacks some places, as a few wrong ones would lead them all astray."""
    count, places = starts.places.shape[:2]
    order = np.random.default_rng(0).permuted(np.tile(np.arange(places), (count, 1)), axis=1)
    used = order >= np.arange(count)[:, None] % LEFT_OUT_STEPS * LEFT_OUT * places
    some = replace(problem, heard=problem.heard & used[..., None]).descend(starts, FROM_AFAR)
    return problem.descend(problem.descend(some, NARROWING[::2], places_only=True), SETTLING)


def _ranked(problem: Problem, *parts: Guesses) -> Guesses:
    guesses = Guesses.join(*parts)
    return guesses.take(problem.costs(guesses).argsort())


def _polished(problem: Problem, guess: Guesses) -> Guesses:
    """Each place sought anew from all sides, with the nodes held; then all settle together."""
    nodes, places = guess.nodes[0, :, XYZ], guess.places[0, :, XYZ]
    low, high = np.minimum(nodes.min(axis=0), places.mean(axis=0)), nodes.max(axis=0)
    corners = (low + SHARES * (high - low)).clip(problem.low, problem.high)
    for _ in range(POLISH_ROUNDS):
        starts = guess.take([0] * (2 + len(corners)))  # as it is, mirrored, and from each corner
        starts.places[1, :, XYZ] = _reflected(guess.places[0, :, XYZ], nodes)
        starts.places[2:, :, XYZ] = corners[:, None]
        tried = Guesses.join(guess, problem.descend(starts, NARROWING[::2], places_only=True))
        best = problem.place_costs(tried).argmin(axis=0)
        chosen = Guesses(guess.nodes, tried.places[best, np.arange(len(best))][None])
        settled = (problem.descend(chosen, scales) for scales in (SETTLING, FROM_NEAR))
        guess = _ranked(problem, guess, *settled).one()
    return guess


def _mirrored(guess: Guesses) -> Guesses:
    """Places lie near one plane, which leaves in doubt on which side of it each node is."""
    count = guess.nodes.shape[1]
    variants = guess.take([0] * count)
    images = _reflected(guess.nodes[0, :, XYZ], guess.places[0, :, XYZ])
    variants.nodes[range(count), range(count), XYZ] = images
    return variants


def _reflected(points: Floats, others: Floats) -> Floats:
    """In the plane that fits the others best."""
    distances_m = np.linalg.norm(others - np.median(others, axis=0), axis=1)
    kept = max(len(others) * 9 // 10, 3)  # a few strays far off would tilt it
    near = others[distances_m.argsort()[:kept]]
    normal = np.linalg.svd(near - near.mean(axis=0), full_matrices=False)[2][-1]
    return np.asarray(points - 2 * np.outer((points - near.mean(axis=0)) @ normal, normal))
