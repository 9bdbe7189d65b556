"""The nodes of a recording: a real encoder for each channel, and a count of what it sends."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from node.selection.cues import Cue
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.messages.packet import Packet, Stamp
from protocol.wire import wire_bytes
from sonomesh.offline.gaps import resampled_with_gaps
from sonomesh.offline.resampling import Channel, check_rate, resampled
from sonomesh.presets import Preset, for_site

log = logging.getLogger(__name__)

EARLY_S = 0.512  # files that end less than a block apart have ended together


@dataclass
class SentBytes:
    """What each node would have sent, without the handshakes.

    Attributes:
        wire_bytes: By channel, with framing and encryption.
        payload_bytes: The part of that which is the compressed sound.
        duration_s: The length of the audio.
        least_s: The shortest time that the bytes are counted over. With a budget it is one block,
            because a shorter clip gets the bytes of the block that would hold it live.
    """

    wire_bytes: list[int]
    payload_bytes: list[int]
    duration_s: float = 0.0
    least_s: float = 0.0

    @property
    def counted_s(self) -> float:
        """The time that the bytes are counted over."""
        return max(self.duration_s, self.least_s)

    @property
    def bytes_per_node_s(self) -> float:
        """The mean over the nodes of the bytes a second on the wire."""
        return float(np.mean(self.wire_bytes)) / self.counted_s


class SentBlock(NamedTuple):
    """A block's packets, each with its channel, and the names of those who were recording."""

    number: int
    packets: list[tuple[int, Packet]]
    up: Sequence[str]


