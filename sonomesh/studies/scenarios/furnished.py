"""Scenes in the furnished room that need more than `scenes.furnished` offers."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from scipy import signal

from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiling import LOWEST_HZ
from protocol.layout import SEARCH_MARGIN_M
from simulator.offline import Simulation
from simulator.scene import homes
from simulator.signals.waveforms import samples_in
from sonomesh.studies import scenes

BRIEF_S = 0.1
BEFORE_ONSET_S = (0.01, 0.04)  # where in a brief clip its sound begins
STEP = samples_in(0.005)  # in which the onset is sought
RISE_STEPS = 4  # that are summed on either side of it: longer than a voice's pitch period
NO_RUMBLE = signal.butter(4, LOWEST_HZ, "highpass", fs=SAMPLE_RATE, output="sos")
QUIET = 0.01  # of the loudest step's energy: a rise below this is no onset
OUTSIDE_M = 1.0  # of the region that is searched when no room is given
LOUD_SNR_DB = 25.0  # an alarm or a clap stands further over the noise than speech does

standing = partial(scenes.furnished, microphones=5, height=1.2, mouth_heights_m=(1.5, 1.8))
beeps = partial(scenes.furnished, sound="beeps", duration_s=3.0, snr_db=LOUD_SNR_DB)


def brief(seed: int, *, kind: str, sounds: Path | None = None) -> Simulation:
    """A clip of 0.1 s, cut round the steepest rise in a second of the sound."""
    sounds = _if_it_has(kind, sounds)
    whole = scenes.furnished(seed, sound=kind, duration_s=1.0, snr_db=math.inf, sounds=sounds)
    cut, scene = brief_cut(whole), whole.scene.changed(snr_db=LOUD_SNR_DB)
    start_s = whole.start_s + cut.start / SAMPLE_RATE
    return scenes.with_scene_noise(whole.audio[:, cut], scene, start_s)


def brief_cut(whole: Simulation) -> slice:
    """The samples of 0.1 s round the steepest rise."""
    length, before = samples_in(BRIEF_S), whole.scene.random("cut").uniform(*BEFORE_ONSET_S)
    audible = signal.sosfilt(NO_RUMBLE, whole.audio)
    energy = np.square(audible).reshape(len(audible), -1, STEP).sum(axis=(0, 2))
    energy = np.convolve(energy, np.ones(RISE_STEPS), "valid")
    levels = np.log(energy + QUIET * energy.max())
    onset = STEP * (RISE_STEPS + (levels[RISE_STEPS:] - levels[:-RISE_STEPS]).argmax())
    first = int(np.clip(onset - samples_in(before), 0, whole.audio.shape[1] - length))
    return slice(first, first + length)


def held_note(seed: int, *, sounds: Path | None = None) -> Simulation:
    """A second from the middle of a note: of a clip named `violin*`, if there is one."""
    kind = "violin" if _if_it_has("violin", sounds) else "note"
    return scenes.furnished(seed, sound=kind, duration_s=1.0, sounds=sounds)


def outside(seed: int, *, sounds: Path | None = None) -> Simulation:
    """Claps in a longer room, 1 m beyond where a search near the microphones ends."""
    scene = homes.draw_scene(seed).changed(snr_db=LOUD_SNR_DB)
    (_, y, z), (_, width, height) = scene.sources[0].waypoints[0], scene.layout().bounds[1]
    x = scene.layout().microphones[:, 0].max() + SEARCH_MARGIN_M + OUTSIDE_M
    scene = scene.changed(room=(x + homes.TALKER_TO_WALL_M, width, height))
    scene = scene.with_source(0, at=(x, y, z), facing=None)
    return scenes.played(scene, "clap", _if_it_has("clap", sounds), 1.0)


def _if_it_has(kind: str, sounds: Path | None) -> Path | None:
    """A folder of speech alone is enough for the study: other sounds are then synthesised."""
    return sounds if any(clip.name.startswith(kind) for clip in scenes.clips_in(sounds)) else None
