"""A packet's payload: which tiles it holds, and each one's level and quantised values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.codec.encoding import Encoding
from protocol.codec.quantiser import dequantise, nearest, quantise
from protocol.errors import ProtocolError

COUNT_BITS = 12
RICE_BITS = 4
HEADER_BYTES = (COUNT_BITS + RICE_BITS) // 8
MOST_TILES = 2**COUNT_BITS - 1
RICE_PARAMETERS = np.arange(2**RICE_BITS)
LEAST_RMS = np.finfo(np.float32).tiny  # so that a tile of zeros divides


@dataclass(frozen=True, eq=False)
class Tiles:
    """Some of one channel's tiles.

    Attributes:
        numbers: `(tiles,)`, each being frame · bands + band.
        levels: `(tiles,)`, each tile's RMS. For an onset tile that is its weight.
        values: `(tiles, rows)` once projected, and `(tiles, columns)` before.
    """

    numbers: Integers
    levels: Floats
    values: Floats

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, index: Integers | slice) -> Self:
        """The tiles at these indices."""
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
    level_codes = nearest(tiles.levels, encoding.scheme.levels)
    rms = np.sqrt(np.einsum("tr,tr->t", tiles.values, tiles.values) / encoding.rows)
    shapes = tiles.values / np.maximum(rms, LEAST_RMS)[:, None]
    # Quotients go last, in unary, so that the rest has fixed widths and unpacks without a loop.
    stops = _ungapped(gaps >> rice)
    quotients = np.zeros(stops[-1] + 1, np.uint8)
    quotients[stops] = 1
    fields = [
        _to_bits(level_codes, _level_bits(encoding)),
        _to_bits(quantise(shapes.ravel(), encoding.bits), encoding.bits),
        _to_bits(gaps, rice),
        quotients,
    ]
    header = (len(tiles) << RICE_BITS | rice).to_bytes(HEADER_BYTES)
    return header + np.packbits(np.concatenate(fields)).tobytes()


def unpack_tiles(payload: bytes, encoding: Encoding) -> Tiles:
    count, rice = divmod(int.from_bytes(payload[:HEADER_BYTES]), 2**RICE_BITS)
    widths = [_level_bits(encoding), encoding.rows * encoding.bits, rice]
    bits = np.unpackbits(np.frombuffer(payload[HEADER_BYTES:], np.uint8))
    edges = [0, *accumulate(count * width for width in widths), None]
    levels, shapes, remainders, quotients = (bits[start:stop] for start, stop in pairwise(edges))
    [stops] = quotients.nonzero()
    if len(stops) != count or (payload and not count):
        raise ProtocolError(f"the payload does not hold the {count} tiles that it announces")
    gaps = (_gaps(stops) << rice) + _from_bits(remainders, count, rice)
    numbers = _ungapped(gaps)
    if count and numbers[-1] >= encoding.block_frames * encoding.bands:
        raise ProtocolError("a tile lies outside its block")
    codes = _from_bits(shapes, count * encoding.rows, encoding.bits)
    values = dequantise(codes, encoding.bits).reshape(count, encoding.rows)
    if not np.abs(values).max(initial=0) <= encoding.rows + 8:  # far above any unit-RMS shape
        raise ProtocolError("a tile's values are out of range")
    rms = encoding.scheme.levels[_from_bits(levels, count, widths[0])]
    return Tiles(numbers, rms, values * rms[:, None])


def _level_bits(encoding: Encoding) -> int:
    return (len(encoding.scheme.levels) - 1).bit_length()


def _gaps(ascending: Integers) -> Integers:
    gaps = ascending.copy()
    gaps[1:] -= ascending[:-1] + 1
    return gaps


def _ungapped(gaps: Integers) -> Integers:
    return np.asarray((gaps + 1).cumsum() - 1)


def _best_rice(gaps: Integers) -> tuple[int, int]:
    """The Rice parameter that codes the gaps in the fewest bits, and those bits."""
    bits = (gaps >> RICE_PARAMETERS[:, None]).sum(axis=1) + len(gaps) * (RICE_PARAMETERS + 1)
    rice = int(bits.argmin())
    return rice, int(bits[rice])


def _to_bits(codes: Integers, width: int) -> Integers:
    bits = np.empty((len(codes), width), np.uint8)
    for place in range(width):
        bits[:, -1 - place] = (codes >> place) & 1
    return bits.ravel()


def _from_bits(bits: Integers, count: int, width: int) -> Integers:
    return (bits.reshape(count, width) @ 2.0 ** np.arange(width - 1, -1, -1)).astype(np.int64)
