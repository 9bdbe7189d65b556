"""A recording's microphones: the channels of one file, or a file for each."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from socket import gethostname
from statistics import mode

from protocol.arrays import Floats
from protocol.codec.encoding import Encoding
from protocol.errors import InputError
from protocol.sound_files.reader import SoundFile
from sonomesh.files.matching import channels_by_row, files_by_row, owners
from sonomesh.offline.nodes import OfflineNodes, SentBlock
from sonomesh.offline.out_of_band import out_of_band_note
from sonomesh.offline.recorders import UnmatchedError
from sonomesh.offline.resampling import SAMPLE_RATES, Channel, resampled

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Track:
    """One microphone's sound: a channel of a file, counted from 0."""

    file: SoundFile
    channel: int

    def blocks(self, start_s: int = 0) -> Iterator[Floats]:
        """`(1, samples)`, at the file's rate."""
        return _blocks(self.file, [self.channel], start_s)

    def at_node_rate(self, start_s: int = 0) -> Iterator[Floats]:
        """As a `Channel`."""
        return (block[0] for block in resampled(self.blocks(start_s), self.file.sample_rate))


@dataclass(frozen=True)
class Recording:
    """The tracks by id, in the table's order. A row with no file has none."""

    tracks: Mapping[str, Track]

    @property
    def files(self) -> list[SoundFile]:
        return list(dict.fromkeys(track.file for track in self.tracks.values()))

    @property
    def channels(self) -> list[Channel]:
        """Each microphone on its own, at any rate and length."""
        return [track.at_node_rate for track in self.tracks.values()]

    @property
    def lengths_s(self) -> dict[str, float] | None:
        """By id, unless there is a pipe."""
        if not all(file.path.is_file() for file in self.files):
            return None
        return {name: t.file.samples / t.file.sample_rate for name, t in self.tracks.items()}

    def blocks(self, start_s: int = 0) -> Iterator[Floats]:
        """`(microphones, samples)` at the file's rate, from a recording that is one file."""
        (file,) = self.files
        return _blocks(file, [track.channel for track in self.tracks.values()], start_s)

    def sent_by(self, nodes: OfflineNodes) -> Iterator[SentBlock]:
        """What these nodes send of it from their `start_s` on, if its files share a clock."""
        if len(self.files) == 1:
            return nodes.on_one_clock(self.blocks(nodes.start_s), self.files[0].sample_rate)
        tracks = self.tracks.values()
        return nodes.started_together([partial(t.at_node_rate, nodes.start_s) for t in tracks])

    def out_of_band_note(self, encoding: Encoding) -> str | None:
        """From a further pass over two microphones, in case one is dead. A pipe allows none."""
        first, *_, last = self.tracks.values()
        notes = (
            out_of_band_note(track.blocks(), track.file.sample_rate, encoding)
            for track in (first, last)
            if track.file.path.is_file()
        )
        return next(filter(None, notes), None)

    @contextmanager
    def explaining(self, encoding: Encoding) -> Iterator[None]:
        """Where no sound can be matched because all of it is too high, say that instead."""
        try:
            yield
        except UnmatchedError as error:
            raise InputError(self.out_of_band_note(encoding) or str(error)) from error

    def check_one_rate(self) -> None:
        rate = mode(file.sample_rate for file in self.files)
        usual = next(file for file in self.files if file.sample_rate == rate)
        for file in self.files:
            if file.sample_rate != rate:
                raise InputError(
                    f"{file.path} has a sample rate of {file.sample_rate} Hz, but {usual.path} has "
                    f"{rate} Hz: give files of one rate and clock, or for separate recorders add "
                    "--track --free-clocks."
                )


def open_recording(paths: Sequence[Path], rows: Mapping[str, int | None], table: Path) -> Recording:
    """The audio of the `rows` of `table`, which are ids with any channel numbers."""
    if len(paths) == 1:
        return _of_channels(open_sound(paths[0]), rows, table)
    if not any(owners(paths, list(rows))) and open_sound(paths[0]).channels >= len(rows):
        raise InputError(
            f"{paths[0]} has a channel for each microphone, so it is a whole recording: give one "
            "such file, or the folder that holds them all."
        )
    tracks = {}
    for name, (path, *others) in files_by_row(paths, list(rows), table).items():
        if others:
            raise InputError(f"{path} and {others[0]} are both microphone {name}: give one.")
        tracks[name] = _own_track(path)
    if missing := [name for name in rows if name not in tracks]:
        log.warning("%s has no file for %s: going on without.", table, ", ".join(missing))
    return Recording(tracks)


def open_unlisted(paths: Sequence[Path], rows: Mapping[str, int | None], table: Path) -> Recording:
    """The same where the table may lack microphones: those are named after their files.

    The channels of one file are mic1 and so on, unless the table names them otherwise.
    """
    if len(paths) == 1:
        file = open_sound(paths[0])
        usual = dict.fromkeys(f"mic{number}" for number in range(1, file.channels + 1))
        renames = any(
            number is not None and name != f"mic{number}" for name, number in rows.items()
        )
        return _of_channels(file, rows if renames or len(rows) == file.channels else usual, table)
    stems = [path.stem for path in paths]
    own = stems if len(set(stems)) == len(stems) else [p.absolute().parent.name for p in paths]
    names = [row or name for row, name in zip(owners(paths, list(rows)), own, strict=True)]
    is_whole = set(names) <= set(rows)
    return open_recording(paths, rows if is_whole else dict.fromkeys([*names, *rows]), table)


def _of_channels(file: SoundFile, rows: Mapping[str, int | None], table: Path) -> Recording:
    channels = channels_by_row(file.path, file.channels, rows, table)
    return Recording({name: Track(file, channel) for name, channel in channels.items()})


def _own_track(path: Path) -> Track:
    file = open_sound(path)
    if file.channels > 1:
        log.info(
            "%s has %d channels: using channel %d.", path, file.channels, file.main_channel + 1
        )
    return Track(file, file.main_channel)


def open_sound(path: Path) -> SoundFile:
    file = SoundFile(path)
    low, high = SAMPLE_RATES
    if not low <= file.sample_rate <= high:
        raise InputError(
            f"{path} is sampled at {file.sample_rate} Hz: resample it to {low} to {high} Hz."
        )
    return file


def _blocks(file: SoundFile, channels: list[int], start_s: int) -> Iterator[Floats]:
    if not file.path.exists():  # it was opened on another machine
        raise InputError(f"Cannot find {file.path} on {gethostname()}: share its folder there.")
    is_all, is_empty = channels == list(range(file.channels)), True
    for block in file.blocks(start_s * file.sample_rate):
        is_empty = False
        yield block if is_all else block[channels]
    if is_empty and not start_s:
        raise InputError(f"{file.path} is empty, or cut off before any sound: record it again.")
