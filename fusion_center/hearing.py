"""One look at the room: coefficients and the places of their microphones in, peaks out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.correlation import TINY, Correlations
from fusion_center.paths import Paths
from fusion_center.search import Cells, Peak, Search
from fusion_center.stages import Spectra
from protocol.arrays import Complexes, Floats, Integers
from protocol.layout import Layout

ECHO_MICROPHONES = 16  # with more, the direct sound is enough, and echoes only cost time
HUM_SHARE = 0.85  # a near tie with the best place counts as hum, if the sound has few frequencies
HUM_LOOKS = 60


@dataclass(frozen=True, eq=False)
class Hearing:
    """Row i of `values` was heard by microphone `microphones[i]` of the layout."""

    spectra: Spectra
    layout: Layout
    microphones: Integers
    values: Complexes
    search: Search

    @classmethod
    def of(cls, spectra: Spectra, layout: Layout, *, echoes: bool) -> Self:
        echoes = echoes and len(spectra.channels) <= ECHO_MICROPHONES
        search = _search(layout, spectra.channels, echoes)
        return cls(spectra, layout, spectra.channels, spectra.values, search)

    def again(self, values: Complexes, microphones: Integers | None = None) -> Self:
        """A look at other coefficients, from the same microphones or from these."""
        if microphones is None:
            return replace(self, values=values)
        search = _search(self.layout, microphones, self.search.echoes is not None)
        return replace(self, values=values, microphones=microphones, search=search)

    @property
    def places(self) -> Floats:
        return self.layout.microphones[self.microphones]

    @property
    def wavenumbers(self) -> Floats:
        return np.asarray(2 * np.pi * self.spectra.frequencies_hz / self.layout.speed_of_sound)

    @cached_property
    def correlations(self) -> Correlations:
        encoding, speed = self.spectra.encoding, self.layout.speed_of_sound
        return Correlations.of(self.values, encoding, self.places, speed)

    @cached_property
    def cells(self) -> Cells:
        return self.search.scan(self.correlations, self.search.direct)

    @cached_property
    def peaks(self) -> list[Peak]:
        return self.search.peaks(self.correlations, self.cells)

    def deepen(self) -> None:
        """Add the peaks of a deeper search."""
        self.peaks.extend(self.search.deep_peaks(self.correlations))
        self.peaks.sort(key=lambda peak: -peak.score)

    def without(self, rows: list[int]) -> Self:
        kept = np.delete(np.arange(len(self.values)), rows)
        return self.again(self.values[kept], self.microphones[kept])

    @property
    def score(self) -> float:
        """Of the highest peak."""
        return self.peaks[0].score

    @property
    def evidence(self) -> float:
        """For the highest peak."""
        return self.correlations.evidence(self.score)

    @property
    def fit(self) -> float:
        return self.fit_of(self.peaks[0])

    def fit_of(self, peak: Peak) -> float:
        """The share of the pairs' own highest peaks that a point's direct paths reach."""
        correlations = self.correlations
        reached = correlations.summed(peak.lengths_m[:, 0])
        return float(reached.item() / (correlations.values.max(axis=1).sum() + TINY))

    @property
    def is_electrical(self) -> bool:
        """Whether the channels agree best with no delay at all, as when they pick up the mains.

        So they do for a real source at one distance from them all, but that is no hum.
        """
        correlations = self.correlations
        undelayed = np.abs(correlations.values[:, correlations.values.shape[1] // 2]).sum()
        share = undelayed / np.sqrt(correlations.variances.sum()) / max(self.score, 1)
        return bool(share > (HUM_SHARE if correlations.looks < HUM_LOOKS else 1 / HUM_SHARE))


def _search(layout: Layout, microphones: Integers, echoes: bool) -> Search:
    places = layout.microphones[microphones]
    mirrored = Paths.of(places, layout.room) if echoes and layout.room is not None else None
    return Search(layout.bounds, Paths.of(places), mirrored)
