"""The standard scenes that the studies share. Each seed draws a new geometry.

`sounds` is a folder of clips named by kind, such as `speech_1.flac` or `violin_B3.wav`. Without
one, the simulator's synthetic sounds play.
"""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import signal

from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.simulation import Point
from simulator.acoustics.shoebox import Shoebox
from simulator.offline import Simulation, simulate
from simulator.scene import homes
from simulator.scene.config import BUILT_IN_SOUNDS, Scene, load_scene
from simulator.scene.placement import CLEARANCE_M
from simulator.signals.noise import Noise
from simulator.signals.sounds import load_sound, read_sound
from simulator.signals.waveforms import samples_in

SYNTHETIC_SOUNDS = {"speech": "voice", "violin": "string", "clap": "claps"}
CLIP_SUFFIXES = {".flac", ".wav", ".ogg", ".mp3", ".aiff"}

PAPER_ROOM = (7.0, 6.0, 6.0)
PAPER_HEIGHT_M = 2.0
PAPER_GRID_M = 0.2
PAPER_SAMPLES = 1024
PAPER_FIRST_SAMPLE = 10_000  # the paper's choice, past the silence before the note

OFFICE_ROOM = (7.0, 6.0, 3.0)
OFFICE_RT60_S = 0.6
OFFICE_SNR_DB = 20.0
HALL_ROOM = (30.0, 20.0, 8.0)
MICROPHONE_ERROR_M = 0.01  # what a careful person gets with a tape measure
MOUTH_HEIGHTS_M = (1.0, 1.9)
TALKER_GAP_M = 1.0  # from the walls, and from each other
MOST_DRAWS = 1000
PLANE_HEIGHT_M = 1.0  # a talker's mirror image in this plane lies inside the room too
COMPACT_M = 0.3  # the side of the cube that holds microphones close together

Arrangement = Literal["spread", "plane", "compact"]
Random = np.random.Generator


def paper(
    seed: int,
    *,
    rt60_s: float = 0.4,
    snr_db: float = 60.0,
    microphones: int = 16,
    sounds: Path | None = None,
) -> Simulation:
    """The scene of Bai et al.: a violin on a grid point, in one plane with the microphones.

    The room is 7×6×6 m. The audio is the first 1024 samples after the note starts.

    >>> paper(seed=0).audio.shape
    (16, 1024)
    """
    random = np.random.default_rng(seed)
    floor = np.array(PAPER_ROOM[:2])
    positions = random.uniform(CLEARANCE_M, floor - CLEARANCE_M, (microphones, 2))
    margin = round(TALKER_GAP_M / PAPER_GRID_M)
    cell = random.integers(margin, np.rint(floor / PAPER_GRID_M) - margin, endpoint=True)
    (sound,) = choose_sounds("violin", sounds, 1, random)
    stated = {"places": [[x, y, PAPER_HEIGHT_M] for x, y in positions]}
    source = {"sound": sound, "at": [*(cell * PAPER_GRID_M).round(6), PAPER_HEIGHT_M]}
    room = {"room": PAPER_ROOM, "rt60_s": rt60_s, "snr_db": snr_db, "height": PAPER_HEIGHT_M}
    scene = load_scene(room | {"seed": seed, "microphones": stated, "sources": [source]})
    violin = load_sound(sound, random, needed_s=1)
    note = violin.take(PAPER_FIRST_SAMPLE + np.arange(PAPER_SAMPLES), mode="wrap")
    responses = Shoebox(scene).early(scene.sources[0].waypoints[0])  # no late echo arrives so soon
    audio = signal.fftconvolve(responses[:, :PAPER_SAMPLES], note[None], axes=1)
    return with_scene_noise(audio[:, :PAPER_SAMPLES], scene, start_s=0.0)


