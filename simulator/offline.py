"""A scene's whole sound at once, for scripts and studies."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protocol.arrays import Floats
from protocol.building import Rooms
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.simulation import Point, SourceTruth
from simulator.acoustics.renderer import BLOCK_SAMPLES, Renderer, emitted, source_sound
from simulator.scene.config import Scene, SceneLike, load_scene
from simulator.signals.calls import call_spans
from simulator.signals.waveforms import samples_in

DEFAULT_DURATION_S = 5.0
MOST_BYTES = 8 * 2**30  # 90 minutes of 8 channels
STILL_BLOCK_SAMPLES = 2**15  # where nothing moves, long blocks give the same sound sooner


class Call(NamedTuple):
    """A stretch of sound from a source, counted from 0. The times are those at the source."""

    start_s: float
    end_s: float
    source: int
    position: Point


@dataclass(frozen=True, eq=False)
class Simulation:
    """A rendered scene, with its ground truth.

    `audio` is `(channels, samples)` in float32 at `sample_rate` Hz, with full scale at 1. It
    begins at `start_s` of the `scene`'s time. Positions are metres from a floor corner, z up.
    """

    audio: Floats
    scene: Scene
    start_s: float = 0.0
    sample_rate: int = SAMPLE_RATE

    @property
    def layout(self) -> Layout:
        """What the estimator is told: the stated microphone positions, the room and the height."""
        return self.scene.layout()

    @property
    def microphones(self) -> Floats:
        """The stated positions in metres, `(channels, 3)`, with the scene's `error_m`."""
        return self.layout.microphones

    @property
    def room(self) -> Rooms | None:
        """The sides (x, y, z) in metres, the floor plan, or the rooms by name; None outdoors."""
        return None if self.scene.outdoors else self.scene.room

    @property
    def height(self) -> float | None:
        """The source's z in metres, if the estimator is told it."""
        return self.scene.height

    @property
    def truth(self) -> Floats:
        """The sources' positions in metres, `(sources, 3)`, at the middle of the audio."""
        sources = self.truth_at(self.audio.shape[1] // 2)
        return np.array([source.position for source in sources]).reshape(-1, 3)

    @property
    def calls(self) -> list[Call]:
        """The true events in order: each source's sound between silences of a second or more."""
        calls, whole = [], np.ones(self.audio.shape[1], np.float32)
        for index, source in enumerate(self.scene.sources):
            played = emitted(
                source, source_sound(self.scene, index), samples_in(self.start_s), whole
            )
            for first, end in call_spans(played):
                position = self.truth_at(first)[index].position
                calls.append(
                    Call(first / self.sample_rate, end / self.sample_rate, index, position)
                )
        return sorted(calls)

    def truth_at(self, sample: int) -> tuple[SourceTruth, ...]:
        """Where each source is at a sample of the audio, and whether it sounds."""
        return self.scene.truth_at(self.start_s + sample / self.sample_rate)


def simulate(scene: SceneLike = None) -> Simulation:
    """Render a `Scene`, a TOML file, a dict of a scene's keys or a built-in scene's name.

    `None` is the demo's scene. The audio is `(channels, samples)` at 48 kHz, and lasts the scene's
    `duration_s`, or else 5 s. An invalid scene, or over 8 GiB of audio, raises `InputError`.

    >>> simulation = simulate({"duration_s": 0.5, "sources": [{"at": [2, 3, 1.5]}]})
    >>> simulation.audio.shape, simulation.truth.tolist()
    ((8, 24000), [[2.0, 3.0, 1.5]])
    """
    scene = load_scene(scene)
    length = samples_in(scene.duration_s or DEFAULT_DURATION_S)
    channels = len(scene.true_microphones())
    longest = MOST_BYTES // (channels * np.float32().nbytes)
    if length > longest:
        raise InputError(
            f"The scene is too long to hold in memory: keep duration_s under "
            f"{longest // SAMPLE_RATE}, or stream it with `sonomesh simulator`."
        )
    moving = (
        scene.outdoors or scene.microphones.moves or any(source.path for source in scene.sources)
    )
    block = BLOCK_SAMPLES if moving else int(np.clip(length, BLOCK_SAMPLES, STILL_BLOCK_SAMPLES))
    renderer = Renderer(scene, block)
    audio = np.empty((channels, length), np.float32)
    for first in range(0, length, block):
        audio[:, first : first + block] = renderer.render()[:, : length - first]
    return Simulation(audio, scene)
