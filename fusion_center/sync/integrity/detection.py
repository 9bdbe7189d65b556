"""Fault detection and exclusion: which nodes' arrivals no longer fit the others'.

A hidden Markov model, whose state is a scenario: which nodes are wrong, and which two have changed
places. Each sound adds its log likelihood to each scenario's score, and a scenario may begin at any
sound. That is the Viterbi recursion, and for two scenarios it is Page's CUSUM test.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from fusion_center.localization.confidence import HIT_M
from fusion_center.sync.acoustic_update import SAME_POSITION_M
from fusion_center.tdoa.fit import STRAY_SHARE
from fusion_center.tdoa.multilateration import local_fits
from fusion_center.tdoa.noise import Noise
from protocol.arrays import Flags, Floats
from protocol.layout import Layout

# In nats. An arrival that fits gives about 4, and one that does not costs 3.
CHANGE_COST = 5.0  # for a scenario to begin: one misfit then casts doubt, and three decide
MARGIN = 2.0  # over the present scenario, for another to replace it
LESSER_PEAK_COST = 1.5  # for the direct sound to be another peak than the likeliest

SWAP_EQUATIONS = 4  # over different positions: of all the pairs, one may fit fewer by chance
SWAP_POSITIONS = 3  # among many nodes, where there is no hurry: two hidden ones may fit fewer
MOST_SUSPECTS, MOST_WITNESSES, MOST_RETURNING = 8, 8, 2  # nodes for one sound: bounds its work
ROBUST_SPARE = 3  # nodes beyond those needed, with which one wrong node misleads no position
# With fewer, a position may absorb a fault and fit. So a misfit casts doubt for a round of seats.
PROBATION_SOUNDS, PROBATION_TRUST = 50, 0.85


class Scenario(NamedTuple):
    """The arrivals of the nodes that are `aside` are unrelated to the source's position."""

    aside: frozenset[str] = frozenset()
    swapped: tuple[str, ...] = ()


@dataclass(eq=False)
class _Support:
    score: float = -CHANGE_COST  # the log odds against the best scenario
    source: Floats | None = None  # where it puts the latest sound, if that fits any position
    positions: list[Floats] = field(default_factory=list)  # the latest that it explained in full


