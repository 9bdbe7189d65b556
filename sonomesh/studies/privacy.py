"""How many spoken words an eavesdropper at the fusion center recovers, at each budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import fft

from protocol.arrays import Floats
from protocol.codec.encoding import DEFAULT_ENCODING, PAPER_ENCODING, SAMPLE_RATE
from protocol.errors import InputError
from protocol.messages.packet import Packet
from protocol.wire import RAW_BYTES_PER_S
from simulator.offline import Simulation, simulate
from simulator.signals.sounds import read_sound
from sonomesh.offline.nodes import OfflineNodes
from sonomesh.presets import PRESETS, Preset, resolve_preset
from sonomesh.studies.baselines.eavesdropper import delay_and_sum, rebuild, with_contrast
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.transcription import LONGEST_S, recovered, transcribe, words
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenes import OFFICE_ROOM, clips_in, office_scene, talker_positions
from sonomesh.studies.trials import locate_in

RUNS = 16
BUDGETS = (300, 960, 2000, 4000, 8000)
RT60_S, SNR_DB = 0.35, 30.0  # a quiet, dry room, which favours the eavesdropper
SILENCE_S = 1.0  # before the sentence, so that the nodes have saved all the bytes that they may
LOW_PASS_ROWS = slice(8, 72)  # of a frame's DCT: 190 to 1,700 Hz, which fits 960 B/s at 2 bits
RAW = "raw audio"


@dataclass(frozen=True)
class Overheard:
    """The transcripts of a clean clip and of what the eavesdropper made of it."""

    reference: str
    transcript: str
    bytes_per_node_s: float


def run(plan: Plan) -> Report:
    clips = [clip for clip in clips_in(plan.sounds) if clip.name.startswith("speech")]
    if len(clips) < 2:
        raise InputError(
            "This study needs real sentences: give --sounds a folder with two or more English "
            "clips, named like speech_1.flac."
        )
    methods = _methods(plan.presets)
    methods = {name: methods[name] for name in plan.select_rows(methods)}
    outcomes = plan.repeat_rows(partial(_trial, methods, clips), RUNS)
    return Report([{"method": name, **scores(runs)} for name, runs in outcomes.items()])


def scores(runs: Sequence[Overheard]) -> Row:
    """A row. `chance_rate` scores each sentence against the transcripts of the other sentences."""
    counts = [words(run.reference).total() for run in runs]
    found = [recovered(run.reference, run.transcript) for run in runs]
    strangers = [(a, b) for a in runs for b in runs if a.reference != b.reference]
    lucky = sum(recovered(a.reference, b.transcript) for a, b in strangers)
    chances = sum(words(a.reference).total() for a, _ in strangers)
    return {
        "runs": len(runs),
        "words": sum(counts),
        "word_rate": sum(found) / sum(counts),
        "chance_rate": lucky / chances if chances else None,
        "best_sentence_rate": max(hits / count for hits, count in zip(found, counts, strict=True)),
        "bytes_per_node_s": round(fmean(run.bytes_per_node_s for run in runs)),
    }


def overhear(scene: Simulation, preset: Preset, position: Sequence[float]) -> tuple[Floats, float]:
    """The sound `(samples,)` at a position, from the packets alone; and each node's B/s."""
    nodes = OfflineNodes(scene.layout, preset.without_emphasis())  # as a listener would ask
    sent: list[list[Packet]] = [[] for _ in scene.audio]
    for block in nodes.on_one_clock([scene.audio], scene.sample_rate):
        for channel, packet in block.packets:
            sent[channel].append(packet)
    audio = np.array([rebuild(packets, preset.encoding, scene.audio.shape[1]) for packets in sent])
    beam = delay_and_sum(audio, scene.layout, position)
    return with_contrast(
        beam
    ) if preset.encoding.scheme.marks_onsets else beam, nodes.sent.bytes_per_node_s


def _methods(presets: Sequence[Preset]) -> dict[str, Preset | None]:
    methods: dict[str, Preset | None] = {}
    for preset in presets or PRESETS.values():
        if preset.encoding.budget is None:  # it has one rate
            methods[preset.name] = preset
        else:
            methods |= {f"{preset.name} {b}": resolve_preset(preset, b) for b in BUDGETS}
    if not presets:
        # Settings for listening: a node accepts the first at its default ceiling, not the second.
        signs = DEFAULT_ENCODING.changed(rows=DEFAULT_ENCODING.columns, bits=1)
        methods[f"1-bit tiles {signs.budget}"] = replace(PRESETS["default"], encoding=signs)
        matrix = fft.dct(np.eye(PAPER_ENCODING.columns), axis=0, norm="ortho")[LOW_PASS_ROWS]
        codec = PAPER_ENCODING.changed(matrix=matrix, bits=2, budget=DEFAULT_ENCODING.budget)
        methods[f"low-pass frames {codec.budget}"] = replace(PRESETS["paper"], encoding=codec)
    return methods | {RAW: None}


def _trial(
    methods: Mapping[str, Preset | None], clips: Sequence[Path], seed: int, run: int
) -> dict[str, Overheard]:
    clip = clips[run % len(clips)]
    reference, scene = _reference(clip), _spoken(clip, seed)
    sources = locate_in(scene, PRESETS["default"]).sources
    position = sources[0].position if sources else scene.microphones.mean(axis=0).tolist()
    outcomes = {}
    for name, preset in methods.items():
        if preset:
            sound, bytes_per_s = overhear(scene, preset, position)
        else:
            sound, bytes_per_s = delay_and_sum(scene.audio, scene.layout, position), RAW_BYTES_PER_S
        transcript = transcribe(sound[round(SILENCE_S * SAMPLE_RATE) :])
        outcomes[name] = Overheard(reference, transcript, bytes_per_s)
    return outcomes


@cache
def _reference(clip: Path) -> str:
    sound = read_sound(clip)
    if len(sound) > LONGEST_S * SAMPLE_RATE:
        raise InputError(f"{clip} is longer than {LONGEST_S} s: cut it into sentences.")
    if not words(reference := transcribe(sound)):
        raise InputError(f"The recogniser hears no word in {clip}: leave that clip out.")
    return reference


def _spoken(clip: Path, seed: int) -> Simulation:
    """The whole clip, once, from a random position in an office."""
    clip_s = len(read_sound(clip)) / SAMPLE_RATE
    [position] = talker_positions(1, OFFICE_ROOM, False, np.random.default_rng(seed)).tolist()
    timing = {"start_s": SILENCE_S, "offset_s": -SILENCE_S % clip_s}
    source = {"sound": str(clip), "at": position} | timing
    keys = {"rt60_s": RT60_S, "snr_db": SNR_DB, "duration_s": SILENCE_S + clip_s}
    return simulate(office_scene(seed, sources=[source]).changed(**keys))