class OfflineNodes:
    """Reads one recording, once, from `start_s` on: a whole second is a sample at every rate."""

    def __init__(self, layout: Layout, preset: Preset, start_s: int = 0) -> None:
        names, preset = layout.names, for_site(preset, outdoors=layout.outdoors)
        self._names, self._encoding = names, preset.encoding
        self._needed = layout.nodes_needed
        # A stream's number seeds its random signs. By position, the list's order changes nothing.
        streams = layout.ranks.tolist()
        self._encoders = [preset.encoder(preset.encoding, stream=stream) for stream in streams]
        least_s = preset.encoding.block_s if preset.encoding.budget else 0.0
        self.sent = SentBytes([0] * len(names), [0] * len(names), float(start_s), least_s)
        self.start_s = start_s
        self.first_block, self._missed = divmod(start_s * SAMPLE_RATE, self._encoding.block_samples)
        for encoder in self._encoders if start_s else ():
            encoder.restart(start_s * SAMPLE_RATE, 0)
            encoder.number = self.first_block  # as long in a header as if it had sent all along

    def listen_for(self, cues: Iterable[Sequence[Cue]]) -> None:
        """Have each channel send only what sounds in its own cues."""
        for encoder, own in zip(self._encoders, cues, strict=True):
            encoder.listen_for(own)

    def on_one_clock(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[SentBlock]:
        """From chunks `(channels, samples)`, of which it reads no more than it needs."""
        audio = self._timed(self._checked(audio, sample_rate), sample_rate)
        return self._blocks(resampled(audio, sample_rate))

    def _blocks(self, audio: Iterable[Floats]) -> Iterator[SentBlock]:
        size, numbers, filled = self._encoding.block_samples, count(self.first_block), self._missed
        for chunk in audio:
            for piece in np.split(chunk, range(size - filled, chunk.shape[1], size), axis=1):
                packed = [e.push(row) for e, row in zip(self._encoders, piece, strict=True)]
                filled += piece.shape[1]
                if filled == size:
                    filled = 0
                    yield SentBlock(next(numbers), self._counted(packed), self._names)
        if not self.sent.duration_s:
            raise InputError("The audio has no samples: give a recording of the sound.")
        if filled:
            packed = [encoder.finish() for encoder in self._encoders]
            yield SentBlock(next(numbers), self._counted(packed), self._names)

    def with_gaps(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[SentBlock]:
        """As `on_one_clock`, but NaN stands where a recorder has no sound."""
        check_rate(sample_rate)
        return self._blocks(resampled_with_gaps(self._timed(audio, sample_rate), sample_rate))

    def started_together(self, channels: Sequence[Channel]) -> Iterator[SentBlock]:
        """From channels on one clock that may end apart. It goes on while enough of them remain."""
        readers = [_Reader(channel()) for channel in channels]
        for number in count(self.first_block):
            size = self._encoding.block_samples - self._missed * (number == self.first_block)
            pieces = [reader.take(size) for reader in readers]
            length = sorted(map(len, pieces))[-self._needed]
            if not length:
                break
            packed: list[list[bytes]] = [[] for _ in readers]
            up = []
            for channel, (encoder, piece) in enumerate(zip(self._encoders, pieces, strict=True)):
                if len(piece := piece[:length]):
                    up.append(self._names[channel])
                    packed[channel] = encoder.push(piece)
                    packed[channel] += encoder.finish() if len(piece) < size else []
            self.sent.duration_s += length / SAMPLE_RATE
            yield SentBlock(number, self._counted(packed), up)
        if not self.start_s:  # else some may have ended before it
            ends_s = [encoder.next_sample / SAMPLE_RATE for encoder in self._encoders]
            warn_of_ends(dict(zip(self._names, ends_s, strict=True)), is_cut=any(map(len, pieces)))

    def on_own_clocks(
        self, channels: Sequence[Channel], block_offset: Callable[[int, float], int]
    ) -> Iterator[SentBlock]:
        """Channel n counts on clock n + 1, and cuts its blocks at `block_offset(clock, time_s)`."""
        readers = [_Reader(channel()) for channel in channels]
        for clock, encoder in enumerate(self._encoders, start=1):
            encoder.restart(0, block_offset(clock, 0))
        for number in count(min(encoder.block for encoder in self._encoders)):
            if all(reader.has_ended for reader in readers):
                return
            packed: list[list[bytes]] = [[] for _ in readers]
            up = []
            for channel, (encoder, reader) in enumerate(zip(self._encoders, readers, strict=True)):
                if encoder.block <= number and not reader.has_ended:
                    up.append(self._names[channel])
                    encoder.cut = block_offset(channel + 1, (number + 1) * self._encoding.block_s)
                    packed[channel] = encoder.push(reader.take(encoder.missing))
                    packed[channel] += encoder.finish() if reader.has_ended else []
            samples = sum(encoder.next_sample for encoder in self._encoders)
            self.sent.duration_s = samples / len(readers) / SAMPLE_RATE
            stamped = [
                (channel, replace(packet, packed_stamp=Stamp(channel + 1).pack()))
                for channel, packet in self._counted(packed)
            ]
            yield SentBlock(number, stamped, up)

    def _checked(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[Floats]:
        check_rate(sample_rate)
        for chunk in audio:
            if chunk.dtype.kind == "f" and not (finite := np.isfinite(chunk)).all():
                name = self._names[int(finite.all(axis=1).argmin())]
                raise InputError(
                    f"The audio of {name} holds NaN or infinity: "
                    "repair that channel or leave it out."
                )
            yield chunk

    def _timed(self, audio: Iterable[Floats], sample_rate: float) -> Iterator[Floats]:
        for chunk in audio:
            self.sent.duration_s += chunk.shape[1] / sample_rate
            yield chunk

    def _counted(self, packed: Sequence[Sequence[bytes]]) -> list[tuple[int, Packet]]:
        packets = []
        for channel, messages in enumerate(packed):
            for data in messages:
                packets.append((channel, packet := Packet.unpack(data)))
                self.sent.wire_bytes[channel] += wire_bytes(len(data))
                self.sent.payload_bytes[channel] += len(packet.payload)
        return packets


def warn_of_ends(ends_s: Mapping[str, float], *, is_cut: bool) -> None:
    """From how far each microphone was read, and whether some had more sound."""
    last_s = max(ends_s.values())
    if early := [
        f"{n} at {end_s:.2f} s" for n, end_s in ends_s.items() if end_s < last_s - EARLY_S
    ]:
        log.warning("Went on without the microphones that ended early: %s.", ", ".join(early))
    if is_cut:
        log.warning("Stopped at %.2f s, after which too few microphones remain.", last_s)


class _Reader:
    def __init__(self, pieces: Iterator[Floats]) -> None:
        self.has_ended = False
        self._pieces, self._held = pieces, np.zeros(0, np.float32)

    def take(self, samples: int) -> Floats:
        while len(self._held) < samples and not self.has_ended:
            piece = next(self._pieces, None)
            self.has_ended = piece is None
            self._held = self._held if piece is None else np.concatenate([self._held, piece])
        taken, self._held = self._held[:samples], self._held[samples:]
        return taken
