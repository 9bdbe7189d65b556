"""The default frequency stage: SBL undoes each tile's projection, jointly over the nodes."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from fusion_center.localization.compiled import inlined, invert, kernel
from fusion_center.stages import Spectra, Spectrum, Window
from protocol.arrays import Complexes, Floats, Integers
from protocol.codec.encoding import Encoding
from protocol.codec.matrix import bin_signs, matrix_numbers, sensing_matrices
from protocol.codec.quantiser import distortion
from protocol.codec.tiles import Tiles

PRIOR_NODES = 2.0  # a flat spectrum counts as this many nodes, so that two cannot overfit a tile
LEAST_NOISE = 1e-3  # keeps Ξ invertible when the values are exact
ROUNDING = 1e-9  # of the largest eigenvalue: one that is nearer to it is equal


@dataclass(frozen=True)
class TileSbl:
    """Equation (21) for each tile, with one variance for each bin that all its senders share.

    With no rounds the variances stay flat, and this is plain back-projection. In a window that is
    not aligned, each node's tile stands alone.
    """

    rounds: Annotated[int, Field(ge=0, le=100)] = 1

    def __call__(self, window: Window) -> Spectra:
        encoding, frequencies_hz = window.encoding, window.encoding.frequencies_hz
        sent = {channel: tiles for channel, tiles in window.tiles.items() if tiles}
        values = np.zeros((len(sent), window.frames, len(frequencies_hz)), np.complex64)
        power = np.zeros(len(frequencies_hz))
        if sent:
            tiles = Tiles.join([(0, each) for each in sent.values()])
            _recover(
                _projection(encoding),
                tiles.numbers,
                matrix_numbers(encoding, window.first_frame, tiles.numbers),
                np.arange(len(sent)).repeat([*map(len, sent.values())]),
                tiles.levels,
                tiles.values,
                np.array([bin_signs(encoding, window.packets[c][0].stream) for c in sent]),
                tiles.numbers.argsort(kind="stable"),
                self.rounds,
                window.is_aligned,
                values.reshape(len(sent), -1, encoding.tile_bins),
                power,
            )
        channels = np.array([*sent], int)
        return Spectra(encoding, channels, frequencies_hz, values, Spectrum(frequencies_hz, power))


class _Projection(NamedTuple):
    """The blocks of Φ over the noise variance σ², with ΦᵀΦ/σ² written as s·I − NNᵀ.

    Orthonormal rows leave N as few columns as Φ drops, so Woodbury's identity inverts little.
    """

    matched: Floats  # `(blocks, rows, columns)`: Φ/σ², with the quantiser's shrinkage undone
    largest: float  # s
    lacking: Floats  # `(blocks, rank, columns)`: Nᵀ


@lru_cache(maxsize=8)
def _projection(encoding: Encoding) -> _Projection:
    matrices, error = sensing_matrices(encoding), distortion(encoding.bits)
    matrices = matrices / np.sqrt(np.mean(matrices**2, (1, 2), keepdims=True) * encoding.columns)
    noise = max(error / (1 - error), LEAST_NOISE)
    eigenvalues, axes = np.linalg.eigh(matrices.mT @ matrices / noise)
    largest = float(eigenvalues.max())
    rank = np.count_nonzero(eigenvalues.min(axis=0) < largest * (1 - ROUNDING))
    lacking = (axes * np.sqrt(largest - eigenvalues)[:, None]).mT[:, :rank]
    return _Projection(matrices / (noise * (1 - error)), largest, lacking.copy())


@kernel
def _recover(
    projection: _Projection,
    numbers: Integers,
    blocks: Integers,
    senders: Integers,
    levels: Floats,
    data: Floats,
    signs: Floats,
    order: Integers,
    rounds: int,
    is_aligned: bool,
    values: Complexes,
    power: Floats,
) -> None:
    """Write the posterior means of the tiles into `values`, and add them to the `power` by bin."""
    (channels, bands, bins), (_, rank, columns) = signs.shape, projection.lacking.shape
    matched, means = np.empty((channels, columns)), np.empty((channels, columns))
    variances, diagonal, posterior = np.empty(columns), np.empty(columns), np.empty(columns)
    scaled, solved, core = np.empty((rank, columns)), np.empty((rank, columns)), np.eye(rank)
    stop = 0
    while stop < len(order):
        start, number, block = stop, numbers[order[stop]], blocks[order[stop]]
        stop += 1
        while is_aligned and stop < len(order) and numbers[order[stop]] == number:
            stop += 1
        count = stop - start
        if is_aligned and count < 2:  # a tile that one node sent has no timing in it
            continue
        for m in range(count):
            tile = order[start + m]
            for k in range(columns):
                matched[m, k] = 0
            for row in range(data.shape[1]):
                value = data[tile, row] / levels[tile]
                for k in range(columns):
                    matched[m, k] += value * projection.matched[block, row, k]
        variances[:] = 1
        for turn in range(rounds + 1):
            for k in range(columns):
                diagonal[k] = 1 / (projection.largest + 1 / variances[k])
            _woodbury(diagonal, projection.lacking[block], core, scaled, solved, posterior)
            _posterior_means(diagonal, scaled, solved, matched, count, means)
            for k in range(0, columns if turn < rounds else 0, 2):  # a bin's two parts share γ
                observed = 0.0
                for m in range(count):
                    observed += means[m, k] ** 2 + means[m, k + 1] ** 2
                expected = 2 * variances[k] - posterior[k] - posterior[k + 1]
                ratio = observed / max(expected, 1e-9)  # a user's matrix may leave a bin out
                variances[k] *= math.sqrt((ratio + PRIOR_NODES) / (count + PRIOR_NODES))
                variances[k + 1] = variances[k]
        for m in range(count):
            tile, band, total = order[start + m], number % bands, 1e-12
            for k in range(columns):
                total += means[m, k] ** 2
            for k in range(bins):
                real, imaginary = means[m, 2 * k], means[m, 2 * k + 1]
                gain = signs[senders[tile], band, k] * levels[tile] * math.sqrt(bins / total)
                values[senders[tile], number, k] = complex(gain * real, gain * imaginary)
                power[band * bins + k] += real**2 + imaginary**2


@inlined
def _woodbury(
    diagonal: Floats, lacking: Floats, core: Floats, scaled: Floats, solved: Floats, own: Floats
) -> None:
    """The posterior covariance as diag(`diagonal`) + `scaled`ᵀ·`solved`, and its `own` diagonal."""
    rank, columns = lacking.shape
    for i in range(rank):
        for k in range(columns):
            scaled[i, k], solved[i, k] = lacking[i, k] * diagonal[k], 0
        for j in range(rank):
            total = 1.0 if i == j else 0.0
            for k in range(columns):
                total -= scaled[i, k] * lacking[j, k]
            core[i, j] = total
    invert(core)
    for k in range(columns):
        own[k] = diagonal[k]
    for i in range(rank):
        for j in range(rank):
            for k in range(columns):
                solved[i, k] += core[i, j] * scaled[j, k]
        for k in range(columns):
            own[k] += scaled[i, k] * solved[i, k]


@inlined
def _posterior_means(
    diagonal: Floats, scaled: Floats, solved: Floats, matched: Floats, count: int, means: Floats
) -> None:
    rank, columns = scaled.shape
    for m in range(count):
        for k in range(columns):
            means[m, k] = diagonal[k] * matched[m, k]
        for i in range(rank):
            total = 0.0
            for k in range(columns):
                total += solved[i, k] * matched[m, k]
            for k in range(columns):
                means[m, k] += total * scaled[i, k]
