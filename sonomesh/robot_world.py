"""The robot's simulated world: it renders the ears' audio, moves the robot and holds the truth."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self, get_args

import numpy as np
import soxr

from binaural_robot.belief import Belief
from binaural_robot.geometry import STEP_S, Pose, azimuth_distance
from binaural_robot.poster.features import features
from binaural_robot.poster.regression import Kind, Regression
from binaural_robot.robot import WALL_M, Robot
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.head import EAR_RATE, Head, load_head
from protocol.room import Room
from simulator.acoustics.binaural import BinauralRoom, Ears
from simulator.acoustics.furnished.binaural import FurnishedBinauralRoom
from simulator.acoustics.heads import draw_head
from simulator.signals.sounds import LEVEL, load_sound

ROOM = (10.0, 10.0, 3.0)
HEIGHT_M = 1.4  # of the ears, and of the source in a bare room
MOUTH_HEIGHTS_M = (1.0, 1.8)  # in a furnished one
# By reverberation time in ms. Sabine's formula would ring half as long again in so flat a room.
REFLECTIONS = {0: 0.0, 250: 0.603, 500: 0.763, 750: 0.831}
MARGIN_M = 1.0  # of source, start and goal from the walls and from the source
SHORTEST_TRIP_M = 2.0
BUMPER_M = 0.4  # the source is a body, and blocks a move that would end this near
NOISE_RMS = LEVEL / 100  # 40 dB under the direct sound at 1 m
FURNISHED_NOISE_RMS = LEVEL / 18  # 15 dB under the direct sound at 3 m, before the talker
GAIN_DB = 6.0  # either way, so that loudness does not give the distance away
LONGEST_S = 60.0  # of a trip
SOUND_S = 8  # of a synthetic voice, before it repeats
VOICES = 4  # synthetic ones to test on, and as many to train on
TRAINING_SOURCES = 200
TRAINING_POSES = 10  # for each


@dataclass(frozen=True, eq=False)
class World:
    """One trip's setting, in a room of 10×10×3 m.

    `source` and `goal` are (x, y) in metres, and `start` is (x, y, heading in radians). `rt60_ms`
    is 0, 250, 500 or 750, and `sound` a built-in sound or a file's path. The room has bare
    walls, as on the poster, unless it is `furnished`.

    >>> from protocol.head import load_head
    >>> world = World.draw(seed=3, rt60_ms=0, head=load_head(), sounds=["beeper"])
    >>> world.ears()(*world.start).shape  # 0.25 s at 16 kHz, the left ear first
    (2, 4000)
    """

    rt60_ms: int
    head: Head
    sound: str
    source: Floats
    start: Pose
    goal: tuple[float, float]
    seed: int
    furnished: bool = False

    @classmethod
    def draw(
        cls, seed: int, rt60_ms: int, head: Head, sounds: Sequence[str], *, furnished: bool = False
    ) -> Self:
        """A random source position, start and goal, and one of `sounds`."""
        random = np.random.default_rng(seed)
        while True:
            source, start, goal = random.uniform(MARGIN_M, np.array(ROOM[:2]) - MARGIN_M, (3, 2))
            clear = min(math.dist(source, start), math.dist(source, goal)) > MARGIN_M
            if clear and math.dist(start, goal) > SHORTEST_TRIP_M:
                pose = Pose(float(start[0]), float(start[1]), random.uniform(-math.pi, math.pi))
                sound = sounds[int(random.integers(len(sounds)))]
                return cls(rt60_ms, head, sound, source, pose, (goal[0], goal[1]), seed, furnished)

    def ears(self, voice: int = 0) -> Ears:
        """A function from (x, y, heading) to the next 0.25 s heard there, `(2, 4000)` at 16 kHz.

        `voice` picks one of the synthetic voices, so that training hears other ones.
        """
        random = np.random.default_rng([self.seed, 1])
        gain = 10 ** (random.uniform(-GAIN_DB, GAIN_DB) / 20)
        sound = np.float32(gain) * _sound(self.sound, 2 * (self.seed % VOICES) + voice)
        samples = round(STEP_S * EAR_RATE)
        if self.furnished:
            room = FurnishedBinauralRoom(
                Room.of(ROOM), self.rt60_ms / 1000, self.head, HEIGHT_M, *talker(self), random
            )
            return Ears(room, sound, samples, FURNISHED_NOISE_RMS, random, "pink")
        x, y = self.source
        bare = BinauralRoom(ROOM, REFLECTIONS[self.rt60_ms], self.head, (x, y, HEIGHT_M))
        return Ears(bare, sound, samples, NOISE_RMS, random)


def worn_head(sofa: Path | None, seed: int) -> Head:
    """The head of this file, or without one a random head that is not the robot's default."""
    return load_head(sofa) if sofa else draw_head(np.random.default_rng([seed, 4]))


