"""A grid posterior over the source's position on the floor and the head's true size."""

import math

import numpy as np
from scipy import fft, ndimage, special

from binaural_robot.bearing import DIRECTIONS, SIZES
from binaural_robot.belief import Belief, moments
from binaural_robot.geometry import Floor, Pose, azimuth_distance
from protocol.arrays import Floats

CELLS = 160**2  # 6 cm each in a room of 10 m by 10 m
WALL_SHARE = 0.08  # of the room's shorter side, within which a source is less likely
AT_WALL = 0.03  # how much less
SIZE_SIGMA = 0.05
LEAST_PROBABILITY = 1e-20  # no cell is ruled out for good
BEARING_RAD = math.radians(0.5)  # the error that no sharpness of the match takes away
BLURS_RAD = BEARING_RAD * 2.0 ** np.arange(6)  # a cell near the head spans many directions
BLUR_GAINS = np.exp(-(np.outer(BLURS_RAD, np.arange(DIRECTIONS // 2 + 1)) ** 2) / 2)


class Grid:
    def __init__(self, room: Floor) -> None:
        self._shape = [round(side * math.sqrt(CELLS / (room[0] * room[1]))) for side in room]
        cell = np.divide(room, self._shape)
        self.cell_m = float(cell.max())
        points = (np.indices(self._shape).reshape(2, -1).T + 0.5) * cell
        self.points = np.asfortranarray(points, np.float32)
        inside = np.minimum(points, room - points).min(axis=1) / (WALL_SHARE * min(room))
        prior = AT_WALL + special.expit(8 * (inside - 1))
        sizes = np.exp(-(((SIZES - 1) / SIZE_SIGMA) ** 2) / 2)
        self._posterior = np.outer(sizes, prior).astype(np.float32)
        self.update(np.ones(1))

    def update(self, likelihood: Floats) -> None:
        """Multiply by a likelihood for each point, or for each size and point."""
        self._posterior *= likelihood
        self._posterior /= self._posterior.sum()
        np.maximum(self._posterior, LEAST_PROBABILITY, out=self._posterior)
        self._marginal = self._posterior.sum(axis=0, dtype=float)
        live = self._marginal > 1e-10
        position, covariance = moments(self.points[live].astype(float), self._marginal[live])
        self.belief = Belief(position, covariance + self.cell_m**2 / 12 * np.eye(2))

    def update_by_azimuth(self, likelihood: Floats, pose: Pose) -> None:
        """Multiply by a likelihood `(SIZES, DIRECTIONS)` of the azimuth from this pose."""
        blurred = fft.irfft(fft.rfft(likelihood)[:, None] * BLUR_GAINS).astype(np.float32)
        azimuths, distances_m = azimuth_distance(np.array(pose, np.float32), self.points)
        spans = self.cell_m / 2 / BEARING_RAD / np.maximum(distances_m, 1e-3)
        blurs = np.clip(np.log2(spans) + 0.5, 0, len(BLURS_RAD) - 1).astype(int)
        directions = np.rint(azimuths * (DIRECTIONS / math.tau)).astype(int) % DIRECTIONS
        self.update(blurred.reshape(len(SIZES), -1).take(blurs * DIRECTIONS + directions, axis=1))

    def spread(self, sigma_m: float) -> None:
        """Diffuse the posterior by this standard deviation, for the odometry's drift."""
        floors = self._posterior.reshape(-1, *self._shape)
        floors = ndimage.gaussian_filter(floors, sigma_m / self.cell_m, truncate=3, axes=(1, 2))
        self._posterior = floors.reshape(len(SIZES), -1)

    def samples(self, count: int, random: np.random.Generator) -> Floats:
        totals = self._marginal.cumsum()
        cells = totals.searchsorted((np.arange(count) + random.random()) / count * totals[-1])
        within = random.uniform(-self.cell_m / 2, self.cell_m / 2, (count, 2))
        return np.asarray(self.points[random.permutation(cells)] + within)
