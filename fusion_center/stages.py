"""What passes between the stages: window -> frequency solver -> spatial solver -> finding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from protocol.arrays import Complexes, Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE, Encoding
from protocol.codec.tiles import Tiles
from protocol.layout import Layout
from protocol.messages.packet import Packet


@dataclass(frozen=True, eq=False)
class Window:
    """The tiles of a stretch of frames, by channel. Tile 0 is band 0 of `first_frame`."""

    encoding: Encoding
    first_frame: int
    frames: int
    tiles: Mapping[int, Tiles]
    packets: Mapping[int, Sequence[Packet]] = field(default_factory=dict)  # that brought them

    @property
    def frame_times_s(self) -> Floats:
        """The middle of each frame, on the timeline."""
        ends = (self.first_frame + 1.0 + np.arange(self.frames)) * self.encoding.hop_samples
        return np.asarray((ends - self.encoding.frame_samples / 2) / SAMPLE_RATE)

    @cached_property
    def last_block(self) -> "Window":
        encoding = self.encoding
        skipped = self.frames - encoding.block_frames
        first_frame = self.first_frame + skipped
        tiles, packets = {}, {}
        for channel, sent in self.packets.items():
            if sent[-1].block * encoding.block_frames == first_frame:
                whole = self.tiles[channel]
                kept = whole.take(np.flatnonzero(whole.numbers >= skipped * encoding.bands))
                tiles[channel] = Tiles.join([(-skipped * encoding.bands, kept)])
                packets[channel] = sent[-1:]
        return Window(encoding, first_frame, encoding.block_frames, tiles, packets)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The power that the frequency stage found at each frequency."""

    frequencies_hz: Floats
    power: Floats


@dataclass(frozen=True, eq=False)
class Spectra:
    """Recovered coefficients `(channels, frames, frequencies)`; a delay τ is exp(−j2πfτ)."""

    encoding: Encoding
    channels: Integers
    frequencies_hz: Floats
    values: Complexes
    spectrum: Spectrum


@dataclass(frozen=True, eq=False)
class PowerMap:
    """Source power `(x, y, z)` on a grid with these axes; z has one value for a given height."""

    x: Floats
    y: Floats
    z: Floats
    power: Floats

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        x, y, z = (np.unique(ends) for ends in zip(*layout.bounds, strict=True))
        return cls(x, y, z, np.zeros((len(x), len(y), len(z))))


@dataclass(frozen=True, eq=False)
class Source:
    """A position, and the probability that a source lies within 0.2 m of it."""

    position: tuple[float, float, float]
    confidence: float
    covariance: Floats
    id: int = 0
    doubt: str | None = None  # why the confidence is low, where the cause is known
    score: float = 0.0  # its steered power, in deviations of what chance gives
    activity: Floats | None = None  # each frame's part of that score, `(frames,)`


@dataclass(frozen=True, eq=False)
class Finding:
    """What the spatial stage found: sources, strongest first, and faults by channel."""

    sources: tuple[Source, ...]
    map: PowerMap
    faults: Mapping[int, str] = field(default_factory=dict)


FrequencySolver = Callable[[Window], Spectra]
SpatialSolver = Callable[[Spectra, Layout], Finding]


class Method(Protocol):
    """The fusion center's part of a preset."""

    @property
    def encoding(self) -> Encoding: ...
    @property
    def frequency_solver(self) -> FrequencySolver: ...
    @property
    def spatial_solver(self) -> SpatialSolver: ...
