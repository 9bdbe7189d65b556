"""Looks for the best solution of a problem that has many poor ones, and keeps its rivals."""

from itertools import product

import numpy as np

from fusion_center.survey.descent import FINAL_SCALE_M, Guesses, Problem
from protocol.arrays import Floats

FROM_AFAR = np.concatenate([np.full(8, 1.5), np.geomspace(1.5, FINAL_SCALE_M, 24)])
FROM_NEAR = np.concatenate([np.geomspace(0.25, FINAL_SCALE_M, 9), np.full(3, FINAL_SCALE_M)])
SETTLING = np.full(6, FINAL_SCALE_M)
POLISHED = 3  # of the starts, the best so many
MIRROR_ROUNDS = 4
SHARES = np.array([*product((0.2, 0.8), (0.2, 0.8), (0.3, 0.7))])  # of a box: starts for a place


def solutions(problem: Problem, starts: Guesses, *, mirror_nodes: bool) -> Guesses:
    """Local minima, the best first. With `mirror_nodes`, each node's mirror image is tried too."""
    found = _ranked(problem, problem.descend(starts, FROM_AFAR))
    found = _ranked(problem, found, *(_polished(problem, found.take([n])) for n in range(POLISHED)))
    for _ in range(MIRROR_ROUNDS if mirror_nodes else 0):
        cost = problem.costs(found.take([0]))[0]
        tried = _ranked(problem, problem.descend(_mirrored(found.take([0])), FROM_NEAR))
        polished = (_polished(problem, tried.take([n])) for n in range(2))
        found = _ranked(problem, found, tried, *polished)
        if problem.costs(found.take([0]))[0] > cost - 1:
            break
    return found


def _ranked(problem: Problem, *parts: Guesses) -> Guesses:
    guesses = Guesses.join(*parts)
    return guesses.take(problem.costs(guesses).argsort())


def _polished(problem: Problem, guess: Guesses) -> Guesses:
    """Each place sought anew from all sides, with the nodes held; then all settle together."""
    nodes = guess.nodes[0, :, :3]
    low, high = (
        np.minimum(nodes.min(axis=0), guess.places[0, :, :3].mean(axis=0)),
        nodes.max(axis=0),
    )
    for _ in range(2):
        starts = guess.take([0] * (len(SHARES) + 2))
        starts.places[2:, :, :3] = (low + SHARES * (high - low))[:, None].clip(
            problem.low, problem.high
        )
        starts.places[1, :, :3] = _reflected(guess.places[0, :, :3], nodes)
        tried = Guesses.join(guess, problem.descend(starts, FROM_AFAR[8::2], places_only=True))
        best = problem.place_costs(tried).argmin(axis=0)
        chosen = Guesses(guess.nodes, tried.places[best, np.arange(len(best))][None])
        options = Guesses.join(
            *(problem.descend(chosen, scales) for scales in (SETTLING, FROM_NEAR))
        )
        guess = _ranked(problem, guess, options).take([0])
    return guess


def _mirrored(guess: Guesses) -> Guesses:
    """Places lie near one plane, which leaves in doubt on which side of it each node is."""
    count = guess.nodes.shape[1]
    variants = guess.take([0] * count)
    images = _reflected(guess.nodes[0, :, :3], guess.places[0, :, :3])
    variants.nodes[range(count), range(count), :3] = images
    return variants


def _reflected(points: Floats, others: Floats) -> Floats:
    """In the plane that fits the others best."""
    centre = np.median(others, axis=0)
    near = others[
        np.linalg.norm(others - centre, axis=1).argsort()[: max(len(others) * 9 // 10, 3)]
    ]
    normal = np.linalg.svd(near - near.mean(axis=0), full_matrices=False)[2][-1]
    return np.asarray(points - 2 * np.outer((points - near.mean(axis=0)) @ normal, normal))
