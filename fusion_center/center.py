"""The fusion center's core: packets and the time go in, estimates come out. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fusion_center.aligner import Aligner
from fusion_center.health import FaultTally, check
from fusion_center.links import Link
from fusion_center.stages import FrequencySolver, PowerMap, Source, SpatialSolver, Spectrum, Window
from fusion_center.tracking import Tracker
from fusion_center.tracking_sightings import Sighting
from protocol.arrays import Floats
from protocol.encoding import SAMPLE_RATE, Encoding
from protocol.layout import Layout
from protocol.tiles import Tiles

WINDOW_S = 1.0  # of sound for a source too faint for one block: a few syllables
FRESH_SHARE = 0.5  # of its even share of a window's score, in the last block: else it has stopped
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


def span_blocks(encoding: Encoding) -> int:
    """The blocks in a window."""
    return math.ceil(WINDOW_S / encoding.block_s)


class Follower:
    """Turns windows that advance by a block into estimates, live and for recordings alike."""

    def __init__(
        self, layout: Layout, frequency_solver: FrequencySolver, spatial_solver: SpatialSolver
    ) -> None:
        self._layout = layout
        self._frequency_solver = frequency_solver
        self._spatial_solver = spatial_solver
        self._tracker = Tracker()
        self._tally = FaultTally(least_votes=1)  # one block alone blames nobody

    def estimate(self, window: Window, nodes: int, origin_s: float = 0.0) -> Estimate:
        """What sounds in the window's last block. Sample 0 was captured at `origin_s`.

        The estimate's time is that of its strongest source, which so needs no guess of motion.
        """
        block = _last_block(window)
        frames_s = origin_s + _frame_samples(block) / SAMPLE_RATE
        sources, power_map, spectrum, faults = self._solve(block, window)
        self._tally.add({**faults, **check(window, self._layout)}, heard=bool(sources))
        sightings = [Sighting.of(source, frames_s) for source in sources]
        time_s = sightings[0].time_s if sightings else float(frames_s.mean())
        return Estimate(
            time_s,
            round((time_s - origin_s) * SAMPLE_RATE),
            nodes,
            self._tracker.update(sightings, time_s),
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
        self._follower = Follower(layout, frequency_solver, spatial_solver)
        self._aligner = Aligner(
            encoding, len(layout.names), epoch=epoch, span_blocks=span_blocks(encoding)
        )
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
        if nodes < self.layout.nodes_needed:
            sample = round(_frame_samples(_last_block(window)).mean())
            time_s = self._aligner.origin_s + sample / SAMPLE_RATE
            return Estimate(time_s, sample, nodes, note=self._too_few(nodes))
        return self._follower.estimate(window, nodes, self._aligner.origin_s)

    def _too_few(self, nodes: int) -> str:
        return f"Too few nodes for a position: {nodes} of the {self.layout.nodes_needed} needed."


def _last_block(window: Window) -> Window:
    encoding = window.encoding
    skipped = window.frames - encoding.block_frames
    first_frame = window.first_frame + skipped
    tiles, packets = {}, {}
    for channel, sent in window.packets.items():
        if last := [p for p in sent if p.first_sample == first_frame * encoding.hop_samples]:
            whole = window.tiles[channel]
            kept = whole.take(np.flatnonzero(whole.numbers >= skipped * encoding.bands))
            tiles[channel] = Tiles.join([(-skipped * encoding.bands, kept)])
            packets[channel] = last
    return Window(encoding, first_frame, encoding.block_frames, tiles, packets)


def _frame_samples(window: Window) -> Floats:
    """The sample at the middle of each frame."""
    ends = (window.first_frame + 1.0 + np.arange(window.frames)) * window.encoding.hop_samples
    return np.asarray(ends - window.encoding.frame_samples / 2)


def _lasts(source: Source, frames: int) -> bool:
    """Whether a window's source is known to sound in these last frames."""
    activity = source.activity
    return activity is not None and bool(activity[-frames:].mean() > FRESH_SHARE * activity.mean())
