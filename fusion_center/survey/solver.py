"""Solves for the clocks, or for the clocks and the microphones, and refuses rather than guess."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fusion_center.clocks.multilateration import BEYOND_M
from fusion_center.correlation import PLACE_ERROR_M
from fusion_center.placement import spreads_m
from fusion_center.survey.arrivals import SAME_SHARE, Arrivals
from fusion_center.survey.descent import FINAL_SCALE_M, Guesses, Normal, Problem
from fusion_center.survey.frames import fitted, without_rigid_motion
from fusion_center.survey.search import solutions
from protocol.arrays import Flags, Floats
from protocol.layout import MAX_SIDE_M, Layout

STARTS = 24
UNKNOWN_M = 20.0  # the prior's deviation of a microphone's place, or of an offset
ONE_CLOCK_M = 1e-4
FIT_M = 0.03  # an arrival this near to its foretold range fits
REAL_PLACES = 0.75  # of the places must fit
RIVAL_COST = 15.0  # in χ²: any other solution must be this much worse
DIFFERENT_M = 0.1
LEAST_NOISE_M = 0.004  # however well the arrivals fit
LINE_M = 0.25  # places that spread less than this across a line lie on it
LEVEL_M = 0.07  # and less than this across a plane, at one height

MORE = "go on at other places, all over the room"


@dataclass(frozen=True)
class Bar:
    """What a solution must reach: spare equations, shares of arrivals that fit, and a deviation."""

    spare: int
    fitting: float
    fitting_at_a_node: float
    error_m: float


CLOCKS = Bar(spare=9, fitting=0.85, fitting_at_a_node=0.6, error_m=0.1)
REPLACING = replace(CLOCKS, spare=30)  # a lock, or from a walker, whose arrivals are rougher
SURVEY = Bar(spare=30, fitting=0.88, fitting_at_a_node=0.7, error_m=0.05)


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


def find_clocks(
    arrivals: Arrivals, layout: Layout, *, replacing: bool = False
) -> tuple[Arrivals, Solution]:
    """With the microphones at their stated places; also the arrivals, less any that misfit."""
    if len(arrivals.names) <= layout.nodes_needed:
        raise NotEnoughError(
            f"sound alone cannot align fewer than {layout.nodes_needed + 1} nodes: add one"
        )
    try:
        return arrivals, _clocks(
            arrivals, layout, REPLACING if replacing or arrivals.is_walk else CLOCKS
        )
    except NotEnoughError as error:
        if error.misfit is None or len(arrivals.names) <= layout.nodes_needed + 2:
            raise
        rest = arrivals.without(error.misfit)
    return rest, _clocks(rest, layout, REPLACING)


def _clocks(arrivals: Arrivals, layout: Layout, bar: Bar) -> Solution:
    places = layout.microphones[[layout.names.index(name) for name in arrivals.names]]
    low, high = layout.bounds
    margin = BEYOND_M * (high > low)
    problem = _problem(arrivals, layout.speed_of_sound, places, PLACE_ERROR_M, layout.nodes_needed)
    problem = replace(problem, low=low - margin, high=high + margin)
    judge = _Judge(
        problem, arrivals.names, bar, unknowns=len(places) - 1, per_place=layout.nodes_needed
    )
    random = np.random.default_rng(0)
    starts = _starts(
        problem, np.tile(places, (STARTS, 1, 1)), random.uniform(low, high, (STARTS, 3)), random
    )
    starts.places[..., :3] = starts.places[..., :3].clip(low, high)
    found = solutions(problem, starts, mirror_nodes=False)

    def differs(one: Floats, other: Floats) -> bool:
        return bool(np.std(one[:, 3] - other[:, 3]) > DIFFERENT_M)

    solution = judge.accept(found, differs, arrivals, layout.speed_of_sound)
    offsets_s = np.sqrt(solution.clock_covariance.diagonal()[: len(places)])
    if offsets_s.max() * layout.speed_of_sound > bar.error_m:
        raise NotEnoughError(f"the places so far are too alike to fix the clocks; {MORE}")
    return solution


def find_microphones(
    arrivals: Arrivals, speed_of_sound: float, rough: Floats | None = None
) -> Solution:
    """Up to a rigid motion and a mirror. `rough` places of them all serve as one more start."""
    count = len(arrivals.names)
    if count <= 4:
        raise NotEnoughError(f"a survey needs five microphones or more, and {count} are heard")
    problem = _problem(arrivals, speed_of_sound, np.zeros((count, 3)), UNKNOWN_M, 4)
    judge = _Judge(problem, arrivals.names, SURVEY, unknowns=4 * count - 7, per_place=4)
    random = np.random.default_rng(0)
    shape = _rough_shape(problem)
    size_m = spreads_m(shape)[0]
    layouts = (
        shape
        + random.normal(size=(STARTS, count, 3))
        * np.linspace(0.05, 1, STARTS)[:, None, None]
        * size_m
    )
    if rough is not None:
        layouts[-STARTS // 4 :] = rough - rough.mean(axis=0)
    starts = _starts(problem, layouts, random.normal(0, size_m / 5, (STARTS, 3)), random)
    found = solutions(problem, starts, mirror_nodes=True)

    # The channels of one recorder have no offsets, and the answer is the better for knowing it.
    deviations = problem.deviations * [1, 1, 1, 0, 0] + [0, 0, 0, ONE_CLOCK_M, ONE_CLOCK_M / 100]
    prior = np.outer(arrivals.one_clock_s, [0, 0, 0, speed_of_sound, 0])
    tied = replace(problem, prior=prior, deviations=deviations)
    starts.nodes[..., 3:] = prior[:, 3:]
    one_clock = solutions(tied, starts, mirror_nodes=True)
    if tied.costs(one_clock)[0] < problem.costs(found)[0] + RIVAL_COST + 2 * count:
        judge, found = replace(judge, problem=tied, unknowns=3 * count - 6), one_clock

    def differs(one: Floats, other: Floats) -> bool:
        return bool(
            np.linalg.norm(fitted(other[:, :3], one[:, :3]) - one[:, :3], axis=1).max()
            > DIFFERENT_M
        )

    _check_spread(judge.fitting_places(found))
    solution = judge.accept(found, differs, arrivals, speed_of_sound)
    if solution.errors_m.max() > SURVEY.error_m:
        name = arrivals.names[solution.errors_m.argmax()]
        raise NotEnoughError(
            f"{name} is known only to {100 * solution.errors_m.max():.0f} cm; go on near it, "
            "high and low"
        )
    return solution


def _problem(
    arrivals: Arrivals, speed_of_sound: float, microphones: Floats, error_m: float, per_place: int
) -> Problem:
    delays_s = np.array(arrivals.delays_s).reshape(-1, len(arrivals.names))
    useful = np.isfinite(delays_s).sum(axis=1) > per_place
    delays_s, times_s = delays_s[useful], np.array(arrivals.times_s)[useful]
    prior, deviations = np.zeros((2, len(microphones), 5))
    prior[:, :3], prior[:, 4] = microphones, np.multiply(arrivals.drifts, speed_of_sound)
    deviations[:, :3], deviations[:, 3] = error_m, UNKNOWN_M
    deviations[:, 4] = np.multiply(arrivals.drift_errors, speed_of_sound)
    far = np.full(3, MAX_SIDE_M)
    ranges_m, heard = speed_of_sound * np.nan_to_num(delays_s), np.isfinite(delays_s)
    leads_m = speed_of_sound * np.reshape(arrivals.leads_s, (len(useful), len(prior)))[useful]
    return Problem(
        ranges_m, leads_m, heard, times_s - _middle_s(arrivals), prior, deviations, -far, far
    )


def _middle_s(arrivals: Arrivals) -> float:
    return float(np.mean(arrivals.times_s or [0]))


def _level_ranges(problem: Problem) -> Floats:
    """With the likely drifts taken out, and NaN where nothing was heard."""
    ranges_m = problem.ranges_m + np.outer(problem.times_s, problem.prior[:, 4])
    return np.where(problem.heard, ranges_m, np.nan)


def _rough_shape(problem: Problem) -> Floats:
    """Two nodes' difference in range swings by twice their distance, as a source goes round."""
    ranges_m = _level_ranges(problem)
    gaps_m = np.ma.masked_invalid(ranges_m[:, :, None] - ranges_m[:, None])
    squares = (3.2 * gaps_m.std(axis=0).filled(0) / 2) ** 2
    centring = np.eye(len(squares)) - 1 / len(squares)
    variances, axes = np.linalg.eigh(-centring @ squares @ centring / 2)
    return np.asarray(axes[:, :-4:-1] * np.sqrt(np.abs(variances[:-4:-1])))


