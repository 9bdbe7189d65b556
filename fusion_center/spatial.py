"""The default spatial stage."""

from dataclasses import dataclass

import numpy as np

from fusion_center.correlation import Correlations
from fusion_center.paths import Paths
from fusion_center.search import Search
from fusion_center.stages import Finding, PowerMap, Source, Spectra
from protocol.layout import Layout


@dataclass(frozen=True)
class SpatialSbl:
    echoes: bool = True

    def __call__(self, spectra: Spectra, layout: Layout) -> Finding:
        if len(spectra.channels) < layout.nodes_needed:
            axes = [np.unique(ends) for ends in zip(*layout.bounds, strict=True)]
            return Finding((), PowerMap(*axes, np.zeros([len(axis) for axis in axes])))
        microphones = layout.microphones[spectra.channels]
        use_echoes = self.echoes and layout.room is not None and len(microphones) <= 16
        search = Search(
            layout.bounds,
            Paths.of(microphones),
            Paths.of(microphones, layout.room) if use_echoes else None,
        )
        correlations = Correlations.of(
            spectra.values, spectra.encoding, microphones, layout.speed_of_sound
        )
        found, power_map = search(correlations)
        best = max(found, key=lambda peaks: peaks.scores[0])
        if best.scores[0] < 8:
            return Finding((), power_map)
        x, y, z = map(float, best.points[0])
        confidence = float(1 / (1 + np.exp(7 - best.scores[0])))
        return Finding((Source((x, y, z), confidence, 0.02**2 * np.eye(3)),), power_map)
