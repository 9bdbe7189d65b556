"""Sync without calibration claps, separate recorders, and the microphones' self-survey."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from fusion_center.stages import Estimate
from fusion_center.tdoa.procrustes import largest_move_m
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from simulator.sound_cards import Card, cards_of
from sonomesh.api import survey
from sonomesh.offline.pipeline import OfflineRun
from sonomesh.offline.recorders import Recorders
from sonomesh.presets import PRESETS, Preset
from sonomesh.studies.harness.aggregation import aggregate, hit_rate
from sonomesh.studies.harness.figures import survey_figure
from sonomesh.studies.harness.report import Report, Row
from sonomesh.studies.harness.scoring import errors_by_second
from sonomesh.studies.harness.simulated_network import CHUNK_SAMPLES, WIFI, sync_only
from sonomesh.studies.runner import Plan
from sonomesh.studies.scenarios.meetings import Office, Segment

RUNS = 3
RT60S_S = (0.3, 0.6)
LIVE_POSITIONS, SPEECH_SAMPLES = 8, 5 * SAMPLE_RATE
RECORDED_POSITIONS, RECORDED_SAMPLES = 10, 15 * SAMPLE_RATE
LATEST_START_S = 10
CLAPS = 40
WRONG_M = 0.1  # of a microphone's position, or of the clocks' standard deviation as a distance


@dataclass(frozen=True)
class Outcome:
    """`error_m` is None where the solver refused."""

    error_m: float | None = None
    hit_rate: float | None = None
    hit_rate_shared_clock: float | None = None
    cpu_s: float | None = None


OfficeFactory = Callable[..., Office]


def _acquisition(positions: int, office_of: OfficeFactory, preset: Preset, seed: int) -> Outcome:
    office = office_of(seat_count=LIVE_POSITIONS, seat_samples=SPEECH_SAMPLES)
    network = sync_only(office.scene.changed(clocks={}), preset, WIFI, seed)
    for segment in islice(office.talk("seats" if positions > 1 else "still"), LIVE_POSITIONS):
        for _ in network.play(segment.audio):
            if times_s := network.clock_times_s():  # at first acquisition, before any refinement
                return Outcome(float(np.std(times_s)) * network.center.layout.speed_of_sound)
    return Outcome()


def _recorders(office_of: OfficeFactory, preset: Preset, seed: int) -> Outcome:
    office = office_of(seat_count=RECORDED_POSITIONS, seat_samples=RECORDED_SAMPLES)
    segments, layout = list(islice(office.talk("seats"), RECORDED_POSITIONS)), office.scene.layout()
    audio = np.hstack([segment.audio for segment in segments])
    starts = np.random.default_rng(seed).integers(LATEST_START_S * SAMPLE_RATE, size=len(audio))
    cards = _free_cards(office)
    firsts = [card.record(audio[0, :0])[0] for card in cards]
    files = map(_recorded, cards, (row[start:] for row, start in zip(audio, starts, strict=True)))
    channels = [partial(_pieces, file) for file in files]
    recorders = Recorders(channels, layout, preset)
    try:
        estimates = list(recorders.estimates(OfflineRun(layout, preset)))
    except InputError:
        return Outcome()
    # How far apart the reported clocks put the recording's middle.
    middle, clocks, times_s = audio.shape[1] // 2, recorders.clocks.values(), []
    for card, start, first, clock in zip(cards, starts, firsts, clocks, strict=True):
        count = card.count_at(middle - start) - first
        times_s.append(clock.offset_s + count / SAMPLE_RATE / (1 + clock.drift_ppm / 1e6))
    shared = OfflineRun(layout, preset).estimates([audio], SAMPLE_RATE)
    return Outcome(
        error_m=float(np.std(times_s)) * layout.speed_of_sound,
        hit_rate=_hit_rate(estimates, segments, -starts[0] / SAMPLE_RATE),
        hit_rate_shared_clock=_hit_rate(shared, segments, 0),
    )


def _hit_rate(estimates: Iterable[Estimate], played: Sequence[Segment], start_s: float) -> float:
    """Of the seconds in which all are recording."""
    return hit_rate(errors_by_second(estimates, played, start_s)[0][LATEST_START_S + 1 :])


def _surveying(office_of: OfficeFactory, preset: Preset, _seed: int) -> Outcome:
    office = office_of()
    cards = _free_cards(office)
    rows = [_recorded(card, row) for card, row in zip(cards, office.clapping(CLAPS), strict=True)]
    began_s, true = time.process_time(), office.scene.true_microphones()
    try:
        found = survey([row[: min(map(len, rows))] for row in rows], SAMPLE_RATE, preset=preset)
    except InputError:
        return Outcome()
    return Outcome(largest_move_m(found.microphones, true), cpu_s=time.process_time() - began_s)


KINDS: dict[str, Callable[[OfficeFactory, Preset, int], Outcome]] = {
    "lock, 8 places": partial(_acquisition, LIVE_POSITIONS),
    "lock, 1 place": partial(_acquisition, 1),
    "recorders": _recorders,
    "survey": _surveying,
}
CASES = {f"{kind}, {rt60_s} s": (KINDS[kind], rt60_s) for kind in KINDS for rt60_s in RT60S_S}


def run(plan: Plan) -> Report:
    names, preset = plan.select_rows(CASES), plan.presets[0] if plan.presets else PRESETS["default"]
    outcomes = plan.repeat_rows(partial(_trial, names, preset, plan.sounds), RUNS)
    errors_m = {name: [o.error_m for o in each if o.error_m] for name, each in outcomes.items()}
    rows = [{"scene": name, **_summary(each)} for name, each in outcomes.items()]
    return Report(rows, {"survey": survey_figure(rows, errors_m, WRONG_M)})


def _trial(
    names: Sequence[str], preset: Preset, sounds: Path | None, seed: int, _run: int
) -> dict[str, Outcome]:
    @cache
    def office(rt60_s: float, **more: Any) -> Office:
        return Office(seed, sounds=sounds, rt60_s=rt60_s, **more)

    chosen = [(name, *CASES[name]) for name in names]
    return {name: kind(partial(office, rt60_s), preset, seed) for name, kind, rt60_s in chosen}


def _free_cards(office: Office) -> list[Card]:
    return cards_of(office.scene.changed(clocks={}), 1)


def _recorded(card: Card, samples: Floats) -> Floats:
    return np.concatenate([card.record(piece)[1] for piece in _pieces(samples)])


def _pieces(samples: Floats) -> Iterator[Floats]:
    return iter(np.split(samples, range(0, len(samples), 8 * CHUNK_SAMPLES)[1:]))


def _summary(rooms: Sequence[Outcome]) -> Row:
    errors_m = [room.error_m for room in rooms if room.error_m is not None]
    return {
        "rooms": len(rooms),
        "accepted": len(errors_m),
        "wrong": sum(error_m > WRONG_M for error_m in errors_m),
        "median_m": aggregate(median, errors_m),
        "hit_rate": aggregate(fmean, (room.hit_rate for room in rooms)),
        "hit_rate_shared_clock": aggregate(fmean, (room.hit_rate_shared_clock for room in rooms)),
        "most_cpu_s": aggregate(max, (room.cpu_s for room in rooms)),
    }
