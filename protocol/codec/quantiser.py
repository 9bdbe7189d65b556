"""Scalar quantisers for the unit-variance Gaussian values that a projection gives."""

from functools import cache
from statistics import NormalDist

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.codec.encoding import FLOAT_BITS

LLOYD_MAX = {1: (-0.7979, 0.7979), 2: (-1.5104, -0.4528, 0.4528, 1.5104)}
LLOYD_MAX_DISTORTION = {1: 0.3634, 2: 0.1175}


@cache
def _points(bits: int) -> Floats:
    if bits in LLOYD_MAX:
        return np.array(LLOYD_MAX[bits], np.float32)
    # With many points the best density is the cube root of the signal's (Panter and Dite).
    density = NormalDist(sigma=3**0.5)
    return np.array([density.inv_cdf((i + 0.5) / 2**bits) for i in range(2**bits)], np.float32)


def midpoints(points: Floats) -> Floats:
    """Between the ascending `points`. Their `searchsorted` gives the nearest point's index."""
    return (points[:-1] + points[1:]) / 2


@cache
def _edges(bits: int) -> Floats:
    return midpoints(_points(bits))


def quantise(values: Floats, bits: int) -> Integers:
    if bits == FLOAT_BITS:
        return values.astype(np.float32).view(np.uint32)
    if bits in LLOYD_MAX:  # comparing with so few edges is quicker than a binary search
        return np.asarray(np.add.reduce(_edges(bits)[:, None] < values, dtype=np.uint8))
    return _edges(bits).searchsorted(values)


def dequantise(codes: Integers, bits: int) -> Floats:
    if bits == FLOAT_BITS:
        return codes.astype(np.uint32).view(np.float32)
    return _points(bits).take(codes)


def distortion(bits: int) -> float:
    """The quantiser's mean squared error."""
    return LLOYD_MAX_DISTORTION.get(bits, 2.72 * 4.0**-bits)
