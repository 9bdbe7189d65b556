"""The fusion center's core: packets and the time go in, estimates come out. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fusion_center.aligner import Aligner
from fusion_center.links import Link
from fusion_center.stages import FrequencySolver, PowerMap, Source, SpatialSolver, Spectrum
from protocol.encoding import SAMPLE_RATE, Encoding
from protocol.layout import Layout

WINDOW_S = 1.0  # of sound behind each estimate: a few syllables
REMINDER_S = 2.0  # how often to say that no node is there


@dataclass(frozen=True, eq=False)
class Estimate:
    """The sources at one moment: `time_s` on the caller's clock, `sample` on the nodes' count."""

    time_s: float
    sample: int
    nodes: int
    sources: tuple[Source, ...] = ()
    map: PowerMap | None = None
    spectrum: Spectrum | None = None
    note: str | None = None
    faults: Mapping[int, str] = field(default_factory=dict)


class FusionCenter:
    def __init__(
        self,
        layout: Layout,
        encoding: Encoding,
        frequency_solver: FrequencySolver,
        spatial_solver: SpatialSolver,
        *,
        epoch: int = 0,
    ) -> None:
        self.layout = layout
        self.encoding = encoding
        self.epoch = epoch
        self._frequency_solver = frequency_solver
        self._spatial_solver = spatial_solver
        span_blocks = math.ceil(WINDOW_S / encoding.block_s)
        self._aligner = Aligner(encoding, len(layout.names), epoch=epoch, span_blocks=span_blocks)
        self._reported_s: float | None = None

    @property
    def links(self) -> list[Link]:
        return self._aligner.links

    @property
    def dropped_windows(self) -> int:
        """Windows left unsolved because a newer one was already due."""
        return self._aligner.dropped_windows

    def receive(self, channel: int, data: bytes, now_s: float) -> None:
        """Take a node's packet. A bad one is counted and never raises."""
        self._aligner.receive(channel, data, now_s)

    def poll(self, now_s: float) -> Estimate | None:
        """Solve the newest window that is due, if there is one."""
        if self._reported_s is None:
            self._reported_s = now_s
        nodes = sum(link.is_up(now_s) for link in self.links)
        window = self._aligner.window(now_s)
        if window is None or self._aligner.origin_s is None:
            if nodes or now_s - self._reported_s < REMINDER_S:
                return None
            self._reported_s = now_s
            return Estimate(now_s, 0, nodes, note=self._too_few(nodes))
        self._reported_s = now_s
        sample = max(0, (2 * window.first_frame + window.frames) * self.encoding.hop_samples // 2)
        time_s = self._aligner.origin_s + sample / SAMPLE_RATE
        if nodes < self.layout.nodes_needed:
            return Estimate(time_s, sample, nodes, note=self._too_few(nodes))
        if sum(map(bool, window.tiles.values())) < self.layout.nodes_needed:
            return Estimate(time_s, sample, nodes)
        spectra = self._frequency_solver(window)
        found = self._spatial_solver(spectra, self.layout)
        return Estimate(
            time_s, sample, nodes, found.sources, found.map, spectra.spectrum, faults=found.faults
        )

    def _too_few(self, nodes: int) -> str:
        return f"Too few nodes for a position: {nodes} of the {self.layout.nodes_needed} needed."
