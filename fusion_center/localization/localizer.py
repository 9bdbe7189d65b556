"""The default spatial stage: sources enter an SBL model one by one, while evidence remains.

Each new atom is the place with the most steered power in what the model so far leaves
unexplained. The atoms hold a place's first wall echoes beside its direct sound.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from fusion_center.localization.confidence import Candidate, credible
from fusion_center.localization.grid_search import Peak
from fusion_center.localization.impostors import is_electrical, is_out_of_step
from fusion_center.localization.mending import Faults, mend
from fusion_center.localization.spatial_sbl import Separation
from fusion_center.localization.srp import SteeredResponse
from fusion_center.stages import Finding, PowerMap, Source, Spectra
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout

FIRST_EVIDENCE = 6.0  # deviations: above the best that noise finds in a whole room
LATER_EVIDENCE = 5.5  # enough to be judged: a later source is reported only if it is likely
DEEP_EVIDENCE = 11.0  # under this, a first look may have missed a better place
DEEP_SHARE = 0.15  # of the data must be unexplained for a later source to be worth a deep search
LEAST_UNEXPLAINED_S = 0.05  # that share, times the window's length: less holds no further source


@dataclass(frozen=True)
class SpatialSbl:
    """With no rounds, each source is taken out of all tiles alike: plain steered power."""

    rounds: Annotated[int, Field(ge=0, le=100)] = 3
    echoes: bool = True
    most_sources: Annotated[int, Field(ge=1, le=16)] = 8

    def __call__(self, spectra: Spectra, layout: Layout) -> Finding:
        if len(spectra.channels) < layout.nodes_needed or not spectra.values.any():
            return Finding((), PowerMap.empty(layout))
        whole = SteeredResponse.of(spectra, layout, echoes=self.echoes)
        if whole.evidence < DEEP_EVIDENCE:
            whole.deepen()
        faults: Faults = {}
        if not is_electrical(whole):
            whole, faults = mend(whole)
        if is_out_of_step(whole):
            return Finding((), whole.cells.map)
        sources = credible([verdict.source() for verdict in self._verdicts(whole, bool(faults))])
        return Finding(tuple(sources), _marked(whole.cells.map, sources), faults)

    def _verdicts(self, whole: SteeredResponse, mended: bool) -> Iterator[Candidate]:
        """Each source, looked at again with the others taken out; the strongest first."""
        looks, separation = self._enter(whole)
        settled = []
        for index, look in enumerate(looks):
            if is_electrical(look):
                continue
            others = [other for other in range(len(looks)) if other != index]
            alone = whole.again(separation.without(others)) if separation and others else whole
            peak, rival_score = _settle(alone, look.peaks, [looks[n].peaks[0] for n in others])
            settled.append((peak, alone, rival_score))
        stronger: tuple[Peak, ...] = ()
        for peak, alone, rival_score in sorted(settled, key=lambda found: -found[0].score):
            yield Candidate(peak, alone, whole, rival_score, mended, len(looks), stronger)
            stronger += (peak,)

    def _enter(self, whole: SteeredResponse) -> tuple[list[SteeredResponse], Separation | None]:
        """The look in which each source was the highest peak, and the model of them all."""
        encoding = whole.spectra.encoding
        window_s = whole.values.shape[1] * encoding.hop_samples / SAMPLE_RATE
        looks: list[SteeredResponse] = []
        look, separation, least_evidence = whole, None, FIRST_EVIDENCE
        while look.evidence >= least_evidence:
            if any(look.peaks[0].is_near(earlier.peaks[0]) for earlier in looks):
                break
            looks.append(look)
            if not is_electrical(look):
                least_evidence = LATER_EVIDENCE
            separation = Separation.of(
                whole.values,
                [_atom_lengths_m(found) for found in looks],
                whole.wavenumbers,
                tile_bins=encoding.tile_bins,
                rounds=self.rounds,
            )
            # Each atom claims some tiles by chance, so only a lone source's share tells anything.
            unexplained = separation.unexplained if self.rounds and len(looks) == 1 else 1.0
            if len(looks) == self.most_sources or unexplained * window_s < LEAST_UNEXPLAINED_S:
                break
            look = whole.again(separation.without(range(len(looks))))
            if unexplained > DEEP_SHARE and look.evidence < DEEP_EVIDENCE:
                look.deepen()
        return looks, separation


def _atom_lengths_m(look: SteeredResponse) -> Floats:
    """Hum enters the model too, with no delays, so that it hides no source."""
    lengths_m = look.peaks[0].lengths_m[..., 0]
    return np.zeros_like(lengths_m[:, :1]) if is_electrical(look) else lengths_m


def _settle(alone: SteeredResponse, peaks: list[Peak], others: list[Peak]) -> tuple[Peak, float]:
    """A source's peak once the others are taken out, and the score of its best rival."""
    peak, *rivals = peaks
    rivals = [rival for rival in rivals if not any(map(rival.is_near, (peak, *others)))]
    if not others:
        return peak, max((rival.score for rival in rivals), default=0)
    [peak] = alone.search.climb(alone.correlations, peak.paths, peak.point[None])
    return peak, max((alone.score_of(rival) for rival in rivals), default=0)


def _marked(scan: PowerMap, sources: list[Source]) -> PowerMap:
    """The coarse scan, with each source's cell at the power that the model found for it."""
    power = scan.power.copy()
    for source in sources:
        offsets = zip((scan.x, scan.y, scan.z), source.position, strict=True)
        cell = tuple(np.abs(axis - value).argmin() for axis, value in offsets)
        power[cell] = max(power[cell], source.score**2)
    return replace(scan, power=power)
