"""Turns windows that advance by a block into estimates, live and for recordings alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fusion_center.diagnostics import FaultTally, check
from fusion_center.stages import FrequencySolver, PowerMap, Source, SpatialSolver, Spectrum, Window
from fusion_center.tracking.detections import Detection
from fusion_center.tracking.tracker import Tracker
from protocol.codec.encoding import SAMPLE_RATE, Encoding
from protocol.layout import Layout

WINDOW_S = 1.0  # of sound for a source too faint for one block: a few syllables
FRESH_SHARE = 0.5  # of its even share of a window's score, in the last block: else it has stopped


@dataclass(frozen=True, eq=False)
class Estimate:
    """The sources at one moment, counted from the start of the fusion center or the recording."""

    time_s: float
    nodes: int
    sources: tuple[Source, ...] = ()
    map: PowerMap | None = None
    spectrum: Spectrum | None = None
    note: str | None = None
    faults: Mapping[int, str] = field(default_factory=dict)

    @property
    def sample(self) -> int:
        return round(self.time_s * SAMPLE_RATE)


def span_blocks(encoding: Encoding) -> int:
    """The blocks in a window."""
    return math.ceil(WINDOW_S / encoding.block_s)


class Follower:
    def __init__(
        self, layout: Layout, frequency_solver: FrequencySolver, spatial_solver: SpatialSolver
    ) -> None:
        self._frequency_solver = frequency_solver
        self._spatial_solver = spatial_solver
        self._tracker = Tracker()
        self.rearrange(layout)

    def rearrange(self, layout: Layout) -> None:
        """Go on with other microphones. The tracks keep their ids."""
        self._layout, self._tally = layout, FaultTally(least_votes=1)  # one block blames nobody

    def estimate(self, window: Window, nodes: int) -> Estimate:
        """What sounds in the window's last block.

        The estimate's time is that of its strongest source, which so needs no guess of motion.
        """
        block = window.last_block
        frames_s = block.frame_times_s
        sources, power_map, spectrum, faults = self._solve(block, window)
        self._tally.add({**faults, **check(window, self._layout)}, heard=bool(sources))
        detections = [Detection.of(source, frames_s) for source in sources]
        time_s = detections[0].time_s if detections else float(frames_s.mean())
        return Estimate(
            time_s,
            nodes,
            self._tracker.update(detections, time_s),
            power_map,
            spectrum,
            faults=self._tally.faults,
        )

    def _solve(
        self, block: Window, window: Window
    ) -> tuple[list[Source], PowerMap | None, Spectrum | None, Mapping[int, str]]:
        """The block alone, in which a walker has moved least; failing that, the whole window."""
        if sum(map(bool, block.tiles.values())) < self._layout.nodes_needed:
            return [], None, None, {}
        for stretch in (block, window):
            spectra = self._frequency_solver(stretch)
            found = self._spatial_solver(spectra, self._layout)
            if found.sources or window.frames == block.frames:
                break
        sources = [s for s in found.sources if stretch is block or _lasts(s, block.frames)]
        return sources, found.map, spectra.spectrum, found.faults


def _lasts(source: Source, frames: int) -> bool:
    """Whether a window's source is known to sound in these last frames."""
    activity = source.activity
    return activity is not None and bool(activity[-frames:].mean() > FRESH_SHARE * activity.mean())