class FaultDetector:
    def __init__(self) -> None:
        self._probation = 0  # sounds that must still fit
        self.restart(())

    def restart(self, aside: Collection[str]) -> None:
        """With these nodes aside, and no doubt of the others."""
        self.aside, self._spare = frozenset(aside), 0
        self.is_robust = False  # whether so many nodes are spare that a wrong one misleads nothing
        self._supports: dict[Scenario | None, _Support] = {Scenario(self.aside): _Support(0.0)}

    def update(
        self,
        names: Sequence[str],
        ranges_m: Floats,
        layout: Layout,
        stds_m: Floats,
        lost: Collection[str],
    ) -> Scenario | None:
        """Weigh a sound's candidate ranges `(names, candidates)`. Gives a scenario that takes over.

        `stds_m` are the ranges' standard deviations.
        The `lost` nodes do not return merely because one position fits them.
        """
        present = Scenario(self.aside)
        spare = sum(name not in self.aside for name in names) - layout.nodes_needed
        if spare < 1:
            return None
        self._spare, hint = spare, self._supports[present].source
        evidence, sources, ratios = _weigh([present], names, ranges_m, layout, stds_m, hint)
        fits = dict(zip(names, ratios[0].tolist(), strict=True))
        scenarios, kept = [present], [*names]
        is_clean = all((fit > 0) != (name in self.aside) for name, fit in fits.items())
        if not is_clean or len(self._supports) > 1:
            scenarios, kept = self._scenarios(fits, lost, layout.nodes_needed)
            rows = [names.index(name) for name in kept]
            ranges_m, stds_m = ranges_m[rows], stds_m[rows]
            evidence, sources, ratios = _weigh(scenarios, kept, ranges_m, layout, stds_m, hint)
        used = np.array([[name not in each.aside for name in kept] for each in scenarios])
        self._score(scenarios, evidence, sources, np.all(ratios > 0, axis=1, where=used))
        misfits = self._supports[present].score < -MARGIN
        self._probation = PROBATION_SOUNDS if misfits else max(self._probation - 1, 0)
        return self._decide(scenarios)

    def bear_out(self, names: Collection[str]) -> None:
        """These nodes had a free path from a located source, so they are where they are said to be.

        Two that furniture hides from several seats would otherwise pass for a swapped pair.
        """
        if self.is_robust:
            self._supports = {
                scenario: support
                for scenario, support in self._supports.items()
                if not scenario or set(names).isdisjoint(scenario.swapped)
            }

    def trust(self, position: Sequence[float] | Floats) -> float:
        """The probability that no fault has misled a position that was found just now."""
        present, total, doubt = Scenario(self.aside), 0.0, 0.0
        for scenario, support in self._supports.items():
            total += (weight := math.exp(support.score))
            harmless = self.is_robust and not (scenario and scenario.swapped)
            agrees = support.source is not None and math.dist(support.source, position) < HIT_M / 2
            doubt += weight * (scenario != present and not harmless and not agrees)
        most = PROBATION_TRUST if self._probation and not self.is_robust else 1
        return min(1 - doubt / total, most)

    def _scenarios(
        self, fits: dict[str, float], lost: Collection[str], needed: int
    ) -> tuple[list[Scenario], list[str]]:
        """The present one and those one change away; and the nodes that tell them apart."""
        ranked = sorted(fits, key=fits.__getitem__)
        used, aside = [name for name in ranked if name not in self.aside], self.aside
        suspects = used[:MOST_SUSPECTS]
        back = [name for name in reversed(ranked) if name in aside][:MOST_RETURNING]
        kept = [*suspects, *used[MOST_SUSPECTS:][-MOST_WITNESSES:], *back]
        scenarios = [
            Scenario(aside),
            *(Scenario(aside | {name}) for name in suspects if len(used) > needed + 1),
            *(Scenario(aside - {name}) for name in back if name not in lost),
            *(Scenario(aside - {old} | {new}) for old, new in product(back, suspects)),
            *(Scenario(aside - {*two}, two) for two in combinations(sorted(suspects + back), 2)),
        ]
        return scenarios, kept

    def _score(
        self, scenarios: Sequence[Scenario], evidence: Floats, sources: Floats, all_fit: Flags
    ) -> None:
        """`None` is the scenario in which all nodes are wrong, and any sound is as by chance."""
        gains = np.logaddexp(evidence + math.log1p(-STRAY_SHARE), math.log(STRAY_SHARE))
        supports = {each: self._supports.get(each) or _Support() for each in (*scenarios, None)}
        for scenario, gain, source, fits in zip(scenarios, gains, sources, all_fit, strict=True):
            support = supports[scenario]
            support.score += gain
            support.source = source if gain > 0 else None
            is_new = all(math.dist(source, old) > SAME_POSITION_M for old in support.positions)
            if is_new and fits and gain > max(gains[0] + MARGIN, 0):
                support.positions = [*support.positions, source][-SWAP_EQUATIONS:]
        best = max(support.score for support in supports.values())
        for support in supports.values():
            support.score = max(support.score - best, -CHANGE_COST)
        self._supports = {
            scenario: support
            for scenario, support in supports.items()
            if support.score > -CHANGE_COST or scenario == scenarios[0]
        }

    def _decide(self, scenarios: Sequence[Scenario]) -> Scenario | None:
        live = [scenario for scenario in scenarios if scenario in self._supports]
        leader = max(live, key=lambda scenario: self._supports[scenario].score)
        support = self._supports[leader]
        if support.score < self._supports[scenarios[0]].score + MARGIN:
            return None
        if not leader.swapped:
            self.aside = leader.aside
        elif len(support.positions) >= (
            SWAP_POSITIONS if self.is_robust else SWAP_EQUATIONS / self._spare
        ):
            self.restart(leader.aside)
        else:
            return None
        return leader


def _weigh(
    scenarios: Sequence[Scenario],
    names: Sequence[str],
    ranges_m: Floats,
    layout: Layout,
    stds_m: Floats,
    hint: Floats | None,
) -> tuple[Floats, Floats, Floats]:
    """Each scenario's ln Bayes factor against chance, its source, and each arrival's log ratio."""
    used = np.array([[name not in each.aside for name in names] for each in scenarios])
    arrays = np.tile(layout.positions_of(names), (len(scenarios), 1, 1))
    for array, each in zip(arrays, scenarios, strict=True):
        rows = [names.index(name) for name in each.swapped]
        array[rows] = array[rows[::-1]]
    sources, residuals_m = local_fits(arrays, used, ranges_m[:, 0], layout, hint)
    noise = Noise(float(np.median(stds_m)))
    widening = stds_m[:, None] / noise.std_m
    by_peak = noise.log_ratios(residuals_m[..., None] + ranges_m - ranges_m[:, :1], widening)
    by_peak[..., 1:] -= LESSER_PEAK_COST
    ratios = by_peak.max(axis=3)
    sums = np.einsum("asn,an->as", ratios, used)
    best = np.arange(len(scenarios)), sums.argmax(axis=1)
    return sums[best] - layout.nodes_needed * noise.log_ratios(0.0), sources[best], ratios[best]
