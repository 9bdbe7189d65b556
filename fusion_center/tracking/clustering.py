"""Sums up the findings of a long recording's windows, for sources that stand still."""

import math
from dataclasses import replace

import numpy as np

from fusion_center.diagnostics import FaultTally
from fusion_center.localization.confidence import credible
from fusion_center.localization.grid_search import APART_M
from fusion_center.stages import Finding, PowerMap, Source, Spectrum


class Summary:
    """Its size follows the number of places, not the recording's length."""

    def __init__(self, first: Finding, spectrum: Spectrum) -> None:
        self.map = first.map
        self.spectrum = spectrum
        self._places = [(source, _weight(source)) for source in first.sources]
        self._tally = FaultTally()
        self._tally.add(first.faults, bool(first.sources))

    def add(self, found: Finding, spectrum: Spectrum) -> None:
        self.spectrum = replace(spectrum, power=self.spectrum.power + spectrum.power)
        self._tally.add(found.faults, bool(found.sources))
        self.map = _added(self.map, found.map)
        for source in found.sources:
            distances = [math.dist(source.position, known.position) for known, _ in self._places]
            if min(distances, default=math.inf) < APART_M:
                index = int(np.argmin(distances))
                known, weight = self._places[index]
                # Errors of the microphones' places do not average out, so the best look stands.
                self._places[index] = (max(known, source, key=_weight), weight + _weight(source))
            else:
                self._places.append((source, _weight(source)))

    @property
    def faults(self) -> dict[int, str]:
        return self._tally.faults

    @property
    def sources(self) -> list[Source]:
        """Strongest first."""
        return credible([source for source, _ in sorted(self._places, key=lambda p: -p[1])])


def _weight(source: Source) -> float:
    return source.confidence * (1 + source.score**2)


def _added(one: PowerMap, other: PowerMap) -> PowerMap:
    """The grid follows the number of channels heard; where two differ, the finer one stays."""
    if one.power.shape == other.power.shape:
        return replace(one, power=one.power + other.power)
    return max(one, other, key=lambda candidate: candidate.power.size)
