"""Scalar quantisers for the unit-variance Gaussian values that a projection gives."""

from functools import cache
from statistics import NormalDist

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.codec.encoding import FLOAT_BITS

LLOYD_MAX = {1: (-0.7979, 0.7979), 2: (-1.5104, -0.4528, 0.4528, 1.5104)}
LLOYD_MAX_DISTORTION = {1: 0.3634, 2: 0.1175}
FEW_EDGES = 15  # comparing a value with so many is quicker than a binary search


@cache
def _points(bits: int) -> Floats:
    if bits in LLOYD_MAX:
        return np.array(LLOYD_MAX[bits], np.float32)
    # With many points the best density is the cube root of the signal's (Panter and Dite).
    density = NormalDist(sigma=3**0.5)
    return np.array([density.inv_cdf((i + 0.5) / 2**bits) for i in range(2**bits)], np.float32)


def nearest(values: Floats, points: Floats) -> Integers:
    """The index of the nearest of the ascending `points`."""
    edges = (points[:-1] + points[1:]) / 2
    if len(edges) > FEW_EDGES:
        return edges.searchsorted(values)
    return np.asarray(np.less.outer(edges, values).sum(axis=0, dtype=np.uint8))


def quantise(values: Floats, bits: int) -> Integers:
    if bits == FLOAT_BITS:
        return values.astype(np.float32).view(np.uint32)
    return nearest(values, _points(bits))


def dequantise(codes: Integers, bits: int) -> Floats:
    if bits == FLOAT_BITS:
        return codes.astype(np.uint32).view(np.float32)
    return _points(bits).take(codes)


def distortion(bits: int) -> float:
    """The quantiser's mean squared error."""
    return LLOYD_MAX_DISTORTION.get(bits, 2.72 * 4.0**-bits)
