"""The shared Gaussian matrix, which every machine derives from the seed."""

from functools import lru_cache

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.codec.encoding import Encoding

FRAME_STRIDE = 5  # shares no factor with the number of blocks, so each band meets every block


def standard_normal(seed: int, count: int) -> Floats:
    """Box–Muller on PCG64's integers, which numpy keeps across versions; its normals may change."""
    integers = np.random.PCG64(seed).random_raw(2 * count) >> np.uint64(11)
    radius, angle = ((integers + 0.5) / 2**53).reshape(count, 2).T
    return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))


@lru_cache(maxsize=8)
def sensing_matrices(encoding: Encoding) -> Floats:
    """The blocks of Φ, `(blocks, rows, columns)`: Gaussian, with the rows made orthonormal."""
    if encoding.matrix is not None:
        matrices = np.array([encoding.matrix])
    else:
        blocks = encoding.scheme.matrix_blocks
        draws = standard_normal(encoding.matrix_seed, blocks * encoding.rows * encoding.columns)
        q, r = np.linalg.qr(draws.reshape(blocks, encoding.rows, encoding.columns).mT)
        # With a positive diagonal this is Gram–Schmidt, whichever LAPACK computes it.
        matrices = q.mT * np.sign(np.diagonal(r, axis1=1, axis2=2))[..., None]
    matrices.flags.writeable = False
    return matrices


def matrix_numbers(encoding: Encoding, first_frame: int, tile_numbers: Integers) -> Integers:
    """Which block of Φ projects each tile."""
    frames, bands = np.divmod(tile_numbers, encoding.bands)
    blocks = encoding.scheme.matrix_blocks if encoding.matrix is None else 1
    return np.asarray((FRAME_STRIDE * (first_frame + frames) + bands) % blocks)


@lru_cache(maxsize=256)
def bin_signs(encoding: Encoding, stream: int) -> Floats:
    """A stream's own ±1 for each bin, `(bands, tile_bins)`.

    A projection smears a tile's bins into each other. Smeared alike at every node, they would
    look like a sound that reaches all microphones at once.
    """
    bits = np.random.PCG64(stream).random_raw(encoding.bands * encoding.tile_bins) & np.uint64(1)
    signs = 1 - 2 * bits.astype(np.float32).reshape(encoding.bands, encoding.tile_bins)
    signs.flags.writeable = False
    return signs


def fingerprint(encoding: Encoding) -> float:
    """A number that two machines share, up to rounding, only if they share the matrix."""
    entries = sensing_matrices(encoding).ravel()
    return float(entries @ np.cos(np.arange(entries.size)))
