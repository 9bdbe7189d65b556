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
FLUSH_M = 0.05  # so near a surface, its echo is one with the direct sound and adds to it
NEAR_M = 0.6  # up to here, its echo is a rival to the direct sound

PAIRS = np.triu_indices(4)


class Constants(NamedTuple):
    """What `sonomesh.studies.plan_fit` fits, and `sonomesh study plan` checks on other rooms."""

    onset_gain: float = 51.5  # nodes send onsets, whose DRR is so many times that of steady sound
    flush_gain: float = 1.09  # on the DRR, for a wall or the ceiling within `FLUSH_M`
    near_gain: float = 0.873  # and for one within `NEAR_M`
    echo_weight: float = 0.00102  # what echoes tell along any axis, against one clear microphone
    hit_bias: float = 0.3  # in log odds
    hit_per_weight: float = 2.74  # log odds, by the logarithm
    hit_per_dop: float = -0.853
    error_m: float = 0.0223  # a hit's median error at a DOP of 1
    error_exponent: float = 0.326


FITTED = Constants()


class Acoustics(NamedTuple):
    """One room, the sources' z in metres if the solver is told it, and the RT60 in seconds."""

    room: Room
    height: float | None = None
    rt60_s: float = RT60_S


class Paths(NamedTuple):
    """From each talker to each microphone: all that no fitted constant enters.

    `ratios` is the DRR of steady sound, `(microphones, talkers)`, and `x`, `y` and `z` are the
    direction. `flush` and `near` count such surfaces at each microphone, `(microphones, 1)`.
    """

    ratios: Floats
    x: Floats
    y: Floats
    z: Floats
    flush: Floats
    near: Floats

    @classmethod
    def of(cls, acoustics: Acoustics, microphones: Floats, talkers: Talkers) -> Self:
        """Only the room's own corners hide a microphone here."""
        room, _, rt60_s = acoustics
        rays = microphones.T[:, :, None] - talkers.positions.T[:, None]
        distances_m = np.linalg.norm(rays, axis=0).clip(SAME_POSITION_M)
        x, y, z = rays / distances_m
        ahead = x * np.cos(talkers.facings) + y * np.sin(talkers.facings)
        directivity = 10 ** (-BEHIND_HEAD_DB / 10 * (np.arccos(ahead.clip(-1, 1)) / np.pi) ** 1.5)
        # The square of the critical distance, where direct and reverberant sound are equal.
        critical_m2 = SABINE_S_M * room.region.floor.area * room.ceiling_m / rt60_s / (16 * np.pi)
        is_free = ~_behind_walls(room, microphones, talkers)
        to_wall_m = room.region.floor.boundary.distance(shapely.points(microphones[:, :2]))
        gaps_m = np.column_stack([to_wall_m, room.ceiling_m - microphones[:, 2]]).round(3)
        flush, within = ((gaps_m <= m).sum(axis=1, keepdims=True) for m in (FLUSH_M, NEAR_M))
        ratios = is_free * directivity * critical_m2 / distances_m**2
        return cls(ratios, x, y, z, flush, within - flush)

    def information(self, hidden: Flags, constants: Constants = FITTED) -> Floats:
        """As `information`, with these `(microphones, talkers)` hidden."""
        surfaces = constants.flush_gain**self.flush * constants.near_gain**self.near
        ratios = constants.onset_gain * surfaces * self.ratios
        weights = ratios / (1 + ratios) * ~hidden
        gradient = (self.x, self.y, self.z, 1)
        return np.array([weights * gradient[i] * gradient[j] for i, j in zip(*PAIRS, strict=True)])


def information(acoustics: Acoustics, microphones: Floats, talkers: Talkers) -> Floats:
    """Each microphone's Fisher information on each talker's position and time of emission.

    It is w·g·gᵀ, where g is the direction to the microphone and then 1. The result holds the upper
    triangles, `(10, microphones, talkers)`, and that of several microphones is their sum.
    """
    return Paths.of(acoustics, microphones, talkers).information(talkers.hidden(microphones))


class Prediction(NamedTuple):
    """For each talker: the sum of the microphones' weights, and the DOP."""

    weight: Floats
    dop: Floats
    constants: Constants

    @classmethod
    def of(cls, acoustics: Acoustics, summed: Floats, constants: Constants = FITTED) -> Self:
        """From `information` that is summed over the microphones, `(10, ...)`."""
        xx, xy, xz, x, yy, yz, y, zz, z, weight = summed
        echoes = constants.echo_weight
        weight = weight + echoes
        # The Schur complement takes out the unknown time. The DOP² is the trace of its inverse.
        xx, yy, zz = (echoes + uu - u * u / weight for uu, u in ((xx, x), (yy, y), (zz, z)))
        xy, xz, yz = xy - x * y / weight, xz - x * z / weight, yz - y * z / weight
        across = xx * yy - xy**2
        if acoustics.height is not None:
            return cls(weight, np.sqrt((xx + yy) / across), constants)
        determinant = zz * across - xx * yz**2 - yy * xz**2 + 2 * xy * xz * yz
        cofactors = across + (xx + yy) * zz - xz**2 - yz**2
        return cls(weight, np.sqrt(cofactors / determinant), constants)

    @property
    def hit(self) -> Floats:
        """The probability of a position within 0.2 m."""
        weight, dop, constants = self
        evidence = constants.hit_per_weight * np.log(weight) + constants.hit_per_dop * np.log(dop)
        return np.asarray(expit(constants.hit_bias + evidence))

    @property
    def error_m(self) -> Floats:
        """The median error of such a position."""
        return np.asarray(self.constants.error_m * self.dop**self.constants.error_exponent)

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
