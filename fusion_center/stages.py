"""What passes between the stages: window -> frequency solver -> spatial solver -> finding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from protocol.arrays import Complexes, Floats, Integers
from protocol.encoding import Encoding
from protocol.layout import Layout
from protocol.packet import Packet
from protocol.tiles import Tiles


@dataclass(frozen=True, eq=False)
class Window:
    """The tiles of a stretch of frames, by channel. Tile 0 is band 0 of `first_frame`."""

    encoding: Encoding
    first_frame: int
    frames: int
    tiles: Mapping[int, Tiles]
    packets: Mapping[int, Sequence[Packet]] = field(default_factory=dict)  # that brought them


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
