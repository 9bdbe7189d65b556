"""A packet's payload: which tiles it holds, and each one's level and quantised values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.codec.encoding import FLOAT_BITS, Encoding
from protocol.codec.quantiser import dequantise, midpoints, quantise
from protocol.codec.tiling import Tiling
from protocol.errors import ProtocolError

COUNT_BITS = 12
RICE_BITS = 4
HEADER_BYTES = (COUNT_BITS + RICE_BITS) // 8
MOST_TILES = 2**COUNT_BITS - 1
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
    return _level_bits(encoding.scheme) + encoding.rows * encoding.bits


def most_payload_bytes(count: int, last: int, bits: int) -> int:
    """A bound on what `pack_tiles` gives for so many tiles of `bits`, numbered up to `last`.

    It is less than a bit a tile too high, and needs no look at the numbers.
    """
    rice = _rice(count, last)
    number_bits = count * (rice + 1) + (last + 1 - count >> rice)
    return HEADER_BYTES - (-(count * bits + number_bits) // 8)


def pack_tiles(tiles: Tiles, encoding: Encoding) -> bytes:
    if not (count := len(tiles)):
        return b""
    order, scheme = tiles.numbers.argsort(), encoding.scheme
    numbers, values = tiles.numbers[order], tiles.values.take(order, axis=0)
    gaps, rice = _gaps(numbers), _rice(count, int(numbers[-1]))
    rms = np.sqrt(np.vecdot(values, values) / encoding.rows)
    shapes = values / np.maximum(rms, LEAST_RMS)[:, None]
    # Quotients go last, in unary, so that the rest has fixed widths and unpacks without a loop.
    stops = _ungapped(gaps >> rice)
    quotients = np.zeros(stops[-1] + 1, np.uint8)
    quotients[stops] = 1
    fields = [
        _to_bits(_level_edges(scheme).searchsorted(tiles.levels[order]), _level_bits(scheme)),
        _to_bits(quantise(shapes.ravel(), encoding.bits), encoding.bits),
        _to_bits(gaps, rice),
        quotients,
    ]
    header = (count << RICE_BITS | rice).to_bytes(HEADER_BYTES)
    return header + np.packbits(np.concatenate(fields, axis=None)).tobytes()


def unpack_tiles(payload: bytes, encoding: Encoding) -> Tiles:
    rows, scheme = encoding.rows, encoding.scheme
    if not payload:
        return Tiles(np.empty(0, np.int64), scheme.levels[:0], np.empty((0, rows), np.float32))
    count, rice = divmod(int.from_bytes(payload[:HEADER_BYTES]), 2**RICE_BITS)
    bits = np.unpackbits(np.frombuffer(payload[HEADER_BYTES:], np.uint8))
    shapes_at = count * _level_bits(scheme)
    remainders_at = shapes_at + count * rows * encoding.bits
    quotients_at = remainders_at + count * rice
    [stops] = bits[quotients_at:].nonzero()
    if len(stops) != count or not count:
        raise ProtocolError(f"the payload does not hold the {count} tiles that it announces")
    numbers = _ungapped(
        (_gaps(stops) << rice) + _from_bits(bits[remainders_at:quotients_at], count)
    )
    if numbers[-1] >= encoding.block_frames * encoding.bands:
        raise ProtocolError("a tile lies outside its block")
    values = dequantise(_from_bits(bits[shapes_at:remainders_at], count * rows), encoding.bits)
    if encoding.bits == FLOAT_BITS and not np.abs(values).max() <= rows + 8:
        raise ProtocolError("a tile's values are out of range")  # far above any unit-RMS shape
    rms = scheme.levels[_from_bits(bits[:shapes_at], count)]
    return Tiles(numbers, rms, values.reshape(count, rows) * rms[:, None])


@cache
def _level_bits(scheme: Tiling) -> int:
    return (len(scheme.levels) - 1).bit_length()


@cache
def _level_edges(scheme: Tiling) -> Floats:
    return midpoints(scheme.levels)


def _gaps(ascending: Integers) -> Integers:
    gaps = ascending.copy()
    gaps[1:] -= ascending[:-1] + 1
    return gaps


def _ungapped(gaps: Integers) -> Integers:
    return np.asarray(np.add.accumulate(gaps + 1) - 1)


def _rice(count: int, last: int) -> int:
    """The Rice parameter for so many numbers up to `last`: about log₂ of their mean gap."""
    return max((last + 1 - count) // (count + 1), 1).bit_length() - 1


def _to_bits(codes: Integers, width: int) -> Integers:
    """The lowest bits of each code, `(codes, width)`, the highest of them first."""
    if width > 8:
        return np.hstack([_to_bits(codes >> 8, width - 8), _to_bits(codes, 8)])
    return _byte_bits(width).take(codes.astype(np.uint8, copy=False), axis=0)


@cache
def _byte_bits(width: int) -> Integers:
    return np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)[:, 8 - width :].copy()


def _from_bits(bits: Integers, count: int) -> Integers:
    width = len(bits) // count
    return np.asarray(bits.reshape(count, width).dot(_place_values(width)), np.int64)


@cache
def _place_values(width: int) -> Floats:
    """As floats, for which the product is quickest. A double holds 32 bits exactly."""
    return 2.0 ** np.arange(width - 1, -1, -1)
