"""A sound source in a scene: what it plays, where it is and when it sounds."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from protocol.arrays import Floats
from protocol.simulation import Point, SourceTruth
from simulator.signals.waveforms import SWITCH_S

Seconds = Annotated[float, Field(ge=0, le=1e9)]


class SceneTable(BaseModel):
    """A table of the scene file: immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class SceneSource(SceneTable):
    """It stands `at` one position, or loops along a `path`.

    On a path it stays `rest_s` at each point, then walks to the next at `speed_m_s` or, with no
    speed, jumps there. After the last point comes the first.
    """

    sound: str = Field("voice", min_length=1)
    offset_s: Seconds = 0.0
    gain_db: float = Field(0.0, ge=-100, le=60)
    at: Point | None = None
    path: tuple[Point, ...] | None = Field(None, min_length=2, max_length=10_000)
    speed_m_s: float | None = Field(None, ge=0.001, le=30)
    rest_s: Seconds = 0.0
    start_s: Seconds = 0.0
    stop_s: Seconds | None = None
    pauses_s: tuple[tuple[Seconds, Seconds], ...] = Field((), max_length=1000)
    facing: Point | None = None
    hidden_from: tuple[PositiveInt, ...] = ()  # microphones' numbers, from 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.at is None) == (self.path is None):
            raise ValueError("give either `at = [x, y, z]` or a `path` of such points")
        if self.path is None and (self.speed_m_s or self.rest_s):
            raise ValueError("`speed_m_s` and `rest_s` need a `path` in place of `at`")
        if self.path is not None and not (self.speed_m_s or self.rest_s):
            raise ValueError("a `path` needs `speed_m_s`, `rest_s` or both")
        if self.path is not None and len(set(self.path)) == 1:
            raise ValueError("the `path` never leaves its first point: use `at`")
        if self.stop_s is not None and self.stop_s <= self.start_s:
            raise ValueError("`stop_s` must be later than `start_s`")
        if any(end <= begin for begin, end in self.pauses_s):
            raise ValueError("write each of `pauses_s` as [from, to], the earlier time first")
        if self.facing is not None and not any(self.facing):
            raise ValueError("`facing` must be a direction, such as [1, 0, 0]")
        return self

    @property
    def waypoints(self) -> Floats:
        return np.array(self.path or [self.at], dtype=float)

    def positions(self, times_s: Floats) -> Floats:
        """Where it is at each time, `(times, 3)`."""
        points = self.waypoints
        if self.speed_m_s is None:
            visits = times_s // (self.rest_s or math.inf)
            return np.asarray(points[visits.astype(int) % len(points)])
        # Each point comes twice, on arrival and on leaving; the first closes the loop.
        corners = np.vstack([points.repeat(2, axis=0), points[:1]])
        legs_s = np.linalg.norm(np.diff(corners, axis=0), axis=1) / self.speed_m_s
        legs_s[::2] = self.rest_s
        corners_s = np.concatenate([[0], legs_s.cumsum()])
        in_round_s = times_s % corners_s[-1]
        return np.column_stack([np.interp(in_round_s, corners_s, axis) for axis in corners.T])

    def truth_at(self, time_s: float) -> SourceTruth:
        now = np.array([time_s])
        sounding = bool(self.envelope(now)[0] == 1)
        return SourceTruth(position=self.positions(now)[0].tolist(), sounding=sounding)

    def envelope(self, times_s: Floats) -> Floats:
        """1 while it sounds and 0 while it is off. The fades lie in the silences."""
        silences = [(-math.inf, self.start_s), *self.pauses_s, (self.stop_s or math.inf, math.inf)]
        envelope = np.ones(len(times_s))
        for begin, end in silences:
            if begin < times_s.max() and end > times_s.min():
                depth_s = np.minimum(times_s - begin, end - times_s)
                envelope *= np.clip(1 - depth_s / SWITCH_S, 0, 1)
        return envelope
