"""One search for the strongest source in some coefficients: GCC, SRP scan, then the fits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.localization.free_arrivals import free_power, power_at
from fusion_center.localization.gcc import Correlations
from fusion_center.localization.grid_search import Grid, grid_over
from fusion_center.localization.groups import Neighbourhood
from fusion_center.localization.multistart import local_maxima
from fusion_center.localization.position_fit import Hypotheses, PositionFit
from fusion_center.localization.ranking import Ranking
from fusion_center.localization.sent_tiles import SentTiles
from fusion_center.localization.spatial_sbl import atom
from fusion_center.localization.srp import SteeredResponse
from fusion_center.stages import PowerMap
from protocol.arrays import Complexes, Floats
from protocol.layout import Layout
from protocol.room import Region

STARTS = 720  # over the channels: more of them cost more for each start, and leave less doubt
MOST_STARTS, FEWEST_STARTS = 96, 12
QUICK_STARTS = 12
CLUSTERED = 1.3  # microphones at one spot, on average: they give bearings, which many ranges fit
# The squared z-score that a fit to noise gains at each channel, by its choice of an arrival.
DIRECT_CHANCE, ECHO_CHANCE = 5.8, 0.45
AT_HEIGHT_SHARE = 0.35  # as many more, at the height that is given


@dataclass(frozen=True, eq=False)
class Search:
    """Row i of the correlations' channels was heard at `microphones[i]`.

    Attributes:
        expected: Positions to start from, beside the best of the scan.
        taken: Positions that other sources have. No hypothesis is near them.
        is_reordered: Whether the microphones are in another order than the user stated.
        is_second_try: Whether it follows a quick search that left doubt.
    """

    correlations: Correlations
    neighbourhood: Neighbourhood
    microphones: Floats
    echoes: bool
    expected: tuple[Floats, ...] = ()
    taken: tuple[Floats, ...] = ()
    is_reordered: bool = False
    is_second_try: bool = False

    @property
    def layout(self) -> Layout:
        return self.neighbourhood.layout

    @property
    def is_thorough(self) -> bool:
        """Whether it fits from many starts. A clear source needs few, if echoes bear it out."""
        is_clustered = self.correlations.cluster_sizes.mean() > CLUSTERED
        is_vague = is_clustered or self.fit.ends.shape[1] == 1
        return self.is_second_try or bool(is_vague and self.neighbourhood.is_whole)

    def at(self, microphones: Floats) -> Self:
        """The same search, had the channels been heard at these positions."""
        other = replace(self, microphones=microphones, is_reordered=True, is_second_try=False)
        vars(other)["srp"] = self.srp
        return other

    def thorough(self) -> Self:
        other = replace(self, is_second_try=True)
        vars(other).update(srp=self.srp, fit=self.fit, power=self.power)
        return other

    def of(self, tiles: SentTiles, taken: Iterable[Floats], expected: Iterable[Floats]) -> Self:
        """A quick search of the same channels in other tiles."""
        encoding, speed = self.correlations.encoding, self.layout.speed_of_sound
        return replace(
            self,
            correlations=Correlations.of_tiles(tiles, encoding, self.microphones, speed),
            expected=tuple(expected),
            taken=tuple(taken),
            is_second_try=False,
        )

    @cached_property
    def srp(self) -> SteeredResponse:
        return SteeredResponse(self.correlations)

    @cached_property
    def fit(self) -> PositionFit:
        return PositionFit(
            self.correlations, self.neighbourhood, self.microphones, self.echoes, self.taken
        )

    @cached_property
    def power(self) -> Floats:
        """The coarse scan of the neighbourhood's region."""
        return self._scan(self._grid(self.neighbourhood.region))

    @property
    def map(self) -> PowerMap:
        return self._grid(self.neighbourhood.region).map(self.power)

    @cached_property
    def ranking(self) -> Ranking:
        near, ends = self.neighbourhood, self.fit.ends
        count = min(max(STARTS // len(ends), FEWEST_STARTS), MOST_STARTS)
        count = count if self.is_thorough else QUICK_STARTS
        grid, power, starts = self._grid(near.region), self.power, [*self.expected]
        if self.layout.height is not None:
            starts += [grid.starts(self.srp, ends, power, round(AT_HEIGHT_SHARE * count))]
            grid, power = self._grid(near.space), self._scan(self._grid(near.space))
        starts += [grid.starts(self.srp, ends, power, count)]
        return Ranking.of(local_maxima(self.fit, np.vstack(starts)), self.fit, self.srp)

    @property
    def hypotheses(self) -> Hypotheses:
        """The best first."""
        return self.ranking.hypotheses

    @cached_property
    def best(self) -> Hypotheses:
        return self.hypotheses.take([0])

    def is_near(self, other: Self) -> bool:
        """Whether both found the same source."""
        return bool(self.fit.is_same(self.best.positions, other.best.positions[0])[0])

    @property
    def z(self) -> float:
        """The steered response power of all the best hypothesis's paths, as a z-score."""
        return math.sqrt(self.best.arrivals.powers[0])

    @property
    def evidence(self) -> float:
        """For there being any source: that z-score, less what a fit to noise reaches."""
        channels, paths, _ = self.fit.ends.shape
        return self.z - math.sqrt(channels * (DIRECT_CHANCE + ECHO_CHANCE * (paths - 1)))

    @cached_property
    def free_gain(self) -> float:
        """The share by which free arrivals beat the best position's direct paths in GCC power."""
        own = power_at(self.correlations, self.best.arrivals.lags[0, :, 0])
        return max(free_power(self.correlations) - own, 0) / (own + 1)

    @cached_property
    def atom(self) -> Complexes:
        """The best hypothesis's frequency response, `(channels, bins)`."""
        arrivals, correlations = self.best.arrivals, self.correlations
        ranges_m = (arrivals.lags[0] - arrivals.lags[0, 0, 0]) * correlations.lag_m
        return atom(ranges_m, arrivals.amplitudes[0], correlations.wavenumbers)

    def _grid(self, region: Region) -> Grid:
        return grid_over(region, len(self.correlations.first))

    def _scan(self, grid: Grid) -> Floats:
        return self.srp.at(grid.points, grid.cell_m, self.microphones[:, None])
