"""From one channel's samples to packed packets. No I/O."""

import math
from collections.abc import Sequence

import numpy as np

from node.rate_limit import Budget
from node.selection.analysis import ANALYSES, Analysis
from node.selection.cues import Cue
from node.selection.onsets import Onsets
from protocol.arrays import Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE, Encoding
from protocol.codec.matrix import matrix_numbers, sensing_matrices
from protocol.codec.tiles import MOST_TILES, Tiles, most_payload_bytes, pack_tiles, tile_bits
from protocol.messages.packet import SILENCE_DB, Packet
from protocol.wire import wire_bytes

HEARTBEAT_S = 2.0  # a silent node sends an empty packet this often, to show that it lives
MOST_OVERLAP = 2400  # samples that a new block offset may repeat: more would strain the budget
NEAR_PEAK = 0.8  # of the peak: low enough to take in a clipped top after resampling has rippled it
FLAT_STEP = 0.01  # of the peak, to the next sample: that ripple, but not the crest of a high tone


class Encoder:
    """Frames, projects, quantises and packs a stream whose first sample has this index.

    `cut` is the block offset: block k starts at sample `cut` + k · `block_samples`. A new one
    counts from the next block.
    """

    def __init__(
        self,
        encoding: Encoding,
        *,
        stream: int = 0,
        epoch: int = 0,
        first_sample: int = 0,
        cut: int = 0,
    ) -> None:
        self._encoding = encoding
        self._stream = stream
        self._epoch = epoch
        self._analyse = self.analysis(encoding, stream)
        self._matrices = sensing_matrices(encoding).astype(np.float32)
        self._budget = Budget(encoding.budget or math.inf, encoding.block_s)
        self._lead = encoding.frame_samples - encoding.hop_samples
        self._tile_bits = tile_bits(encoding)
        self.number = 0  # of the next packet
        self._earned_s = 0.0
        self._unsent_s = math.inf
        self.restart(first_sample, cut)

    @staticmethod
    def analysis(encoding: Encoding, stream: int) -> Analysis:
        """Override this to choose and weight the tiles in another way."""
        return ANALYSES[encoding.tiling](encoding, stream)

    def listen_for(self, cues: Sequence[Cue]) -> None:
        """Send only what sounds in these stretches and bands, however faint it is."""
        self._analyse = Onsets(self._encoding, self._stream, cues)

    def restart(self, first_sample: int, cut: int) -> None:
        """Go on with another count of samples."""
        self.cut = cut
        self.next_sample = self._start = self._earned_until = first_sample
        self._buffer = np.empty(0, np.float32)
        self._open_block_at(first_sample)

    @property
    def missing(self) -> int:
        """The samples that would complete the present block."""
        return self._start + len(self._buffer) - self.next_sample

    def push(self, samples: Floats) -> list[bytes]:
        """Take the next samples, at `SAMPLE_RATE`; give the packets that they complete."""
        packets = []
        while len(samples):
            at = self.next_sample - self._start
            count = min(len(self._buffer) - at if at >= 0 else -at, len(samples))
            if at >= 0:  # else a new block offset passes over these
                self._buffer[at : at + count] = samples[:count]
            samples = samples[count:]
            self.next_sample += count
            if at + count == len(self._buffer):
                packets += self._close_block()
                self._open_block_at(self.next_sample + self._encoding.block_samples - MOST_OVERLAP)
        return packets

    def skip(self, count: int) -> list[bytes]:
        """Pass over samples that were not heard, so that later ones keep their time."""
        self.next_sample += count
        if self.missing > 0:
            return []
        packets = self._close_block()
        self._open_block_at(self.next_sample)
        return packets

    def finish(self) -> list[bytes]:
        """End the stream, and give the packet of its last part.

        A stream shorter than a block may take a whole block's bytes, as its sound would live.
        """
        if self.next_sample <= self._start + self._lead:
            return []
        return self._close_block(least_stream_s=self._encoding.block_s)

    def _open_block_at(self, sample: int) -> None:
        """Begin the block that holds this sample, with what the last one shares of it."""
        size = self._encoding.block_samples
        self.block = (sample - self.cut) // size
        start = self.cut + self.block * size - self._lead
        shared = self._buffer[start - self._start :] if start >= self._start else self._buffer[:0]
        self._start, self._buffer = start, np.full(self._lead + size, np.nan, np.float32)
        self._buffer[: len(shared)] = shared

    def _close_block(self, least_stream_s: float = 0.0) -> list[bytes]:
        filled = self._buffer[self._lead : self.next_sample - self._start]
        # Samples that a new block offset repeats have earned their bytes already.
        repeated = max(self._earned_until - self._start - self._lead, 0)
        self._earned_until = self.next_sample
        heard = _finite(filled)
        new_s = len(_finite(filled[repeated:]) if repeated else heard) / SAMPLE_RATE
        earning_s = max(new_s, least_stream_s - self._earned_s)
        self._earned_s += earning_s
        allowance = self._budget.allow(earning_s)
        self._unsent_s += self._encoding.block_s
        packet = self._packet(heard, allowance)
        if packet is None or (cost := wire_bytes(len(packet))) > allowance:
            self._budget.spend(0)
            return []
        self._budget.spend(cost)
        self.number += 1
        self._unsent_s = 0.0
        return [packet]

    def _packet(self, heard: Floats, allowance: float) -> bytes | None:
        """The block's packet, if it has tiles to send or a heartbeat is due."""
        tiles = self._analyse(self._buffer, self.block) if len(heard) else None
        is_due = self._unsent_s >= HEARTBEAT_S
        if not (tiles or is_due):
            return None
        header = self._stream, self.number, self.block, self._start + self._lead, self._epoch
        meter = _meter(heard)
        empty = Packet(*header, b"", *meter).pack()
        if tiles and (count := self._fitting(tiles.numbers, len(empty), allowance)):
            return Packet(*header, self._payload(tiles.take(slice(count))), *meter).pack()
        return empty if is_due else None

    def _payload(self, tiles: Tiles) -> bytes:
        encoding = self._encoding
        blocks = matrix_numbers(encoding, self.block * encoding.block_frames, tiles.numbers)
        values = (self._matrices.take(blocks, axis=0) @ tiles.values[..., None])[..., 0]
        levels = encoding.scheme.tile_levels(tiles.levels, values)
        return pack_tiles(Tiles(tiles.numbers, levels, values), encoding)

    def _fitting(self, numbers: Integers, empty_bytes: int, allowance: float) -> int:
        """How many of the leading tiles fit in a packet of this many bytes on the wire."""
        header = empty_bytes + 1  # a long payload's length takes a byte more
        spare = allowance - wire_bytes(header)
        count = int(min(len(numbers), MOST_TILES, max(8 * spare / self._tile_bits, 0)))
        lasts = np.maximum.accumulate(numbers[:count])
        while count:
            payload = most_payload_bytes(count, lasts.item(count - 1), self._tile_bits)
            excess = wire_bytes(header + payload) - allowance
            if excess <= 0:
                break
            count -= max(int(count * min(excess / payload, 1)), 1)
        return count


def _finite(samples: Floats) -> Floats:
    finite = np.isfinite(samples)
    return samples if np.count_nonzero(finite) == len(samples) else samples[finite]


def _meter(samples: Floats) -> tuple[int, int]:
    """A block's `level_db` and `flat_permille`."""
    if not len(samples):
        return SILENCE_DB, 0
    swing = samples - samples[0]  # so that a constant gives exact zeros
    swing -= np.einsum("i->", swing) / len(swing)  # thrice as quick as mean()
    np.abs(swing, out=swing)
    level_db = 10 * math.log10(float(swing.dot(swing)) / len(swing) + 10 ** (SILENCE_DB / 10))
    peak = swing.item(swing.argmax())
    [high] = (swing[:-1] > NEAR_PEAK * peak).nonzero()
    flat = np.count_nonzero(np.abs(swing[1:][high] - swing[high]) < FLAT_STEP * peak) / len(swing)
    return round(min(level_db, -SILENCE_DB)), round(1000 * flat)
