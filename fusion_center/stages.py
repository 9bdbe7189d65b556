"""What passes between the stages: window -> frequency solver -> spatial solver -> finding."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from fusion_center.events.event import Event
from protocol.arrays import Complexes, Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE, Encoding
from protocol.codec.tiles import Tiles
from protocol.codec.tiling import CLEAR_RISE
from protocol.layout import Layout
from protocol.messages.packet import Packet

INDOOR_RADIUS_M = 0.2  # about a head's width


@dataclass(frozen=True, eq=False)
class Window:
    """What the nodes sent of a run of STFT frames: the input of a frequency solver.

    Attributes:
        encoding: How the nodes compressed the sound.
        first_frame: The number of the first frame, counted from the start of the run.
        frames: How many frames the window spans.
        tiles: The compressed tiles by channel. Tile 0 is band 0 of the first frame.
        packets: The packets that brought the tiles, by channel.
        is_aligned: Whether a sound is in the same frames at all nodes. Outdoors it is not.
    """

    encoding: Encoding
    first_frame: int
    frames: int
    tiles: Mapping[int, Tiles]
    packets: Mapping[int, Sequence[Packet]] = field(default_factory=dict)
    is_aligned: bool = True

    @property
    def frame_times_s(self) -> Floats:
        """The middle of each frame `(frames,)`, in seconds from the start of the run."""
        ends = (self.first_frame + 1.0 + np.arange(self.frames)) * self.encoding.hop_samples
        return np.asarray((ends - self.encoding.frame_samples / 2) / SAMPLE_RATE)

    @property
    def blocks(self) -> int:
        """How many blocks the window spans. A node sends one packet for each."""
        return self.frames // self.encoding.block_frames

    @cached_property
    def onsets(self) -> dict[int, Integers]:
        """The numbers of the tiles in which the sound clearly rose, by channel."""
        return {c: tiles.numbers[tiles.levels >= CLEAR_RISE] for c, tiles in self.tiles.items()}

    @cached_property
    def last_block(self) -> "Window":
        """The window of the newest block alone."""
        return self if self.blocks == 1 else self._part(self.blocks - 1, self.blocks)

    def halves(self) -> tuple["Window", "Window"]:
        """The windows of the earlier and the later blocks."""
        return self._part(0, self.blocks // 2), self._part(self.blocks // 2, self.blocks)

    def of(self, channels: Iterable[int]) -> "Window":
        """The window of these channels alone."""
        kept = sorted(self.packets.keys() & set(channels))
        if len(kept) == len(self.packets):
            return self
        tiles, packets = {c: self.tiles[c] for c in kept}, {c: self.packets[c] for c in kept}
        return Window(self.encoding, self.first_frame, self.frames, tiles, packets)

    def _part(self, start: int, stop: int) -> "Window":
        frames, bands = self.encoding.block_frames, self.encoding.bands
        first = self.first_frame // frames
        tiles, packets = {}, {}
        for channel, sent in self.packets.items():
            if own := [packet for packet in sent if start <= packet.block - first < stop]:
                whole = self.tiles[channel]
                kept = slice(*whole.numbers.searchsorted(np.array([start, stop]) * frames * bands))
                tiles[channel] = Tiles.join([(-start * frames * bands, whole.take(kept))])
                packets[channel] = own
        first_frame = self.first_frame + start * frames
        return Window(self.encoding, first_frame, (stop - start) * frames, tiles, packets)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The power that the frequency solver found at each frequency.

    Attributes:
        frequencies_hz: `(frequencies,)`.
        power: `(frequencies,)`, linear and on an arbitrary scale.
    """

    frequencies_hz: Floats
    power: Floats


@dataclass(frozen=True, eq=False)
class Spectra:
    """The STFT coefficients that a frequency solver recovered: the input of a spatial solver.

    Attributes:
        encoding: How the nodes compressed the sound.
        channels: `(channels,)`, the row of the layout that each row of `values` belongs to.
        frequencies_hz: `(frequencies,)`.
        values: Complex `(channels, frames, frequencies)`, and zero where a node sent nothing.
            A delay of τ seconds is a factor exp(−j2πfτ).
        spectrum: The power at each frequency, for display.
        expected: The sources that were heard lately, where they should be now. A solver may
            start from them.
    """

    encoding: Encoding
    channels: Integers
    frequencies_hz: Floats
    values: Complexes
    spectrum: Spectrum
    expected: tuple["Source", ...] = field(default=(), kw_only=True)

    def onsets(self) -> Floats:
        """Each tile's power, `(channels, tiles)`. By default it grows with the sound's rise."""
        tiles = self.values.reshape(len(self.channels), -1, self.encoding.tile_bins)
        parts = tiles.view(tiles.real.dtype)
        return np.asarray(np.vecdot(parts, parts))


