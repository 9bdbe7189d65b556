"""The default frequency stage: SBL undoes each tile's projection, jointly over the nodes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fusion_center import sbl
from fusion_center.stages import Spectra, Spectrum, Window
from protocol.arrays import Floats, Integers
from protocol.codec.matrix import bin_signs, matrix_numbers, sensing_matrices
from protocol.codec.quantiser import distortion

PRIOR_NODES = 2.0  # a flat spectrum counts as this many nodes, so that two cannot overfit a tile
LEAST_NOISE = 1e-3  # keeps Ξ invertible when the values are exact


@dataclass(frozen=True)
class TileSbl:
    """Equation (21) for each tile, with one variance for each bin that all its senders share.

    With no rounds the variances stay flat, and this is plain back-projection.
    """

    rounds: Annotated[int, Field(ge=0, le=100)] = 1

    def __call__(self, window: Window) -> Spectra:
        encoding = window.encoding
        channels = np.array([channel for channel, tiles in window.tiles.items() if tiles], int)
        shape = (window.frames * encoding.bands, len(channels))
        levels = np.zeros(shape, np.float32)
        data = np.zeros((*shape, encoding.rows), np.float32)
        signs = np.ones((len(channels), encoding.bands, encoding.tile_bins), np.float32)
        for column, channel in enumerate(channels):
            tiles = window.tiles[channel]
            levels[tiles.numbers, column] = tiles.levels
            data[tiles.numbers, column] = tiles.values / tiles.levels[:, None]
            signs[column] = bin_signs(encoding, window.packets[channel][0].stream)

        senders = np.count_nonzero(levels, axis=1)
        shared = np.flatnonzero(senders >= 2)  # a tile that one node sent has no timing in it
        blocks = matrix_numbers(encoding, window.first_frame, shared)
        matrices = sensing_matrices(encoding).astype(np.float32)
        matrices /= np.sqrt(np.mean(matrices**2, axis=(1, 2), keepdims=True) * encoding.columns)
        error = distortion(encoding.bits)
        noise = max(error / (1 - error), LEAST_NOISE)
        recovered = self._recover(matrices, blocks, data[shared].mT / (1 - error), noise)

        bins = np.ascontiguousarray(recovered.transpose(2, 0, 1)).view(np.complex64)
        power = bins.real**2 + bins.imag**2 + 1e-12
        bins *= levels[shared].T[..., None] / np.sqrt(power.mean(axis=2, keepdims=True))
        values = np.zeros((len(channels), shape[0], encoding.tile_bins), np.complex64)
        values[:, shared] = bins * signs[:, shared % encoding.bands]
        values = values.reshape(len(channels), window.frames, len(encoding.frequencies_hz))
        found = np.zeros((encoding.bands, encoding.tile_bins))
        np.add.at(found, shared % encoding.bands, power.sum(axis=0))
        spectrum = Spectrum(encoding.frequencies_hz, found.ravel())
        return Spectra(encoding, channels, encoding.frequencies_hz, values, spectrum)

    def _recover(self, matrices: Floats, blocks: Integers, data: Floats, noise: float) -> Floats:
        """The posterior mean `(tiles, columns, channels)` of data `(tiles, rows, channels)`."""
        flat = np.ones(matrices.shape[2], np.float32)
        inverse = np.linalg.inv(sbl.model_covariance(matrices, flat, noise))[blocks]
        matrices, variances = matrices[blocks], np.tile(flat, (len(blocks), 1))
        weight = (data[:, 0] != 0).sum(axis=1, keepdims=True, dtype=np.float32) + PRIOR_NODES
        for _ in range(self.rounds):
            sums = np.stack(sbl.update_sums(matrices, inverse, data))
            observed, expected = sums[..., 0::2] + sums[..., 1::2]  # a bin's two parts share γ
            expected[expected == 0] = 1  # a user's matrix may leave a bin out
            variances *= np.sqrt((observed / expected + PRIOR_NODES) / weight).repeat(2, axis=1)
            inverse = np.linalg.inv(sbl.model_covariance(matrices, variances, noise))
        return sbl.posterior_mean(matrices, variances, inverse, data)
