"""Predicts the default solver's chance of a hit, and its error, from the geometry alone.

Each microphone gets a weight from its direct-to-reverberant ratio (DRR). The weights' sum says
whether the true peak stands out, and the dilution of precision (DOP) how sharp it is.
"""

from typing import NamedTuple, Self

import numpy as np
import shapely
from scipy.special import expit

from protocol.arrays import Flags, Floats
from protocol.room import SAME_POSITION_M, Room
from sonomesh.planning.talkers import Talkers

RT60_S = 0.5  # of a furnished room
SABINE_S_M = 0.161  # RT60 is this times the volume over the absorption area
BEHIND_HEAD_DB = 10.0  # how much weaker speech is there, at 1 to 2 kHz

# Fitted to 1,750 simulated furnished rooms, and checked on others by `sonomesh study plan`.
ONSET_GAIN = 41.0  # nodes send onsets, whose DRR is so many times that of steady sound
ECHO_WEIGHT = 0.002  # what the echoes tell along any axis, as a share of one clear microphone
HIT_BIAS, HIT_PER_WEIGHT, HIT_PER_DOP = 0.84, 2.68, -1.07  # log odds, by the logarithms of the two
ERROR_M, ERROR_EXPONENT = 0.0205, 0.39  # a hit's median error at a DOP of 1, and how it grows

PAIRS = np.triu_indices(4)


class Acoustics(NamedTuple):
    """One room, the sources' z in metres if the solver is told it, and the RT60 in seconds."""

    room: Room
    height: float | None = None
    rt60_s: float = RT60_S


def information(acoustics: Acoustics, microphones: Floats, talkers: Talkers) -> Floats:
    """Each microphone's Fisher information on each talker's position and time of emission.

    It is w·g·gᵀ, where g is the direction to the microphone and then 1. The result holds the upper
    triangles, `(10, microphones, talkers)`, and that of several microphones is their sum.
    """
    room, _, rt60_s = acoustics
    rays = microphones.T[:, :, None] - talkers.positions.T[:, None]
    distances_m = np.linalg.norm(rays, axis=0).clip(SAME_POSITION_M)
    x, y, z = rays / distances_m
    ahead = x * np.cos(talkers.facings) + y * np.sin(talkers.facings)
    directivity = 10 ** (-BEHIND_HEAD_DB / 10 * (np.arccos(ahead.clip(-1, 1)) / np.pi) ** 1.5)
    # The square of the critical distance, where direct and reverberant sound are equally strong.
    critical_m2 = SABINE_S_M * room.region.floor.area * room.ceiling_m / rt60_s / (16 * np.pi)
    ratios = ONSET_GAIN * directivity * critical_m2 / distances_m**2
    hidden = talkers.hidden(microphones) | _behind_walls(room, microphones, talkers)
    weights = ratios / (1 + ratios) * ~hidden
    gradient = (x, y, z, 1)
    return np.array([weights * gradient[i] * gradient[j] for i, j in zip(*PAIRS, strict=True)])


class Prediction(NamedTuple):
    """For each talker: the sum of the microphones' weights, and the DOP."""

    weight: Floats
    dop: Floats

    @classmethod
    def of(cls, acoustics: Acoustics, summed: Floats) -> Self:
        """From `information` that is summed over the microphones, `(10, ...)`."""
        xx, xy, xz, x, yy, yz, y, zz, z, weight = summed
        weight = weight + ECHO_WEIGHT
        # The Schur complement takes out the unknown time. The DOP² is the trace of its inverse.
        xx, yy, zz = (ECHO_WEIGHT + uu - u * u / weight for uu, u in ((xx, x), (yy, y), (zz, z)))
        xy, xz, yz = xy - x * y / weight, xz - x * z / weight, yz - y * z / weight
        across = xx * yy - xy**2
        if acoustics.height is not None:
            return cls(weight, np.sqrt((xx + yy) / across))
        determinant = zz * across - xx * yz**2 - yy * xz**2 + 2 * xy * xz * yz
        return cls(weight, np.sqrt((across + (xx + yy) * zz - xz**2 - yz**2) / determinant))

    @property
    def hit(self) -> Floats:
        """The probability of a position within 0.2 m."""
        evidence = HIT_PER_WEIGHT * np.log(self.weight) + HIT_PER_DOP * np.log(self.dop)
        return np.asarray(expit(HIT_BIAS + evidence))

    @property
    def error_m(self) -> Floats:
        """The median error of such a position."""
        return np.asarray(ERROR_M * self.dop**ERROR_EXPONENT)

    def averaged(self, each: int) -> Floats:
        """The hit rate and the hits' error over `each` talkers in turn, `(2, talkers / each)`."""
        hits, errors_m = self.hit.reshape(-1, each), self.error_m.reshape(-1, each)
        typical_m = np.exp(np.average(np.log(errors_m), axis=1, weights=hits))
        return np.array([hits.mean(axis=1), typical_m])


def predict(acoustics: Acoustics, microphones: Floats, talkers: Talkers) -> Prediction:
    """For `(microphones, 3)` together."""
    return Prediction.of(acoustics, summed_information(acoustics, microphones, talkers))


def summed_information(acoustics: Acoustics, microphones: Floats, talkers: Talkers) -> Floats:
    """`(10, talkers)`. It takes one microphone at a time, so that a hall's fit in memory."""
    each = (information(acoustics, one[None], talkers)[:, 0] for one in microphones)
    return sum(each, np.zeros((len(PAIRS[0]), len(talkers.positions))))


def _behind_walls(room: Room, microphones: Floats, talkers: Talkers) -> Flags:
    """`(microphones, talkers)`: whether the line between the two crosses a wall."""
    starts, ends = microphones[:, None, :2] @ [1, 1j], talkers.positions[:, :2] @ [1, 1j]
    corners, rim = np.array(room.outline), room.region.floor.convex_hull.boundary
    walls = np.stack([corners, np.roll(corners, -1, axis=0)], axis=1)
    is_inner = shapely.distance(rim, shapely.points(walls.mean(axis=1))) > SAME_POSITION_M
    behind = np.zeros((len(starts), len(ends)), bool)
    for a, b in walls[is_inner] @ [1, 1j]:
        start_m, end_m = (np.imag((point - a) * abs(b - a) / (b - a)) for point in (starts, ends))
        a_side, b_side = (np.imag((point - starts) * np.conj(ends - starts)) for point in (a, b))
        # A microphone that is on the wall faces the room.
        behind |= (start_m * end_m < 0) & (a_side * b_side < 0) & (abs(start_m) > SAME_POSITION_M)
    return behind