@dataclass(frozen=True, eq=False)
class PowerMap:
    """Source power on a grid over the search region.

    Attributes:
        x: The grid's x values in metres, `(nx,)`.
        y: Its y values, `(ny,)`.
        z: Its z values, `(nz,)`. There is one if the sources' height is given.
        power: `(nx, ny, nz)`, linear and on an arbitrary scale.
    """

    x: Floats
    y: Floats
    z: Floats
    power: Floats

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        """A map of zeros over the layout's search region."""
        x, y, z = (np.unique(ends) for ends in zip(*layout.bounds, strict=True))
        return cls(x, y, z, np.zeros((len(x), len(y), len(z))))


class Echo(NamedTuple):
    """A reflection in a plane `(nx, ny, nz, d)` of the room, so long after the direct sound."""

    plane: tuple[float, ...]
    delay_s: float


class DirectPaths(NamedTuple):
    """The channels with a free path from a source, and its arrivals there, up to a common term."""

    channels: Integers
    delays_s: Floats
    echoes: Sequence[Sequence[Echo]] = ()  # the clear ones, at each of the channels


@dataclass(frozen=True, eq=False)
class Source:
    """One located sound source.

    Attributes:
        position: `(x, y, z)` in metres.
        confidence: The probability that a true source lies within `radius_m` of the position.
        covariance: Of the position, `(3, 3)` in m².
        id: The number of its track, which stays the same from one estimate to the next.
        doubt: Why the confidence is low, where the cause is known.
        score: Its steered response power, as a z-score against chance.
        activity: Each frame's part of that score, `(frames,)`.
        radius_m: The distance that `confidence` refers to. Indoors it is 0.2 m.
        room: The name of the room that it is in, if the site's rooms have names.
        paths: Its direct sound's arrivals, if the solver tells them. Free clocks learn from these.
    """

    position: tuple[float, float, float]
    confidence: float
    covariance: Floats
    id: int = 0
    doubt: str | None = None
    score: float = 0.0
    activity: Floats | None = None
    radius_m: float = INDOOR_RADIUS_M
    room: str | None = None
    paths: DirectPaths | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Finding:
    """What a spatial solver returns for one window.

    Attributes:
        sources: The sources, strongest first. There are none in silence.
        map: The source power over the search region.
        faults: A description of each faulty microphone, by channel.
        tile_powers: By a source's position, its part in each tile of the window, `(tiles,)`.
            Without it, a sound from the next room is not told from one in this room.
    """

    sources: tuple[Source, ...]
    map: PowerMap
    faults: Mapping[int, str] = field(default_factory=dict)
    tile_powers: Mapping[tuple[float, ...], Floats] = field(default_factory=dict)


class FoundPosition(NamedTuple):
    """Where the sound shows a microphone to be, and that position's RMS error, in metres."""

    position: tuple[float, float, float]
    error_m: float


@dataclass(frozen=True, eq=False)
class Estimate:
    """What the fusion center reports of one moment.

    Attributes:
        time_s: When the sound was captured, from the start of the recording or the center.
        nodes: How many nodes were up.
        sources: Those that sound then, strongest first.
        map: The source power over the search region, if the window was solved.
        spectrum: The power that the frequency solver recovered, likewise.
        note: Why there can be no position, if that is so.
        faults: A description of each faulty microphone, by channel counted from 0.
        found: Each microphone that is used at another position than its stated one, likewise.
        room_notes: Why a room can give no position while the others go on, by its name.
        events: Those that have just ended. Outdoors there are only these, and no `sources`.
    """

    time_s: float
    nodes: int
    sources: tuple[Source, ...] = ()
    map: PowerMap | None = None
    spectrum: Spectrum | None = None
    note: str | None = None
    faults: Mapping[int, str] = field(default_factory=dict)
    found: Mapping[int, FoundPosition] = field(default_factory=dict)
    room_notes: Mapping[str, str] = field(default_factory=dict)
    events: tuple[Event, ...] = ()

    @property
    def sample(self) -> int:
        """`time_s` in samples at 48 kHz."""
        return round(self.time_s * SAMPLE_RATE)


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