def talker(world: World) -> tuple[Floats, Floats]:
    """In a furnished room: the mouth's (x, y, z), and the unit vector along which it faces."""
    random = np.random.default_rng([world.seed, 3])
    height_m, turn = random.uniform(*MOUTH_HEIGHTS_M), random.uniform(0, math.tau)
    return np.append(world.source, height_m), np.array([math.cos(turn), math.sin(turn), 0])


@lru_cache(maxsize=64)
def _sound(name: str, seed: int) -> Floats:
    sound = load_sound(name, np.random.default_rng(seed), SOUND_S)
    return np.asarray(soxr.resample(sound, SAMPLE_RATE, EAR_RATE), np.float32)


@dataclass(eq=False)
class Trip:
    """Where the robot truly was at each step, and its belief then."""

    world: World
    poses: list[Pose] = field(default_factory=list)
    beliefs: list[Belief] = field(default_factory=list)
    arrived: bool = False

    @property
    def errors_m(self) -> list[float]:
        return [math.dist(belief.position, self.world.source) for belief in self.beliefs]

    @property
    def duration_s(self) -> float:
        return len(self.poses) * STEP_S


def drive(
    robot: Robot,
    world: World,
    odometry_error: float = 0.0,
    before_step: Mapping[int, Callable[[], object]] | None = None,
) -> Trip:
    """Until the robot's odometry says that it has arrived, or the time is up."""
    ears, random, trip = world.ears(), np.random.default_rng([world.seed, 2]), Trip(world)
    true = odometry = world.start
    while not trip.arrived and trip.duration_s < LONGEST_S:
        if before_step and (act := before_step.get(len(trip.poses))):
            act()
        step = robot.step(ears(*true), odometry)
        trip.poses.append(true)
        trip.beliefs.append(step.belief)
        trip.arrived = step.arrived
        for move in step.moves:
            reached = _executed(true, odometry, move, random.normal(0, odometry_error, 2))
            if math.dist(reached[:2], world.source) > BUMPER_M:
                true, odometry = reached, move
                break
    return trip


def _executed(true: Pose, odometry: Pose, move: Pose, errors: Floats) -> Pose:
    """A turn and then a straight drive, each off by a share of itself."""
    turn = math.remainder(move.heading - odometry.heading, math.tau)
    heading = true.heading + turn * (1 + errors[0])
    length_m = math.dist(move[:2], odometry[:2]) * (1 + errors[1])
    x, y = true.x + length_m * math.cos(heading), true.y + length_m * math.sin(heading)
    return Pose(x, y, heading)


def train(rt60_ms: int, head: Head, sounds: Sequence[str], seed: int) -> dict[str, Regression]:
    """Both of the poster's models, from sound heard at random poses in this room."""
    random = np.random.default_rng([seed, rt60_ms])
    low = np.array([WALL_M, WALL_M, -math.pi])
    high = np.array([ROOM[0] - WALL_M, ROOM[1] - WALL_M, math.pi])
    examples = []
    for world_seed in random.integers(2**32, size=TRAINING_SOURCES).tolist():
        world = World.draw(world_seed, rt60_ms, head, sounds)
        ears = world.ears(voice=1)
        for pose in random.uniform(low, high, (TRAINING_POSES, 3)):
            azimuth, distance_m = azimuth_distance(pose, world.source)
            if distance_m > BUMPER_M and (heard := features(ears(*pose), NOISE_RMS)) is not None:
                examples.append([azimuth, distance_m, *heard])
    table, kinds = np.array(examples), get_args(Kind)
    return {k: Regression.fit(k, table[:, 0], table[:, 1], table[:, 2:], NOISE_RMS) for k in kinds}
