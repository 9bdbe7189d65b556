"""Files as they come from the field: whose each is, and when it starts."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from protocol.errors import InputError
from protocol.sound_files.reader import SoundFile
from sonomesh.files.audio import open_sound
from sonomesh.files.folder import sounds_under
from sonomesh.files.matching import channels_by_row, files_by_row, owners
from sonomesh.files.recorder_table import RecorderTable
from sonomesh.files.starts import EPOCH, Start, named_start
from sonomesh.files.timeline import Take

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployment:
    """The files of some recorders on one timeline, whose 0 is the start of the earliest.

    Attributes:
        names: The ids that have files, in the table's order.
        takes: In the order of their starts.
        origin: The timeline's 0, if the starts have dates.
    """

    names: tuple[str, ...]
    takes: Sequence[Take]
    origin: datetime | None


class _Recorder(NamedTuple):
    """Files in a row, with the table's start for the first and each microphone's channel."""

    files: Sequence[SoundFile]
    stated: Start | None
    channels: Mapping[str, int]


def open_deployment(paths: Sequence[Path], table: RecorderTable, zone: tzinfo = UTC) -> Deployment:
    """From files and folders. A time in a file's name is in `zone`, unless it names its own."""
    recorders = [*_recorders(_readable(sounds_under(paths)), table)]
    starts = [_starts(recorder, zone) for recorder in recorders]
    kinds = {_kind(recorder, zone): next(iter(recorder.channels)) for recorder in recorders}
    if len(kinds) > 1:
        (kind, name), (other_kind, other), *_ = kinds.items()
        raise InputError(
            f"The start of {name} is {kind}, but that of {other} is {other_kind}: "
            f"give each row of {table.path} a `start` of one kind."
        )
    first = min(since for own in starts for since in own.values())
    takes = [
        Take(file, (since - first).total_seconds(), _channels_in(file, recorder))
        for recorder, own in zip(recorders, starts, strict=True)
        for file, since in own.items()
    ]
    present = {name for take in takes for name in take.channels}
    if missing := [name for name in table.channels if name not in present]:
        log.warning("%s has no file for %s: going on without.", table.path, ", ".join(missing))
    names = tuple(name for name in table.channels if name in present)
    origin = EPOCH + first if "a date" in kinds else None
    return Deployment(names, sorted(takes, key=lambda take: take.start_s), origin)


def _readable(paths: Sequence[Path]) -> dict[Path, SoundFile]:
    """A flat battery leaves an empty file, which must not cost the rest of a season."""
    files, errors = {}, []
    for path in paths:
        if path.is_fifo():
            raise InputError(f"{path} is a pipe, whose length is unknown: save it as a file.")
        try:
            if not (file := open_sound(path)).samples:
                raise InputError(f"{path} is empty, or cut off before any sound: record it again.")
            files[path] = file
        except InputError as error:
            if not path.exists():
                raise
            errors.append(error)
    if not files:
        raise errors[0]
    for skipped in errors:
        log.warning("Passing over a file. %s", skipped)
    return files


def _recorders(files: Mapping[Path, SoundFile], table: RecorderTable) -> Iterator[_Recorder]:
    names, paths = [*table.channels], sorted(files, key=_natural_order)
    first = files[paths[0]]
    if len(paths) > 1 and (first.channels <= 2 or any(owners(paths, names))):
        for name, own in files_by_row(paths, names, table.path).items():
            channels = {name: files[own[0]].main_channel}
            yield _Recorder([files[path] for path in own], table.starts[name], channels)
        return
    for file in files.values():  # each holds all the microphones
        if file.channels != first.channels:
            raise InputError(
                f"{file.path} has {file.channels} channel(s), but {first.path} has "
                f"{first.channels}: give the files of one recorder, or name each after its row."
            )
    channels = channels_by_row(first.path, first.channels, table.channels, table.path)
    for start in dict.fromkeys(table.starts.values()):
        together = {name: n for name, n in channels.items() if table.starts[name] == start}
        yield _Recorder([files[path] for path in paths], start, together)


def _starts(recorder: _Recorder, zone: tzinfo) -> dict[SoundFile, timedelta]:
    """The table's start is that of the earliest file. Files with no time follow each other."""
    named = {f: start.since for f in recorder.files if (start := named_start(f.path.name, zone))}
    if not named:
        elapsed_s = 0.0
        for file in recorder.files:
            named[file] = timedelta(seconds=elapsed_s)
            elapsed_s += file.samples / file.sample_rate
        if len(named) > 1:
            log.info("Taking %s and the files after it to have no gaps.", recorder.files[0].path)
    for file in recorder.files:
        if file not in named:
            raise InputError(
                f"{file.path} has no date and time in its name, unlike {next(iter(named)).path}: "
                "add them, as in 20260501_060000, or leave it out."
            )
    for file, other in pairwise(sorted(named, key=named.__getitem__)):
        if named[file] == named[other]:
            raise InputError(f"{file.path} and {other.path} start at the same time: give one.")
    shift = recorder.stated.since - min(named.values()) if recorder.stated else timedelta()
    return {file: since + shift for file, since in named.items()}


def _kind(recorder: _Recorder, zone: tzinfo) -> str:
    start = recorder.stated or named_start(recorder.files[0].path.name, zone)
    return "unknown" if start is None else "a date" if start.is_dated else "in seconds"


def _channels_in(file: SoundFile, recorder: _Recorder) -> dict[str, int]:
    """A recorder may have been switched from stereo to mono."""
    return {name: min(channel, file.channels - 1) for name, channel in recorder.channels.items()}


def _natural_order(path: Path) -> list[str]:
    """So that take9 comes before take10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]
