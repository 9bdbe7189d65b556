"""Runs recorded audio through the nodes' encoders, the packed bytes and the fusion code."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import soxr

from fusion_center.diagnostics import check
from fusion_center.jitter_buffer import Block, make_window
from fusion_center.stages import Finding, PowerMap, Source, Spectrum
from fusion_center.tracking.clustering import Summary
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiles import unpack_tiles
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.messages.packet import Packet
from protocol.wire import wire_bytes
from sonomesh.presets import Preset

SAMPLE_RATES = (1_000, 768_000)
STILL_WINDOW_S = 8.0  # solved at a time: more finds no fainter source, and costs memory

Channel = Callable[[], Iterator[Floats]]
"""Gives one microphone's samples at 48 kHz from their start, in pieces, each time it is called."""


@dataclass
class SentBytes:
    """What each node would have sent, without the handshakes."""

    wire_bytes: list[int]
    payload_bytes: list[int]
    duration_s: float = 0.0

    @property
    def bytes_per_node_s(self) -> float:
        return float(np.mean(self.wire_bytes)) / self.duration_s


@dataclass(frozen=True, eq=False)
class Result:
    """The sources, strongest first, what the two SBL stages found, and faults by channel."""

    sources: Sequence[Source]
    map: PowerMap
    spectrum: Spectrum
    faults: Mapping[int, str]
    traffic: SentBytes

    @property
    def bytes_per_node_s(self) -> float:
        return self.traffic.bytes_per_node_s


class Mesh:
    """An encoder for each microphone, with no network between them and their reader."""

    def __init__(self, layout: Layout, preset: Preset) -> None:
        self._names = layout.names
        self._encoding = preset.encoding
        self.encoders = [
            preset.encoder(preset.encoding, stream=channel) for channel in range(len(layout.names))
        ]
        self.traffic = SentBytes([0] * len(layout.names), [0] * len(layout.names))

    def blocks(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[Block]:
        """Every block of the recording in turn, as the fusion center would unpack it."""
        size = self._encoding.block_samples
        filled = 0
        for chunk in resampled(self._checked(audio, sample_rate), sample_rate):
            for piece in np.split(chunk, range(size - filled, chunk.shape[1], size), axis=1):
                packets = [e.push(row) for e, row in zip(self.encoders, piece, strict=True)]
                filled += piece.shape[1]
                if filled == size:
                    filled = 0
                    yield self.unpacked(packets)
        if not self.traffic.duration_s:
            raise InputError("The audio has no samples: give a recording of the sound.")
        if filled:
            yield self.unpacked([encoder.finish() for encoder in self.encoders])

    def _checked(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[Floats]:
        check_rate(sample_rate)
        for chunk in audio:
            finite = np.isfinite(chunk).all(axis=1)
            if not finite.all():
                raise InputError(
                    f"The audio of {self._names[finite.argmin()]} holds NaN or infinity: "
                    "mend that channel or leave it out."
                )
            self.traffic.duration_s += chunk.shape[1] / sample_rate
            yield chunk

    def unpacked(self, packets: Sequence[Sequence[bytes]]) -> Block:
        block = {}
        for channel, sent in enumerate(packets):
            for data in sent:
                packet = Packet.unpack(data)
                self.traffic.wire_bytes[channel] += wire_bytes(len(data))
                self.traffic.payload_bytes[channel] += len(packet.payload)
                block[channel] = (packet, unpack_tiles(packet.payload, self._encoding))
        return block


def locate_blocks(
    audio: Iterable[Floats], sample_rate: float, layout: Layout, preset: Preset
) -> Result:
    """Locate still sources in a recording that comes in chunks `(channels, samples)`."""
    mesh = Mesh(layout, preset)
    findings = _findings(mesh.blocks(audio, sample_rate), layout, preset)
    summary = Summary(*next(findings))
    for found, spectrum in findings:
        summary.add(found, spectrum)
    return Result(summary.sources, summary.map, summary.spectrum, summary.faults, mesh.traffic)


def _findings(
    blocks: Iterator[Block], layout: Layout, preset: Preset
) -> Iterator[tuple[Finding, Spectrum]]:
    size = math.ceil(STILL_WINDOW_S / preset.encoding.block_s)
    numbered = enumerate(blocks)
    while held := dict(islice(numbered, size)):
        window = make_window(preset.encoding, held, range(min(held), max(held) + 1))
        spectra = preset.frequency_solver(window)
        found = preset.spatial_solver(spectra, layout)
        yield replace(found, faults={**found.faults, **check(window, layout)}), spectra.spectrum


def check_rate(sample_rate: float) -> None:
    low, high = SAMPLE_RATES
    if not low <= sample_rate <= high:
        raise InputError(f"The sample rate is {sample_rate}: give {low} to {high}, in Hz.")


def resampled(audio: Iterator[Floats], sample_rate: float) -> Iterator[Floats]:
    if sample_rate == SAMPLE_RATE:
        yield from audio
    elif (first := next(audio, None)) is not None:
        stream = soxr.ResampleStream(sample_rate, SAMPLE_RATE, len(first))
        for chunk in chain([first], audio):
            yield stream.resample_chunk(np.ascontiguousarray(chunk.T, np.float32)).T
        yield stream.resample_chunk(np.empty((0, len(first)), np.float32), last=True).T
