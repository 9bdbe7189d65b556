"""The paper's grid of candidate positions, and how far to trust the best of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fusion_center import sbl
from fusion_center.stages import PowerMap, Source, Spectra
from protocol.arrays import Complexes, Flags, Floats
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.room import SAME_POSITION_M

MOST_STEERING_VALUES = 30_000_000  # points × microphones × frequencies: about 1 GB at work
ROUNDING = 1e-6  # of a step, so that 7 m counts as a multiple of 0.2 m
NEAR_M = 0.2  # a confidence is the probability of a source this near
MOST_EXPLAINED = 0.99  # of a frequency's power: no room fits the free-field model better
# Neighbouring bins repeat one partial, and echoes are alike at near microphones, so only this
# much of the evidence is new. Fitted on paper and office scenes, and rounded towards doubt.
INDEPENDENT_SHARE = 0.3
ECHO_SCORE = 2.5  # what echoes reach at a wrong point, where independent noise averages 1


@dataclass(frozen=True, eq=False)
class Grid:
    """Candidate source positions on multiples of a step: at the given height, or in 3-D.

    Attributes:
        axes: The x, y and z values in metres.
        step_m: Their spacing.
        inside: Which of `(x, y)` lie over the floor, `(nx, ny)`. By default all do.
    """

    axes: tuple[Floats, ...]
    step_m: float
    inside: Flags | bool = True

    @classmethod
    def over(cls, layout: Layout, step_m: float, values_per_point: int) -> Self:
        """The grid over a layout's search region.

        `values_per_point` is how many numbers the solver will hold for each point. A grid that
        would need more than 30 million in all raises `InputError`.
        """
        low, high = layout.bounds
        first, last = np.ceil(low / step_m - ROUNDING), np.floor(high / step_m + ROUNDING)
        points = math.prod(np.maximum(last - first + 1, 1))
        most = MOST_STEERING_VALUES // max(values_per_point, 32)
        if points > most:
            raise InputError(
                f"A grid of {step_m:g} m has {points:,.0f} points here and the solver has "
                f"memory for {most:,}: give the height, raise grid_m, or keep fewer frequencies."
            )
        axes = (
            np.arange(a, b + 1) * step_m if a < b else np.array([middle])
            for a, b, middle in zip(first, last, (low + high) / 2, strict=True)
        )
        x, y, z = (axis.round(9) for axis in axes)
        lowest = cls((x, y, z[:1]), step_m).points
        inside = layout.region.contains(lowest, SAME_POSITION_M).reshape(len(x), len(y))
        if not inside.any():
            raise InputError(f"No point of a {step_m:g} m grid lies in the room: lower grid_m.")
        return cls((x, y, z), step_m, inside)

    @cached_property
    def points(self) -> Floats:
        """All positions in the search region, `(points, 3)`, in metres."""
        return np.asarray(np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)[self._kept])

    def map(self, power: Floats) -> PowerMap:
        """The map of a power `(points,)` that is in the order of `points`; 0 outside."""
        x, y, z = self.axes
        whole = np.zeros(self._kept.shape, power.dtype)
        whole[self._kept] = power.ravel()
        return PowerMap(x, y, z, whole)

    def steering(self, layout: Layout, spectra: Spectra) -> Complexes:
        """Steering vectors exp(−j2πfτ) of the direct path, `(frequencies, channels, points)`."""
        offsets = layout.microphones[spectra.channels, None] - self.points
        delays_s = np.linalg.norm(offsets, axis=2) / layout.speed_of_sound
        phases = -2 * np.pi * spectra.frequencies_hz[:, None, None] * delays_s
        phases = phases.astype(spectra.values.real.dtype)
        return np.asarray(np.cos(phases) + 1j * np.sin(phases))

    @property
    def _kept(self) -> Flags:
        return np.broadcast_to(np.expand_dims(self.inside, -1), [len(axis) for axis in self.axes])


def assess(grid: Grid, best: int, steering: Complexes, data: Complexes) -> Source:
    """The grid point `best` as a source, given data `(frequencies, channels, 1)` of unit power.

    SBL's map has a sharp peak even for noise, so the confidence comes from the data. Each point
    competes with two cases that leave all points equally likely: the frame holds no direct
    sound, or it is the same at every microphone, as mains hum is.
    """
    hum = _evidence(np.ones_like(data), data) - np.log(len(grid.points))
    log_odds = np.logaddexp(np.logaddexp(0, hum), _evidence(steering, data))
    posterior = np.exp(log_odds - log_odds.max())
    posterior /= posterior.sum()
    offsets = grid.points - grid.points[best]
    near = np.linalg.norm(offsets, axis=1) <= NEAR_M + ROUNDING
    near_share_of_cell = min(1, np.pi * (NEAR_M / grid.step_m) ** 2)
    confidence = min(1.0, float(posterior[near].sum() * near_share_of_cell))
    covariance = (offsets.T * posterior) @ offsets + np.eye(3) * grid.step_m**2 / 12
    x, y, z = grid.points[best].tolist()
    doubt = None if confidence >= 0.5 else "other positions fit this short frame nearly as well"
    return Source((x, y, z), confidence, covariance, doubt=doubt)


def _evidence(steering: Complexes, data: Complexes) -> Floats:
    """The log odds of each point against an echo.

    A point that explains the share ρ of a frequency scores −(M − 1)·ln(1 − ρ) there.
    """
    channels = steering.shape[1]
    explained = np.abs(sbl.adjoint(data) @ steering)[:, 0].astype(float) ** 2 / channels**2
    scores = -(channels - 1) * np.log1p(-np.minimum(explained, MOST_EXPLAINED))
    return np.asarray(INDEPENDENT_SHARE * np.sum(scores - ECHO_SCORE, axis=0))
