"""The robot's controller: from binaural audio and a pose to a belief and the next move."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import ArrayLike

from binaural_robot.belief import Belief, Localizer
from binaural_robot.geometry import Pose
from binaural_robot.grid_filter.model import BestLocalizer
from binaural_robot.poster.model import PosterLocalizer
from binaural_robot.poster.regression import Regression
from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.head import EAR_RATE, load_head
from protocol.room import Room

GOAL_M = 0.25  # this near to the goal, the robot has arrived
WALL_M = 0.5  # the robot keeps this far from the walls
# The least and the most that are accepted.
SIDES_M = (1.5, 30.0)
STEP_LENGTHS_S = (0.05, 2.0)
SAMPLE_RATES = (EAR_RATE, 384_000)
ODOMETRY_ERRORS = (0.0, 0.2)
COORDINATES = (-1e6, 1e6)
VARIANCES_M2 = (1e-12, 1e6)

MOST_CONFIDENCE = 0.99  # no fix is trusted more, so that the ears can still overrule it
CONFIDENCE_RISE = 0.3  # by which a fix at the same position counts again
AREA_RATIO = 0.5  # of a fix's area, for a later one at the same position to count


@dataclass(frozen=True, eq=False)
class Step:
    """What one step gives.

    `belief` is the estimate of the source. `moves` are the poses (x, y, heading) to go to next,
    the best first; take a later one if that is blocked. `arrived` is true at the goal.
    """

    belief: Belief
    moves: list[Pose]
    arrived: bool

    @property
    def move(self) -> Pose:
        """The best next pose: one cell of a 0.1 m grid away, and facing along the move."""
        return self.moves[0]


class Robot:
    """Drives to a `goal` while it locates one still source with two ears.

    `room` holds the two sides and `goal` is (x, y), in metres from a corner. `sample_rate` is that
    of the audio, from 16,000 to 384,000 Hz.

    Each move minimises λ · (metres to the goal) + (1 − λ) · (expected entropy), λ being
    `trade_off`. `model` is "best", or a `Regression` that was fitted in this room. `head` is a SOFA
    file of the robot's head, and `odometry_error` the share by which its moves and turns are off.

    >>> robot = Robot(room=(10, 10), goal=(8, 2), trade_off=1.0)
    >>> step = robot.step(np.zeros((2, 4000)), pose=(2.0, 2.0, 0.0))
    >>> step.move, step.belief.covariance.shape
    (Pose(x=2.1, y=2.0, heading=0.0), (2, 2))
    """

    def __init__(
        self,
        room: Sequence[float],
        goal: Sequence[float],
        *,
        trade_off: float = 0.5,
        model: str | Regression = "best",
        head: str | Path | None = None,
        sample_rate: float = EAR_RATE,
        odometry_error: float = 0.02,
        seed: int = 0,
    ) -> None:
        if isinstance(room, Room):
            raise InputError(
                "The robot takes no floor plan: give a rectangle's two sides in metres."
            )
        self._room, self._goal = (float(room[0]), float(room[1])), (float(goal[0]), float(goal[1]))
        _check("A side of the room, in metres,", self._room, *SIDES_M)
        for axis, value, side in zip("xy", self._goal, self._room, strict=True):
            _check(f"The goal's {axis}", [value], WALL_M - GOAL_M / 2, side - WALL_M + GOAL_M / 2)
        _check("The trade-off", [trade_off], 0, 1)
        _check("The odometry error", [odometry_error], *ODOMETRY_ERRORS)
        _check("The sample rate", [sample_rate], *SAMPLE_RATES)
        self._trade_off, self._sample_rate = trade_off, sample_rate
        self._fix: Belief | None = None
        self._confidence = 0.0  # of that fix
        random = np.random.default_rng(seed)
        self.localizer: Localizer
        if isinstance(model, Regression):
            self.localizer = PosterLocalizer(model, self._room, random)
        elif model == "best":
            own = load_head(None if head is None else Path(head))
            self.localizer = BestLocalizer(own, self._room, odometry_error, random)
        else:
            raise InputError(f"There is no model {model!r}: give 'best', or a fitted Regression.")

    def step(self, audio: ArrayLike, pose: Sequence[float]) -> Step:
        """Update the belief with the audio from one pose, and rank the next moves.

        `audio` is `(2, samples)` with the left ear first, at any level: about 0.25 s, and from 0.05
        to 2 s. `pose` is (x, y, heading), in metres and in radians from x towards y.
        """
        here = Pose(*map(float, pose))
        _check("A part of the pose", here, *COORDINATES)
        self.localizer.observe(self._checked(np.asarray(audio)), here)
        moves = self._allowed(here.neighbours())
        costs = self._trade_off * np.array([math.dist(each[:2], self._goal) for each in moves])
        if self._trade_off < 1:
            costs += (1 - self._trade_off) * self.localizer.expected_entropies(moves)
        arrived = math.dist(here[:2], self._goal) <= GOAL_M
        return Step(self.localizer.belief, [moves[index] for index in costs.argsort()], arrived)

    def tell(self, position: ArrayLike, covariance: ArrayLike, confidence: float = 1.0) -> None:
        """Take a position from the microphone network, before the first step or at any other.

        `position` is `(2,)` or `(3,)` in metres, `covariance` the matching matrix in m², and
        `confidence` the probability that it is right; z is ignored.

        Estimates of a still source share their errors, so a mere repeat of the last is skipped.
        """
        fix = Belief(np.asarray(position, float)[:2], np.asarray(covariance, float)[:2, :2])
        _check("A part of the position", fix.position, *COORDINATES)
        _check("A variance", np.linalg.eigvalsh(np.nan_to_num(fix.covariance)), *VARIANCES_M2)
        _check("The confidence", [confidence], 0, 1)
        last = self._fix
        surer = confidence >= self._confidence + CONFIDENCE_RISE
        repeats = last and last.contains(fix.position) and not surer
        known = np.linalg.det(last.covariance) if last and repeats else math.inf
        if np.linalg.det(fix.covariance) < AREA_RATIO**2 * known:
            self._fix, self._confidence = fix, confidence
            self.localizer.fuse(fix, min(confidence, MOST_CONFIDENCE))

    def _allowed(self, moves: Sequence[Pose]) -> list[Pose]:
        """Those that keep off the walls; if none does, those that come nearest to it."""
        least_m = min(map(self._outside_m, moves))
        return [move for move in moves if self._outside_m(move) == least_m]

    def _outside_m(self, pose: Pose) -> float:
        sides = zip(pose[:2], self._room, strict=True)
        return sum(max(WALL_M - at, at - side + WALL_M, 0) for at, side in sides)

    def _checked(self, audio: Floats) -> Floats:
        if audio.ndim != 2 or len(audio) != 2 or audio.dtype.kind not in "fi":
            raise InputError(f"The audio has shape {audio.shape}: give numbers as (2, samples).")
        _check("The audio's length, in s,", [audio.shape[1] / self._sample_rate], *STEP_LENGTHS_S)
        if not np.isfinite(audio).all():
            raise InputError("The audio holds NaN or infinity: check the microphones.")
        audio = audio.astype(np.float32)
        if self._sample_rate != EAR_RATE:
            audio = soxr.resample(audio.T, self._sample_rate, EAR_RATE).T
        return audio


def _check(what: str, values: Sequence[float] | Floats, low: float, high: float) -> None:
    for value in values:
        if not low <= value <= high:
            raise InputError(f"{what} is {value:g}: give {low:g} to {high:g}.")
