"""Sounds other than talk, each played once in the office; and the office with nobody in it."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from simulator.acoustics.shoebox import Shoebox
from simulator.offline import Simulation
from simulator.scene.config import Scene
from simulator.signals.sounds import LEVEL, load_sound
from simulator.signals.waveforms import band_noise, envelope, samples_in
from sonomesh.studies import scenes

RECORDED = samples_in(1.0)
LEAD_IN = samples_in(
    scenes.OFFICE_RT60_S
)  # played before the recording, so that the room already rings
BURST = samples_in(0.1)
BURST_HZ = (500, 6000)
EMPTY_S = 12.0  # three kinds of empty room make an hour in 100 runs
JITTER_M = 0.1  # of an echo's path, as if the walls were uneven

Background = Literal["silence", "mains hum", "independent noise"]


def kinds_in(sounds: Path | None) -> list[str]:
    """The first words of the clips' names, but for speech; with no folder, synthetic ones."""
    kinds = {clip.stem.split("_")[0] for clip in scenes.clips_in(sounds)} - {"speech"}
    return sorted(kinds) if sounds else ["claps", "string"]


def event(seed: int, *, kind: str, sounds: Path | None = None) -> Simulation:
    """The middle of a clip, by energy, at a random time: all of a clap, a part of a held note."""
    return _played(seed, _excerpt(seed, kind, sounds), _responses(seed))


def burst(seed: int, *, at_end: bool, sounds: Path | None = None) -> Simulation:
    """Noise for the first or the last 0.1 s of the recording."""
    noise = band_noise(BURST, BURST_HZ, np.random.default_rng([seed, 2]))
    noise *= LEVEL * envelope(BURST, attack_s=0.002, release_s=0.002)
    after = 0 if at_end else RECORDED - BURST
    return _played(
        seed, np.pad(noise, (LEAD_IN + RECORDED - BURST - after, after)), _responses(seed)
    )


def jittered(seed: int, *, sounds: Path | None = None) -> Simulation:
    """Speech whose echoes reach each microphone early or late, so that they fit no mirror."""
    scene, responses = _office(seed), _responses(seed)
    dry = Shoebox(scene.changed(rt60_s=0)).early(scene.sources[0].waypoints[0])
    direct = np.pad(dry, ((0, 0), (0, responses.shape[1] - dry.shape[1])))
    spread = JITTER_M / scene.layout().speed_of_sound * SAMPLE_RATE
    shifts = np.rint(scene.random("jitter").normal(0, spread, len(direct))).astype(int)
    echoes = [np.roll(row, shift) for row, shift in zip(responses - direct, shifts, strict=True)]
    return _played(seed, _excerpt(seed, "speech", sounds), direct + echoes)


def empty(seed: int, *, kind: Background, sounds: Path | None = None) -> Simulation:
    """Silence is a last bit that flickers. Hum is electrical, so it has no delays."""
    scene = _office(seed).changed(sources=[])
    random = scene.random(kind)
    noise = random.standard_normal((len(scene.true_microphones()), samples_in(EMPTY_S)), np.float32)
    if kind == "silence":
        return Simulation(np.rint(noise / 2) / 2**15, scene)
    if kind == "mains hum":
        return Simulation(LEVEL / 100 * noise + load_sound("hum", random, EMPTY_S), scene)
    return Simulation(LEVEL * noise, scene)


def _excerpt(seed: int, kind: str, sounds: Path | None) -> Floats:
    random = np.random.default_rng([seed, 2])
    (name,) = scenes.choose_sounds(kind, sounds, 1, random)
    sound = load_sound(name, random, needed_s=4)
    energy = np.cumsum(np.square(sound, dtype=float))
    middle = energy.searchsorted(random.uniform(0.35, 0.65) * energy[-1])
    before = LEAD_IN + round(random.uniform(0.15, 0.65) * RECORDED)
    return np.pad(sound, (before, LEAD_IN + RECORDED))[middle : middle + LEAD_IN + RECORDED]


def _played(seed: int, sound: Floats, responses: Floats) -> Simulation:
    audio = signal.fftconvolve(responses, sound[None].astype(np.float32), axes=1)
    return scenes.with_scene_noise(
        audio[:, LEAD_IN : LEAD_IN + RECORDED], _office(seed), scenes.OFFICE_RT60_S
    )


def _office(seed: int) -> Scene:
    (position,) = scenes.talker_positions(1, scenes.OFFICE_ROOM, False, np.random.default_rng(seed))
    return scenes.office_scene(seed, sources=[{"at": position.tolist()}])


@lru_cache(maxsize=1)  # the costly part, and the same for all of a run's sounds
def _responses(seed: int) -> Floats:
    scene = _office(seed)
    return Shoebox(scene).response(scene.sources[0].waypoints[0])