def _starts(
    problem: Problem, layouts: Floats, centres: Floats, random: np.random.Generator
) -> Guesses:
    """The sounds scattered about each centre, and the offsets that put them there on average."""
    ranges_m = _level_ranges(problem)
    about_m = np.where(problem.heard, ranges_m - np.nanmean(ranges_m, axis=1, keepdims=True), 0)
    usual_m = np.median(about_m, axis=0)
    nodes = np.tile(problem.prior, (len(layouts), 1, 1))
    nodes[..., :3] = layouts
    nodes[..., 3] = np.linalg.norm(layouts - centres[:, None], axis=2) - usual_m
    nodes[..., 3] -= nodes[..., 3].mean(axis=1, keepdims=True)
    places = np.zeros((len(layouts), len(ranges_m), 4))
    places[..., :3] = centres[:, None] + random.normal(0, 0.2, places[..., :3].shape)
    return problem.descend(Guesses(nodes, places), np.full(4, 1.5), places_only=True)


def _check_spread(places: Floats) -> None:
    if len(places) > 3:
        # By the most of them: one whose arrivals were wrong may lie anywhere.
        for _ in range(2):
            offsets_m = (places - places.mean(axis=0)) @ np.linalg.svd(
                places - places.mean(axis=0)
            )[2].T
            places = places[
                np.hypot(*offsets_m[:, 1:].T).argsort()[: len(places) - len(places) // 12]
            ]
        _, across_m, high_m = spreads_m(places)
        if across_m < LINE_M:
            raise NotEnoughError(f"the places lie on one line; {MORE}")
        if high_m < LEVEL_M:
            raise NotEnoughError("the places are all at one height; go on, high and low")


@dataclass(frozen=True, eq=False)
class _Judge:
    problem: Problem
    names: list[str]
    bar: Bar
    unknowns: int  # that all places share
    per_place: int

    def __post_init__(self) -> None:
        if (spare := self._spare(self.problem.heard)) < self.bar.spare:
            more = -((spare - self.bar.spare) // max(len(self.names) - self.per_place, 1))
            raise NotEnoughError(
                f"too few places have been heard ({self._distinct.sum()}); speak or clap at "
                f"{more} more at least"
            )

    def fitting_places(self, found: Guesses) -> Floats:
        return np.asarray(found.places[0, self._fits(found).sum(axis=1) > self.per_place, :3])

    def accept(
        self,
        found: Guesses,
        differs: Callable[[Floats, Floats], bool],
        arrivals: Arrivals,
        speed_of_sound: float,
    ) -> Solution:
        problem, fits, best = self.problem, self._fits(found), found.take([0])
        # A place with no spare equation fits whatever the nodes are; it may be two sounds mixed.
        real = fits.sum(axis=1, keepdims=True) > self.per_place
        fits, heard = fits & real, problem.heard & real
        shares = fits.sum(axis=0) / np.maximum(heard.sum(axis=0), self.per_place + 1)
        name = self.names[shares.argmin()]
        fitting = real.mean() >= REAL_PLACES and fits.sum() >= self.bar.fitting * heard.sum()
        if not fitting or self._spare(fits) < self.bar.spare:
            lame = name if shares.min() < self.bar.fitting_at_a_node else None
            raise NotEnoughError(f"the sounds so far fit no one solution; {MORE}", lame)
        if shares.min() < self.bar.fitting_at_a_node:
            raise NotEnoughError(f"{name} has heard too little that fits; go on nearer to it", name)
        costs = problem.costs(found)
        for rival in found.nodes[costs < costs[0] + RIVAL_COST][1:]:
            if differs(best.nodes[0], rival):
                raise NotEnoughError(f"two solutions fit the sounds; {MORE}, high and low")

        noise_m = np.sqrt(np.sum(problem.residuals(best)[0][0, fits] ** 2) / self._spare(fits))
        information = Normal(problem, best, FINAL_SCALE_M).information()[0]
        covariance = np.linalg.inv(information).reshape(len(self.names), 5, len(self.names), 5)
        nodes = best.nodes[0]
        shape = without_rigid_motion(covariance[:, :3, :, :3], nodes[:, :3])
        errors_m = (
            np.sqrt(np.einsum("nini->n", shape)) * max(noise_m, LEAST_NOISE_M) / (FINAL_SCALE_M / 2)
        )
        onward = np.array([[1, arrivals.time_s - _middle_s(arrivals)], [0, 1]]) / speed_of_sound
        centred = np.kron(onward, np.eye(len(nodes)) - 1 / len(nodes))
        clocks = covariance[:, 3:, :, 3:].transpose(1, 0, 3, 2).reshape(centred.shape)
        offsets_s, drifts = (centred @ nodes[:, 3:].T.ravel()).reshape(2, -1)
        places = self.fitting_places(found)
        return Solution(
            nodes[:, :3], errors_m, offsets_s, drifts, centred @ clocks @ centred.T, places
        )

    def _fits(self, found: Guesses) -> Flags:
        misses_m = np.abs(self.problem.residuals(found.take([0]))[0][0])
        return np.asarray((misses_m < FIT_M) & self.problem.heard)

    @cached_property
    def _distinct(self) -> Flags:
        """A place that was heard before adds no equation."""
        ranges_m, distinct = _level_ranges(self.problem), np.ones(len(self.problem.heard), bool)
        for row in range(1, len(ranges_m)):
            gaps_m = ranges_m[:row][distinct[:row]] - ranges_m[row]
            agreeing = (np.abs(gaps_m[:, None] - gaps_m[..., None]) < DIFFERENT_M).sum(axis=2)
            distinct[row] = np.all(
                agreeing.max(axis=1) <= SAME_SHARE * np.isfinite(gaps_m).sum(axis=1)
            )
        return distinct

    def _spare(self, used: Flags) -> int:
        return (
            int(np.maximum(used.sum(axis=1) - self.per_place, 0) @ self._distinct) - self.unknowns
        )
