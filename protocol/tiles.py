"""A packet's payload: which tiles it holds, and each one's level and quantised values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.encoding import Encoding
from protocol.errors import ProtocolError
from protocol.quantiser import dequantise, nearest, quantise

# A tile travels as a level, its RMS, and a shape. An onset tile's level is its weight; a frame's
# spans -144 to +47 dB of full scale.
LEVELS: dict[str, Floats] = {
    "onsets": np.array([1.0, 2.5, 4.0, 5.0], np.float32),
    "frames": 2 ** (np.arange(256, dtype=np.float32) / 8 - 24),
}
CLEAR_RISE = float(LEVELS["onsets"][2])  # noise and steady sounds next to never reach this level
COUNT_BITS = 12
RICE_BITS = 4
MOST_TILES = 2**COUNT_BITS - 1


@dataclass(frozen=True, eq=False)
class Tiles:
    """Projected tiles `(tiles, rows)` with their RMS levels. Number = frame · bands + band."""

    numbers: Integers
    levels: Floats
    values: Floats

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, index: Integers | slice) -> Self:
        return type(self)(self.numbers[index], self.levels[index], self.values[index])

    @classmethod
    def join(cls, parts: Sequence[tuple[int, Self]]) -> Self:
        """One run of tiles from parts, each with the number that its tile 0 gets."""
        return cls(
            np.concatenate([part.numbers + offset for offset, part in parts]),
            np.concatenate([part.levels for _, part in parts]),
            np.concatenate([part.values for _, part in parts]),
        )


def tile_bits(encoding: Encoding) -> int:
    """The bits of one tile, without its number."""
    return _level_bits(encoding) + encoding.rows * encoding.bits


def payload_bytes(numbers: Integers, encoding: Encoding) -> int:
    """The length that `pack_tiles` gives for tiles of these numbers."""
    if not len(numbers):
        return 0
    _, number_bits = _best_rice(_gaps(np.sort(numbers)))
    return -(-(COUNT_BITS + RICE_BITS + len(numbers) * tile_bits(encoding) + number_bits) // 8)


def pack_tiles(tiles: Tiles, encoding: Encoding) -> bytes:
    if not len(tiles):
        return b""
    tiles = tiles.take(np.argsort(tiles.numbers))
    gaps = _gaps(tiles.numbers)
    rice, _ = _best_rice(gaps)
    level_codes = nearest(tiles.levels, LEVELS[encoding.tiling])
    rms = np.sqrt(np.mean(tiles.values**2, axis=1, keepdims=True))
    shapes = tiles.values / np.maximum(rms, np.finfo(np.float32).tiny)
    # Quotients go last, in unary, so that the rest has fixed widths and unpacks without a loop.
    stops = np.cumsum((gaps >> rice) + 1) - 1
    quotients = np.zeros(stops[-1] + 1, np.uint8)
    quotients[stops] = 1
    fields = [
        _to_bits(np.array([len(tiles)]), COUNT_BITS),
        _to_bits(np.array([rice]), RICE_BITS),
        _to_bits(level_codes, _level_bits(encoding)),
        _to_bits(quantise(shapes, encoding.bits), encoding.bits),
        _to_bits(gaps, rice),
        quotients,
    ]
    return np.packbits(np.concatenate(fields)).tobytes()


def unpack_tiles(payload: bytes, encoding: Encoding) -> Tiles:
    count, rice = divmod(int.from_bytes(payload[:2]), 2**RICE_BITS)
    widths = [_level_bits(encoding), encoding.rows * encoding.bits, rice]
    bits = np.unpackbits(np.frombuffer(payload[2:], np.uint8))
    levels, shapes, remainders, quotients = np.split(bits, count * np.cumsum(widths))
    stops = np.flatnonzero(quotients)
    if len(stops) != count or (payload and not count):
        raise ProtocolError(f"the payload does not hold the {count} tiles that it announces")
    gaps = (_gaps(stops) << rice) + _from_bits(remainders, count, rice)
    numbers = np.cumsum(gaps + 1) - 1
    if count and numbers[-1] >= encoding.block_frames * encoding.bands:
        raise ProtocolError("a tile lies outside its block")
    codes = _from_bits(shapes, count * encoding.rows, encoding.bits)
    values = dequantise(codes, encoding.bits).reshape(count, encoding.rows)
    if not np.all(np.abs(values) <= encoding.rows + 8):  # far above any unit-RMS shape
        raise ProtocolError("a tile's values are out of range")
    rms = LEVELS[encoding.tiling][_from_bits(levels, count, widths[0])]
    return Tiles(numbers, rms, values * rms[:, None])


def _level_bits(encoding: Encoding) -> int:
    return (len(LEVELS[encoding.tiling]) - 1).bit_length()


def _gaps(ascending: Integers) -> Integers:
    gaps = ascending.copy()
    gaps[1:] -= ascending[:-1] + 1
    return gaps


def _best_rice(gaps: Integers) -> tuple[int, int]:
    """The Rice parameter that codes the gaps in the fewest bits, and those bits."""
    parameters = np.arange(2**RICE_BITS)
    bits = (gaps >> parameters[:, None]).sum(axis=1) + len(gaps) * (parameters + 1)
    return int(bits.argmin()), int(bits.min())


def _to_bits(codes: Integers, width: int) -> Integers:
    words = np.unpackbits(codes.astype(">u4").view(np.uint8)).reshape(-1, 32)
    return words[:, 32 - width :].ravel()


def _from_bits(bits: Integers, count: int, width: int) -> Integers:
    return (bits.reshape(count, width) @ 2.0 ** np.arange(width - 1, -1, -1)).astype(np.int64)
