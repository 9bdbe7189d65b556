"""One look at the room: coefficients and the places of their microphones in, peaks out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center.localization.array_geometry import CLOSE_M, FLAT_M, spreads_m
from fusion_center.localization.gcc import TINY, Correlations, coherence
from fusion_center.localization.grid_search import Cells, Peak, Search
from fusion_center.localization.propagation import Paths, steering
from fusion_center.stages import Spectra
from protocol.arrays import Complexes, Floats, Integers
from protocol.layout import Layout

ECHO_MICROPHONES = 16  # with more, the direct sound is enough, and echoes only cost time


@dataclass(frozen=True, eq=False)
class SteeredResponse:
    """Row i of `values` was heard by microphone `microphones[i]` of the layout."""

    spectra: Spectra
    layout: Layout
    microphones: Integers
    values: Complexes
    search: Search

    @classmethod
    def of(cls, spectra: Spectra, layout: Layout, *, echoes: bool) -> Self:
        places = layout.microphones[spectra.channels]
        widest_m, second_m, _ = spreads_m(places)
        echoes &= len(places) <= ECHO_MICROPHONES and widest_m > CLOSE_M and second_m > FLAT_M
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

    def score_of(self, peak: Peak) -> float:
        """The score here of a peak from another look."""
        return float(self.correlations.steered(peak.lengths_m).item())

    def tile_powers(self, peak: Peak) -> Floats:
        """What the pairs of each tile `(frames, bands)` add to a peak's steered power."""
        atom = steering(peak.lengths_m[..., 0], self.wavenumbers).T[:, None]
        aligned = self.values * (atom.conj() * coherence(self.wavenumbers))
        [together] = self._by_tile(aligned.sum(axis=0, keepdims=True))
        return np.asarray(together - self._by_tile(aligned).sum(axis=0))

    @cached_property
    def tile_deviations(self) -> Floats:
        """Of those powers by chance, up to a common factor."""
        powers = self._by_tile(self.values)
        return np.asarray(np.sqrt(abs(powers.sum(axis=0) ** 2 - np.sum(powers**2, axis=0))))

    def _by_tile(self, values: Complexes) -> Floats:
        parts = np.ascontiguousarray(values).view(np.float32)
        parts = parts.reshape(*values.shape[:2], -1, self.spectra.encoding.columns)
        return np.asarray(np.einsum("mtbc,mtbc->mtb", parts, parts))

    def fit_of(self, peak: Peak) -> float:
        """The share of the pairs' own highest peaks that a point's direct paths reach."""
        correlations = self.correlations
        reached = correlations.summed(peak.lengths_m[:, 0])
        return float(reached.item() / (correlations.values.max(axis=1).sum() + TINY))


def _search(layout: Layout, microphones: Integers, echoes: bool) -> Search:
    places = layout.microphones[microphones]
    mirrored = (
        Paths.of(places, layout.propagation) if echoes and len(layout.propagation.planes) else None
    )
    return Search(layout.bounds, Paths.of(places), mirrored)
