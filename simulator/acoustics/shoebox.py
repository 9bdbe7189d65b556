"""Impulse responses of a shoebox room, by the image-source method (Allen and Berkley, 1979).

An image of order n at distance d adds (1 − α)^(n/2) / d at time d / c; α is by Sabine's formula.
pyroomacoustics finds the early images and draws them between samples. Its full model is slow for
the half million late ones, so those come from a plain lattice and land on the nearest sample.
"""

import math

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.simulation import Point
from simulator.pyroom import pra
from simulator.scene.config import Scene

EARLY_ORDER = 6  # 377 images: every echo that stands out from the reverberation
LENGTH_IN_RT60 = 1.5  # a shoebox rings longer than Sabine says, along its axes
NEAREST_M = 0.05  # a source has a size: it gets no louder inside this distance
SINC_TAPS = pra.constants.get("frac_delay_length")
# The late images are all positive and pile up at 0 Hz; pyroomacoustics removes that the same way.
HIGH_PASS = signal.butter(2, 10.0, "highpass", fs=SAMPLE_RATE, output="sos")


class Shoebox:
    """Responses `(channels, length)` at a scene's true microphones. Sample 0 is the emission.

    The source is omnidirectional, or a cardioid `facing` one way. The microphones are where they
    stand at `time_s`.
    """

    def __init__(self, scene: Scene, facing: Point | None = None, time_s: float = 0.0) -> None:
        self.size, self._facing = scene.floor_plan.region.bounds[1], facing
        self.microphones = scene.true_microphones(time_s)
        speed_of_sound = scene.speed_of_sound
        self.samples_per_m = SAMPLE_RATE / speed_of_sound
        self._absorption, self._order = 1.0, 0
        if scene.rt60_s:
            walls = pra.inverse_sabine(scene.rt60_s, self.size, speed_of_sound)
            self._absorption, self._order = walls
        reach_m = np.linalg.norm(self.size) + LENGTH_IN_RT60 * scene.rt60_s * speed_of_sound
        self.length = int(reach_m * self.samples_per_m) + SINC_TAPS

    def response(self, position: Floats) -> Floats:
        return self.early(position) + self.late(position)

    def direct(self, positions: Floats) -> tuple[Floats, Floats]:
        """The delays in samples and the gains, `(channels, points)`, of the straight paths."""
        return self._arrivals(self.microphones[:, None] - positions)

    def coloured(self, sound: Floats, position: Floats) -> Floats:
        """`(channels, samples)`: a straight path through a bare room filters nothing."""
        return np.broadcast_to(sound, (len(self.microphones), len(sound)))

    def early(self, position: Floats, first_order: int = 0) -> Floats:
        """The images from `first_order` to `EARLY_ORDER`; order 0 is the source itself."""
        shoebox = pra.ShoeBox(
            self.size,
            fs=SAMPLE_RATE,
            materials=pra.Material(float(self._absorption)),
            max_order=min(self._order, EARLY_ORDER),
        )
        shoebox.add_source(np.clip(position, 1e-4, self.size - 1e-4))  # it refuses one on a wall
        shoebox.add_microphone(self.size / 2)  # in a shoebox, every point sees the same images
        shoebox.image_source_model()
        found = shoebox.sources[0]
        mirroring = 1 - 2 * (found.orders_xyz.T % 2)
        rays = (self.microphones[:, None] - found.images.T) * mirroring
        delays, gains = self._arrivals(rays)
        gains = gains * found.damping[0] * (found.orders >= first_order)

        lead = SINC_TAPS // 2  # each sinc begins this long before its arrival
        length = max(self.length, int(delays.max()) + SINC_TAPS) + SINC_TAPS
        responses = np.zeros((len(self.microphones), length), np.float32)
        times_s = ((delays + lead) / SAMPLE_RATE).astype(np.float32, order="C")
        table_steps = pra.constants.get("sinc_lut_granularity")
        for row in zip(responses, times_s, gains.astype(np.float32, order="C"), strict=True):
            pra.libroom.rir_builder(*row, SAMPLE_RATE, SINC_TAPS, table_steps, 1)
        return responses[:, lead : lead + self.length]

    def late(self, position: Floats) -> Floats:
        """The images past `EARLY_ORDER`, one plane of the lattice at a time."""
        channels = len(self.microphones)
        responses = np.zeros((channels, self.length + 1), np.float32)  # the last takes the overrun
        if self._order <= EARLY_ORDER:
            return responses[:, :-1]

        # Squared distances and projections on `facing` are sums of one term for each axis.
        cells = np.arange(-self._order, self._order + 1)
        odd = cells[:, None] % 2
        mirroring = 1 - 2 * odd
        images = (cells[:, None] + odd) * self.size + mirroring * position
        rays = (self.microphones[:, None] - images) * mirroring  # (channels, cells, 3)
        squares = np.square(rays, dtype=np.float32)
        forward = (rays * _unit(self._facing or (1, 0, 0))).astype(np.float32)

        # With the (y, z) cells sorted by order, the late images of each plane are one slice.
        orders = np.add.outer(abs(cells), abs(cells)).ravel()
        nearest_m = np.maximum(abs(cells[:, None]) - 1, 0) * self.size  # to any image in a cell
        reach_m = self.length / self.samples_per_m  # in a hall, most cells lie beyond it
        heard = np.flatnonzero(np.hypot.outer(*nearest_m.T[1:]) < reach_m)
        heard = heard[orders[heard].argsort()]
        (y, z), orders = np.divmod(heard, len(cells)), orders[heard]
        plane_squares = squares[:, y, 1] + squares[:, z, 2]
        plane_forward = forward[:, y, 1] + forward[:, z, 2]
        reflection = float(np.sqrt(1 - self._absorption))
        plane_damping = (reflection**orders).astype(np.float32)
        row_starts = np.arange(channels)[:, None] * responses.shape[1]
        for x in np.flatnonzero(nearest_m[:, 0] < reach_m):
            x_order = abs(int(cells[x]))
            limits = [EARLY_ORDER - x_order, self._order - x_order]
            late = slice(*orders.searchsorted(limits, side="right"))
            distances = np.sqrt(plane_squares[:, late] + squares[:, x, :1])
            gains = plane_damping[late] * reflection**x_order / distances
            if self._facing is not None:
                gains *= _cardioid((plane_forward[:, late] + forward[:, x, :1]) / distances)
            samples = np.minimum(distances * self.samples_per_m + 0.5, self.length).astype(np.intp)
            np.add.at(responses.ravel(), (samples + row_starts).ravel(), gains.ravel())
        return signal.sosfiltfilt(HIGH_PASS, responses[:, :-1]).astype(np.float32)

    def _arrivals(self, rays: Floats) -> tuple[Floats, Floats]:
        """Delays and gains of paths, each given as it leaves the source, with its whole length."""
        distances = np.linalg.norm(rays, axis=-1)
        gains = 1 / np.maximum(distances, NEAREST_M)
        if self._facing is not None:
            gains *= _cardioid(rays @ _unit(self._facing) * gains)
        return distances * self.samples_per_m, gains


def _cardioid(cosines: Floats) -> Floats:
    return (1 + cosines) / 2


def _unit(direction: Point) -> Floats:
    return np.asarray(np.divide(direction, math.hypot(*direction)))