def office(
    seed: int,
    *,
    rt60_s: float = OFFICE_RT60_S,
    snr_db: float = OFFICE_SNR_DB,
    microphones: int = 8,
    arrangement: Arrangement = "spread",
    height_given: bool = False,
    cardioid: bool = False,
    talkers: int = 1,
    gap_m: float | None = None,
    interferer: str | None = None,
    room: Point = OFFICE_ROOM,
    duration_s: float = 1.0,
    sound: str = "speech",
    sounds: Path | None = None,
) -> Simulation:
    """Still talkers, heard in the middle of their sound, with the room already reverberating.

    The audio is `(microphones, samples)` at 48 kHz, and `room` holds the sides in metres. The
    stated microphone positions are off by σ = 1 cm an axis; `arrangement` spreads them, or puts
    them in one plane or in a 0.3 m cube. With `height_given`, the estimator is told the height.

    `sound` is the start of clips' names in `sounds`, or the name of a built-in sound. With
    `gap_m`, the last talker stands that far from the first. `interferer` is a built-in sound that
    plays as loud, as one more source.

    >>> simulation = office(seed=0, rt60_s=0.2, duration_s=0.5)
    >>> simulation.audio.shape, simulation.truth.shape
    ((8, 24000), (1, 3))
    """
    random = np.random.default_rng(seed)
    others = [interferer] if interferer else []
    positions = talker_positions(talkers + len(others), room, height_given, random)
    if gap_m is not None:
        towards = positions[-1] - positions[0]
        positions[-1] = positions[0] + towards * gap_m / np.linalg.norm(towards)
    start_s = rt60_s
    facings = random.standard_normal(positions.shape).tolist()
    clips = choose_sounds(sound, sounds, talkers, random) + others
    sources = [
        {"sound": clip, "at": position, "facing": facing if cardioid else None}
        | _timing(clip, start_s, duration_s, random)
        for position, facing, clip in zip(positions.tolist(), facings, clips, strict=True)
    ]
    scene = office_scene(seed, microphones, room, arrangement, rt60_s=rt60_s, snr_db=snr_db)
    height = positions[0, 2] if height_given else None
    scene = scene.changed(duration_s=start_s + duration_s, height=height, sources=sources)
    return _heard_from(start_s, scene, duration_s)


def furnished(
    seed: int,
    *,
    hidden: int = 0,
    plan: homes.Shape = "box",
    microphones: int = 8,
    talkers: int = 1,
    duration_s: float = 2.0,
    snr_db: float = 15.0,
    rt60_s: float | None = None,
    error_m: float = homes.TAPE_ERROR_M,
    height: float | None = None,
    mouth_heights_m: tuple[float, float] = homes.MOUTH_HEIGHTS_M,
    sound: str = "speech",
    sounds: Path | None = None,
) -> Simulation:
    """Still talkers in a furnished room, heard in the middle of their sound, over pink noise.

    The seed draws the room's size, linings and furniture, microphones near its walls, and unless
    it is given, an RT60 of 0.3 to 0.7 s. Each talker faces some way, and is hidden by furniture
    from `hidden` microphones; in an "L", the corner hides more. `error_m` is σ of the stated
    positions on each axis. The estimator is told `height`, whatever `mouth_heights_m` says.
    `sound` is as for `office`. The audio is `(microphones, samples)` at 48 kHz.

    >>> simulation = furnished(seed=0, hidden=2, plan="L", duration_s=0.5)
    >>> simulation.audio.shape, len(simulation.scene.sources[0].hidden_from)
    ((8, 24000), 2)
    """
    scene = homes.draw_scene(seed, plan, microphones, talkers, hidden, mouth_heights_m, error_m)
    rt60_s = scene.rt60_s if rt60_s is None else rt60_s
    scene = scene.changed(rt60_s=rt60_s, snr_db=snr_db, height=height)
    return played(scene, sound, sounds, duration_s)


def played(scene: Scene, sound: str, sounds: Path | None, duration_s: float) -> Simulation:
    """The scene's sources, each with a clip of this kind, once the room reverberates."""
    start_s = scene.rt60_s / 2  # earlier sound would have fallen by 30 dB
    random = scene.random("clips")
    clips = choose_sounds(sound, sounds, len(scene.sources), random)
    sources = [
        source.model_dump() | {"sound": clip} | _timing(clip, start_s, duration_s, random)
        for source, clip in zip(scene.sources, clips, strict=True)
    ]
    scene = scene.changed(duration_s=start_s + duration_s, sources=sources)
    return _heard_from(start_s, scene, duration_s)


