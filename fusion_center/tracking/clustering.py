"""Sums up a recording's estimates, in memory that does not grow with its length."""

import math
from dataclasses import replace

from fusion_center.localization.confidence import credible
from fusion_center.localization.position_fit import APART_M
from fusion_center.stages import Source

MOST_CLUSTERS = 1000  # past this, the least heard is left out


class TrackSummary:
    """Each track's last position, the most heard first."""

    def __init__(self) -> None:
        self._clusters: dict[int, tuple[Source, float]] = {}  # each with its summed weight

    def add(self, source: Source) -> None:
        self._keep(source.id, source, source.confidence)

    @property
    def sources(self) -> list[Source]:
        return [source for source, _ in sorted(self._clusters.values(), key=lambda c: -c[1])]

    def _keep(self, key: int, source: Source, weight: float) -> None:
        if key not in self._clusters and len(self._clusters) == MOST_CLUSTERS:
            del self._clusters[min(self._clusters, key=lambda key: self._clusters[key][1])]
        self._clusters[key] = source, weight + self._clusters.get(key, (source, 0.0))[1]


class StillSummary(TrackSummary):
    """Sources that stand still, the strongest first. Those within `APART_M` are one."""

    def add(self, source: Source) -> None:
        known = [cluster for cluster, _ in self._clusters.values()]
        nearest = min(known, key=lambda k: math.dist(k.position, source.position), default=None)
        if nearest and math.dist(nearest.position, source.position) < APART_M:
            # Errors of the microphones' positions do not average out, so the best estimate stands.
            key, best = nearest.id, max(nearest, source, key=_weight)
        else:
            key, best = max(self._clusters, default=0) + 1, source
        self._keep(key, replace(best, id=key), _weight(source))

    @property
    def sources(self) -> list[Source]:
        return credible(super().sources)


def _weight(source: Source) -> float:
    return source.confidence * (1 + source.score**2)
