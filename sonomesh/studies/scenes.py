"""The standard scenes that the studies share. Each seed draws a new geometry.

`sounds` is a folder of clips named by kind, such as `speech_1.flac` or `violin_B3.wav`. Without
one, the simulator's synthetic sounds play.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.encoding import SAMPLE_RATE
from protocol.errors import InputError
from simulator.acoustics import Room
from simulator.offline import Simulation, simulate
from simulator.renderer import with_noise
from simulator.scene import BUILT_IN_SOUNDS, CLEARANCE_M, Scene, load_scene
from simulator.sounds import load_sound, read_sound
from simulator.waveforms import samples_in

HIT_M = 0.2  # an estimate this near the truth is a hit
STAND_INS = {"speech": "voice", "violin": "string", "clap": "claps"}
CLIP_SUFFIXES = {".flac", ".wav", ".ogg", ".mp3", ".aiff"}

PAPER_ROOM = (7.0, 6.0, 6.0)
PAPER_HEIGHT_M = 2.0
PAPER_GRID_M = 0.2
PAPER_SAMPLES = 1024
PAPER_FIRST_SAMPLE = 10_000  # the paper's choice, past the silence before the note

OFFICE_ROOM = (7.0, 6.0, 3.0)
MICROPHONE_ERROR_M = 0.01  # what a careful person gets with a tape measure
MOUTH_HEIGHTS_M = (1.0, 1.9)
TALKER_GAP_M = 1.0  # from the walls, and from each other
MOST_DRAWS = 1000


def paper(
    seed: int,
    *,
    rt60_s: float = 0.4,
    snr_db: float = 60.0,
    microphones: int = 16,
    sounds: Path | None = None,
) -> Simulation:
    """The first 1024 samples of a violin on a grid point, in one plane with the microphones."""
    random = np.random.default_rng(seed)
    floor = np.array(PAPER_ROOM[:2])
    places = random.uniform(CLEARANCE_M, floor - CLEARANCE_M, (microphones, 2))
    margin = round(TALKER_GAP_M / PAPER_GRID_M)
    cell = random.integers(margin, np.rint(floor / PAPER_GRID_M) - margin, endpoint=True)
    (sound,) = _choose_sounds("violin", sounds, 1, random)
    scene = load_scene(
        {
            "seed": seed,
            "room": PAPER_ROOM,
            "rt60_s": rt60_s,
            "snr_db": snr_db,
            "height": PAPER_HEIGHT_M,
            "microphones": {"places": [[x, y, PAPER_HEIGHT_M] for x, y in places]},
            "sources": [{"sound": sound, "at": [*(cell * PAPER_GRID_M).round(6), PAPER_HEIGHT_M]}],
        }
    )
    violin = load_sound(sound, random, needed_s=1)
    note = violin.take(PAPER_FIRST_SAMPLE + np.arange(PAPER_SAMPLES), mode="wrap")
    responses = Room(scene).early(scene.sources[0].places[0])  # no late echo arrives so soon
    audio = signal.fftconvolve(responses[:, :PAPER_SAMPLES], note[None], axes=1)
    return _noisy(audio[:, :PAPER_SAMPLES], scene, start_s=0.0)


def office(
    seed: int,
    *,
    rt60_s: float = 0.6,
    snr_db: float = 20.0,
    microphones: int = 8,
    height_given: bool = False,
    cardioid: bool = False,
    talkers: int = 1,
    room: tuple[float, float, float] = OFFICE_ROOM,
    duration_s: float = 1.0,
    sound: str = "speech",
    sounds: Path | None = None,
) -> Simulation:
    """Still talkers, heard in the middle of their sound, with the room already ringing.

    `sound` is the start of clips' names in `sounds`, or the name of a built-in sound.
    """
    random = np.random.default_rng(seed)
    places = _talker_places(talkers, room, height_given, random)
    start_s = rt60_s
    sources = [
        {"sound": clip, "at": place, "facing": facing if cardioid else None}
        | _cue(clip, start_s, duration_s, random)
        for place, facing, clip in zip(
            places.tolist(),
            random.standard_normal((talkers, 3)).tolist(),
            _choose_sounds(sound, sounds, talkers, random),
            strict=True,
        )
    ]
    # A stream of its own, so that a seed keeps its microphones whatever plays.
    microphone_places = np.random.default_rng([seed, 1]).uniform(
        CLEARANCE_M, np.array(room) - CLEARANCE_M, (microphones, 3)
    )
    scene = load_scene(
        {
            "seed": seed,
            "room": room,
            "rt60_s": rt60_s,
            "snr_db": snr_db,
            "duration_s": start_s + duration_s,
            "height": places[0, 2] if height_given else None,
            "microphones": {"places": microphone_places.tolist(), "error_m": MICROPHONE_ERROR_M},
            "sources": sources,
        }
    )
    audio = simulate(scene.changed(snr_db=math.inf)).audio
    return _noisy(audio[:, -samples_in(duration_s) :], scene, start_s)


def _noisy(audio: Floats, scene: Scene, start_s: float) -> Simulation:
    """The SNR holds for the very samples that the estimator gets."""
    power = float(np.mean(np.square(audio)))
    noisy = with_noise(audio, power, scene.snr_db, scene.random("noise"))
    return Simulation(noisy, scene, start_s)


def _talker_places(
    count: int, room: tuple[float, float, float], one_height: bool, random: np.random.Generator
) -> Floats:
    low = (TALKER_GAP_M, TALKER_GAP_M, MOUTH_HEIGHTS_M[0])
    high = (room[0] - TALKER_GAP_M, room[1] - TALKER_GAP_M, MOUTH_HEIGHTS_M[1])
    places: list[Floats] = []
    for place in random.uniform(low, high, (MOST_DRAWS, 3)):
        if places and one_height:
            place[2] = places[0][2]
        if all(math.dist(place, other) >= TALKER_GAP_M for other in places):
            places.append(place)
        if len(places) == count:
            return np.array(places)
    raise InputError(f"{count} talkers do not fit {TALKER_GAP_M:g} m apart: use a larger room.")


def _choose_sounds(
    kind: str, folder: Path | None, count: int, random: np.random.Generator
) -> list[str]:
    """A different clip for each talker, as far as they go."""
    clips = sorted(
        str(path.absolute())
        for path in (folder.glob(f"{kind}*") if folder else ())
        if path.suffix.lower() in CLIP_SUFFIXES
    )
    if clips:
        return [clips[index] for index in np.resize(random.permutation(len(clips)), count)]
    if folder and kind not in BUILT_IN_SOUNDS:
        raise InputError(f"{folder} has no clip named {kind}*: add one, such as {kind}_1.flac.")
    return [STAND_INS.get(kind, kind)] * count


def _cue(
    sound: str, start_s: float, duration_s: float, random: np.random.Generator
) -> dict[str, Any]:
    """A source's timing, such that a stretch near its clip's middle begins at `start_s`."""
    if sound in BUILT_IN_SOUNDS:
        return {}
    clip_s = len(read_sound(Path(sound))) / SAMPLE_RATE
    excerpt_s = max(0.0, clip_s - duration_s) * random.uniform(0.35, 0.65)
    return {"offset_s": (excerpt_s - start_s) % clip_s, "start_s": max(0.0, start_s - excerpt_s)}
