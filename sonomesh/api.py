"""`sonomesh.locate`, `track`, `events` and `survey`: the pipeline on arrays."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fusion_center.events.detection import Span
from fusion_center.events.event import Event
from fusion_center.localization.warm_up import warm_up
from fusion_center.stages import Estimate
from protocol.arrays import Floats
from protocol.building import Rooms, RoomsLike, checked_rooms
from protocol.errors import InputError
from protocol.layout import POSITION_ERROR_M, Layout
from protocol.room import Room
from sonomesh.offline.events import find_events
from sonomesh.offline.out_of_band import out_of_band_note
from sonomesh.offline.pipeline import OfflineRun, Result, locate_blocks
from sonomesh.offline.resampling import check_rate, resampled
from sonomesh.offline.surveying import Survey, check_survey, survey_channels
from sonomesh.presets import Preset, resolve_preset

log = logging.getLogger(__name__)

CHUNK_SAMPLES = 98_304  # converted at a time, so that no copy of a long recording is made

warm_up()  # a part of loading, so that a first call is as quick as the next


def locate(
    audio: ArrayLike,
    sample_rate: float,
    microphones: ArrayLike,
    *,
    room: RoomsLike | None = None,
    height: float | None = None,
    preset: str | Path | Preset = "default",
    budget: int | None = None,
    temperature: float = 20.0,
    position_error_m: float = POSITION_ERROR_M,
) -> Result:
    """Find the still sources in a recording, from what its nodes would have sent.

    Args:
        audio: Samples `(channels, samples)`, at any level. The channels share one clock.
        sample_rate: In Hz, from 1,000 to 768,000.
        microphones: Positions `(channels, 3)`, in metres, with z up from the floor.
        room: Length, width and height in metres, a `Room` for any other floor plan, or a dict
            of several by name. Without it, the search covers the box round the microphones and a
            margin.
        height: The sources' z in metres, if it is known. Three microphones are then enough.
        preset: `"default"`, `"paper"`, the path of a preset file, or a `Preset`.
        budget: The most bytes a second that a node may send. The default preset's is 960.
        temperature: Of the air, in °C. It gives the speed of sound.
        position_error_m: How well the microphones were measured: the standard deviation of each
            coordinate, from 0 to 0.5. The default suits a tape measure.

    Raises:
        InputError: If an argument cannot be used. The message says what to change.

    >>> import sonomesh
    >>> scene = sonomesh.simulate("office")
    >>> result = sonomesh.locate(scene.audio, scene.sample_rate, scene.microphones, room=scene.room)
    >>> [round(metres) for metres in result.sources[0].position]
    [2, 4, 1]
    """
    layout, chunks = _prepare(audio, microphones, room, height, temperature, position_error_m)
    settings = resolve_preset(preset, budget)
    result = locate_blocks(chunks, sample_rate, layout, settings)
    if result.sources:
        return result
    ends = (chunk[[0, -1]] for chunk in _chunks(np.asarray(audio)))  # two, in case one is dead
    return replace(result, note=out_of_band_note(ends, sample_rate, settings.encoding))


def track(
    audio: ArrayLike,
    sample_rate: float,
    microphones: ArrayLike,
    *,
    room: RoomsLike | None = None,
    height: float | None = None,
    preset: str | Path | Preset = "default",
    budget: int | None = None,
    temperature: float = 20.0,
    position_error_m: float = POSITION_ERROR_M,
) -> Iterator[Estimate]:
    """Follow moving sources through a recording: one `Estimate` a block, about two a second.

    The arguments are those of `locate`. A source keeps its `id` from one estimate to the next.
    The work is done as the estimates are read.

    >>> import sonomesh
    >>> scene = sonomesh.simulate("office")
    >>> run = sonomesh.track(scene.audio, scene.sample_rate, scene.microphones, room=scene.room)
    >>> first = next(estimate for estimate in run if estimate.sources)
    >>> [round(metres) for metres in first.sources[0].position]
    [2, 4, 1]
    """
    layout, chunks = _prepare(audio, microphones, room, height, temperature, position_error_m)
    return OfflineRun(layout, resolve_preset(preset, budget)).estimates(chunks, sample_rate)


def events(
    audio: ArrayLike,
    sample_rate: float,
    microphones: ArrayLike,
    *,
    room: RoomsLike | None = None,
    outdoors: bool = False,
    band: tuple[float, float] | None = None,
    detections: Sequence[Span] | None = None,
    height: float | None = None,
    preset: str | Path | Preset = "default",
    budget: int | None = None,
    temperature: float = 20.0,
    wind_m_s: tuple[float, float] | None = None,
    speed_m_s: float | None = None,
    position_error_m: float = POSITION_ERROR_M,
) -> list[Event]:
    """List each stretch of sound from one position, in the order of their starts.

    Args:
        audio: Samples `(channels, samples)` on one timeline, NaN where a recorder has no sound.
        microphones: Positions `(channels, 3)` in metres. Outdoors their origin is anywhere.
        outdoors: There are no walls, and the site is up to 5 km wide. Three microphones will do.
        band: The lowest and highest frequency to listen to, in Hz, up to 24,000.
        detections: Locate only these. Each gives one event or none; `Event.span` is its index.
        wind_m_s: Outdoors, the air's velocity along x and y.
        speed_m_s: The speed of sound, as for water. It overrules the temperature.

    The other arguments are those of `locate`. A faulty microphone or clock is logged as a warning.

    >>> import numpy as np, sonomesh
    >>> microphones = np.array([[0, 0, 2], [90, 0, 2], [90, 80, 2], [0, 80, 2], [40, 120, 2]])
    >>> audio = np.random.default_rng(0).normal(0, 0.001, (5, 96_000))
    >>> for row, metres in zip(audio, np.linalg.norm(microphones - [30, 50, 2], axis=1)):
    ...     row[round(48_000 * (1 + metres / 343.2))] += 1
    >>> [event] = sonomesh.events(audio, 48_000, microphones, outdoors=True)
    >>> round(event.start_s, 1), [round(metres) for metres in event.position[:2]]
    (1.0, [30, 50])
    """
    site = {"outdoors": outdoors, "wind_m_s": wind_m_s, "speed_m_s": speed_m_s}
    layout, chunks = _prepare(
        audio, microphones, room, height, temperature, position_error_m, **site
    )
    settings = resolve_preset(preset, budget).with_band(band)
    run = find_events(chunks, sample_rate, layout, settings, detections)
    found = sorted(filter(None, run), key=lambda event: event.start_s)
    for channel, fault in run.faults.items():
        log.warning("Channel %d: %s.", channel, fault)
    return found


def survey(
    audio: ArrayLike,
    sample_rate: float,
    *,
    rough: Mapping[int, ArrayLike] | None = None,
    room: Sequence[float] | Room | None = None,
    preset: str | Path | Preset = "default",
    budget: int | None = None,
    temperature: float = 20.0,
) -> Survey:
    """Find the microphones' positions from claps or speech at some 30 positions, high and low.

    Args:
        audio: Samples `(channels, samples)` of 5 to 32 microphones. They need share no clock.
        sample_rate: In Hz.
        rough: Guessed positions `(x, y, z)` in metres of a few microphones, by channel from 0.
            Without them the result may be rotated, shifted or mirrored against the room.
        room: Length, width and height in metres, or a `Room`. It helps rule out the mirror image.

    The other arguments are those of `locate`.

    >>> import numpy as np, sonomesh
    >>> path = np.random.default_rng(0).uniform((1, 1, 0.6), (6, 5, 2.2), (24, 3)).tolist()
    >>> claps = {"sound": "claps", "path": path, "rest_s": 0.7}
    >>> scene = sonomesh.simulate({"duration_s": 17, "rt60_s": 0.15, "sources": [claps]})
    >>> rough = dict(enumerate(scene.microphones.round(1)))
    >>> found = sonomesh.survey(scene.audio, scene.sample_rate, rough=rough)
    >>> np.allclose(found.microphones, scene.microphones, atol=0.1)
    True
    """
    with _as_numbers("the audio and `rough`, a dict of positions by channel,"):
        samples = np.asarray(audio)
        given = {} if rough is None else dict(rough)
        positions = np.array([*given.values()], dtype=float)
    if samples.ndim != 2 or samples.dtype.kind not in "fiu" or not np.isfinite(samples).all():
        raise InputError("Give the audio as finite numbers, in the shape (channels, samples).")
    if len(samples) > samples.shape[1]:
        raise InputError(
            f"The audio has the shape {samples.shape}: give it as (channels, samples)."
        )
    check_rate(sample_rate)
    names = [f"channel {channel}" for channel in range(len(samples))]
    guesses = {f"channel {key}": position for key, position in zip(given, positions, strict=True)}
    plan = _checked(room)
    check_survey(names, guesses, plan)

    def channel(row: int) -> Iterator[Floats]:
        return (chunk[0] for chunk in resampled(_chunks(samples[row : row + 1]), sample_rate))

    channels = [partial(channel, row) for row in range(len(names))]
    found = survey_channels(channels, names, resolve_preset(preset, budget), guesses, temperature)
    return found.framed(guesses, plan)


def _prepare(
    audio: ArrayLike,
    microphones: ArrayLike,
    room: RoomsLike | None,
    height: float | None,
    temperature: float,
    position_error_m: float,
    **site: Any,
) -> tuple[Layout, Iterator[Floats]]:
    with _as_numbers("the audio and the microphones"):
        samples, positions = np.asarray(audio), np.array(microphones, dtype=float, ndmin=2)
    names = tuple(f"channel {channel}" for channel in range(len(positions)))
    layout = Layout(
        names,
        positions,
        _checked(room),
        height,
        temperature,
        position_error_m=position_error_m,
        **site,
    ).sufficient()
    if samples.ndim != 2 or len(samples) != len(positions) or samples.dtype.kind not in "fiu":
        raise InputError(
            f"The audio is {samples.dtype} of shape {samples.shape}, but there are {len(names)} "
            f"microphones: give real numbers as (channels, samples), here ({len(positions)}, n)."
        )
    return layout, _chunks(samples)


@contextmanager
def _as_numbers(what: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"Give {what} as numbers, in rows of equal length.") from error


def _checked(room: RoomsLike | None) -> Rooms | None:
    return None if room is None else checked_rooms(room)


def _chunks(samples: Floats) -> Iterator[Floats]:
    for start in range(0, samples.shape[1], CHUNK_SAMPLES):
        chunk = samples[:, start : start + CHUNK_SAMPLES]
        # Integers need no check for NaN, and the encoders convert them as they copy them.
        yield chunk.astype(np.float32, copy=False) if chunk.dtype.kind == "f" else chunk