def _heard_from(start_s: float, scene: Scene, duration_s: float) -> Simulation:
    audio = simulate(scene.changed(snr_db=math.inf)).audio
    return with_scene_noise(audio[:, -samples_in(duration_s) :], scene, start_s)


def office_scene(
    seed: int,
    count: int = 8,
    room: Point = OFFICE_ROOM,
    arrangement: Arrangement = "spread",
    **keys: Any,
) -> Scene:
    """A scene with `count` microphones that depend on the seed alone, and any further `keys`."""
    random = np.random.default_rng([seed, 1])
    positions = random.uniform(CLEARANCE_M, np.array(room) - CLEARANCE_M, (count, 3))
    if arrangement == "plane":
        positions[:, 2] = PLANE_HEIGHT_M
    elif arrangement == "compact":
        positions = positions[0] + random.uniform(-COMPACT_M / 2, COMPACT_M / 2, positions.shape)
    microphones = {"places": positions.tolist(), "error_m": MICROPHONE_ERROR_M}
    usual = {"room": room, "rt60_s": OFFICE_RT60_S, "snr_db": OFFICE_SNR_DB}
    return load_scene({"seed": seed, "microphones": microphones} | usual | keys)


def with_scene_noise(audio: Floats, scene: Scene, start_s: float) -> Simulation:
    """Add the scene's noise, such that its SNR holds for exactly these samples."""
    power = float(np.mean(np.square(audio)))
    heard = Noise(scene.noise, len(audio), scene.random("noise")).added(audio, power, scene.snr_db)
    return Simulation(heard, scene, start_s)


def talker_positions(count: int, room: Point, one_height: bool, random: Random) -> Floats:
    """`(count, 3)` in metres, at least 1 m from the walls and from each other."""
    low = (TALKER_GAP_M, TALKER_GAP_M, MOUTH_HEIGHTS_M[0])
    high = (room[0] - TALKER_GAP_M, room[1] - TALKER_GAP_M, MOUTH_HEIGHTS_M[1])
    positions: list[Floats] = []
    for position in random.uniform(low, high, (MOST_DRAWS, 3)):
        if positions and one_height:
            position[2] = positions[0][2]
        if all(math.dist(position, other) >= TALKER_GAP_M for other in positions):
            positions.append(position)
        if len(positions) == count:
            return np.array(positions)
    raise InputError(f"{count} talkers do not fit {TALKER_GAP_M:g} m apart: use a larger room.")


def clips_in(folder: Path | None) -> list[Path]:
    """The folder's audio files, sorted by name."""
    paths = folder.iterdir() if folder else ()
    return sorted(path for path in paths if path.suffix.lower() in CLIP_SUFFIXES)


def choose_sounds(kind: str, folder: Path | None, count: int, random: Random) -> list[str]:
    """A different clip for each talker, as far as they go."""
    clips = [str(path.absolute()) for path in clips_in(folder) if path.name.startswith(kind)]
    if clips:
        return [clips[index] for index in np.resize(random.permutation(len(clips)), count)]
    if folder and kind not in BUILT_IN_SOUNDS:
        raise InputError(f"{folder} has no clip named {kind}*: add one, such as {kind}_1.flac.")
    return [SYNTHETIC_SOUNDS.get(kind, kind)] * count


def _timing(sound: str, start_s: float, duration_s: float, random: Random) -> dict[str, Any]:
    """A source's timing, such that a segment near its clip's middle begins at `start_s`."""
    if sound in BUILT_IN_SOUNDS:
        return {}
    clip_s = len(read_sound(Path(sound))) / SAMPLE_RATE
    excerpt_s = max(0.0, clip_s - duration_s) * random.uniform(0.35, 0.65)
    return {"offset_s": (excerpt_s - start_s) % clip_s, "start_s": max(0.0, start_s - excerpt_s)}
