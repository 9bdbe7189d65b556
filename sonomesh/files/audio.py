"""Reads a recording in blocks: one multichannel file, or a mono file for each microphone."""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.sound_files import promises_more
from sonomesh.offline.resampling import SAMPLE_RATES, Channel, resampled

BLOCK_SAMPLES = 32_768  # 17 MB for the most channels that we take
MIN_SHARE_OF_LONGEST = 0.75  # recorders stop a moment apart; a file shorter than this lost a part
UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's count of samples in a stream
MP3_LENGTH_SLACK = 0.1  # an MP3's length may be an estimate
FREE_CLOCKS = "for separate recorders add --track --free-clocks"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recording:
    """Blocks `(channels, samples)` with the channels in the microphones' order; read them once."""

    sample_rate: int
    blocks: Iterator[Floats]


@contextmanager
def open_recording(paths: Sequence[Path], names: Sequence[str], table: Path) -> Iterator[Recording]:
    """The audio of the microphones `names`, which are the rows of `table`."""
    with ExitStack() as stack:
        if len(paths) == 1:
            files = [stack.enter_context(_open(paths[0]))]
            _check_channels(files[0], names, table)
        else:
            files = [stack.enter_context(_open(path)) for path in _by_id(paths, names, table)]
            _check_alike(files)
        yield Recording(files[0].samplerate, _blocks(files))


def channels_of(paths: Sequence[Path], names: Sequence[str], table: Path) -> list[Channel]:
    """The same microphones, each on its own: at any rate and length, and a stereo file's left."""
    if len(paths) > 1:
        return [partial(_channel, path, 0) for path in _by_id(paths, names, table)]
    with _open(paths[0]) as file:
        _check_channels(file, names, table)
    return [partial(_channel, paths[0], column) for column in range(len(names))]


def names_of(paths: Sequence[Path]) -> list[str]:
    """The ids of microphones that have no table: the files' names, or mic1 and so on."""
    if len(paths) > 1:
        return [path.stem for path in paths]
    with _open(paths[0]) as file:
        return [f"mic{number}" for number in range(1, file.channels + 1)]


def _channel(path: Path, column: int) -> Iterator[Floats]:
    with _open(path) as file:
        blocks = (block[column : column + 1] for block in _file_blocks(file))
        yield from (block[0] for block in resampled(blocks, file.samplerate))


def _check_channels(file: soundfile.SoundFile, names: Sequence[str], table: Path) -> None:
    if file.channels != len(names):
        raise InputError(
            f"{file.name} has {file.channels} channel(s), but {table} lists {len(names)} "
            "microphones: give one row for each channel, or a mono file for each row."
        )


class _AudioFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Else soundfile seeks after each read, which fails on a FLAC of unknown length."""
        return False


@contextmanager
def _open(path: Path) -> Iterator[_AudioFile]:
    try:
        with path.open("rb") as raw:  # libsndfile would only say "System error"
            if raw.seekable() and not raw.read(1):
                raise InputError(f"{path} is empty: record or copy it again.")
            file = _AudioFile(str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    except (soundfile.LibsndfileError, TypeError) as error:  # TypeError: a headerless .raw
        raise InputError(
            f"{path} is not audio in a known format, or is cut off: "
            "copy it again, or convert it to WAV or FLAC."
        ) from error
    with file:
        if promises_more(file.extra_info):
            raise _cut_off(file)
        if not file.frames:
            raise InputError(
                f"{path} is empty, or its header was never finished: record or export it again."
            )
        low, high = SAMPLE_RATES
        if not low <= file.samplerate <= high:
            raise InputError(
                f"{path} is sampled at {file.samplerate} Hz: resample it to {low} to {high} Hz."
            )
        yield file


def _cut_off(file: _AudioFile) -> InputError:
    return InputError(
        f"{file.name} is cut off or damaged, with less audio than its header promises: "
        "copy or export it again."
    )


def _by_id(paths: Sequence[Path], names: Sequence[str], table: Path) -> list[Path]:
    """The files in the order of the rows. A file's whole name is its id, in any letter case."""

    def key(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold()

    rows = {key(name): name for name in names}
    matched: dict[str, Path] = {}
    for path in paths:
        name = rows.get(key(path.stem), rows.get(key(path.name)))
        if name is None:
            raise InputError(
                f"{path} matches no row of {table}: name each mono file after its "
                f"microphone's id, such as {names[0]}{path.suffix}."
            )
        if name in matched:
            raise InputError(f"{matched[name]} and {path} are both microphone {name}: give one.")
        matched[name] = path
    if missing := [name for name in names if name not in matched]:
        raise InputError(
            f"{table} lists {len(names)} microphones, but there is no file for "
            f"{', '.join(missing)}: give a mono file for each row, or remove the row."
        )
    return [matched[name] for name in names]


def _check_alike(files: Sequence[_AudioFile]) -> None:
    rates = [file.samplerate for file in files]
    usual = max(files, key=lambda file: rates.count(file.samplerate))
    for file in files:
        if file.channels != 1:
            raise InputError(
                f"{file.name} has {file.channels} channels: "
                "give mono files only, or one multichannel file alone."
            )
        if file.samplerate != usual.samplerate:
            raise InputError(
                f"{file.name} has a sample rate of {file.samplerate} Hz, but {usual.name} has "
                f"{usual.samplerate} Hz: give files of one rate and clock, or {FREE_CLOCKS}."
            )
    known = sorted((f for f in files if f.frames != UNKNOWN_LENGTH), key=lambda f: f.frames)
    if known and known[0].frames < known[-1].frames:
        shortest, longest = known[0], known[-1]
        lengths = (
            f"{shortest.name} lasts {shortest.frames / usual.samplerate:.3f} s "
            f"and {longest.name} {longest.frames / usual.samplerate:.3f} s"
        )
        if shortest.frames < MIN_SHARE_OF_LONGEST * longest.frames:
            raise InputError(f"{lengths}, so it looks cut off: copy it again, or {FREE_CLOCKS}.")
        logger.info("%s: taking all to start together, and stopping with the shortest.", lengths)


def _blocks(files: Sequence[_AudioFile]) -> Iterator[Floats]:
    for parts in zip(*map(_file_blocks, files), strict=False):
        length = min(part.shape[1] for part in parts)
        yield np.concatenate([part[:, :length] for part in parts])


def _file_blocks(file: _AudioFile) -> Iterator[Floats]:
    done = 0
    while True:
        try:
            block = file.read(BLOCK_SAMPLES, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise _cut_off(file) from error
        if not np.isfinite(block).all():
            sample, channel = np.argwhere(~np.isfinite(block))[0]
            raise InputError(
                f"{file.name} holds NaN or infinity at {(done + sample) / file.samplerate:.3f} s "
                f"in channel {channel + 1} of {file.channels}: repair it, or export the file again."
            )
        done += len(block)
        if len(block) < BLOCK_SAMPLES:
            break
        yield block.T
    # Before the last block is given: the reader may never ask for another.
    slack = MP3_LENGTH_SLACK if file.format == "MP3" else 0
    if file.frames != UNKNOWN_LENGTH and done < file.frames * (1 - slack):
        raise _cut_off(file)
    if len(block):
        yield block.T
