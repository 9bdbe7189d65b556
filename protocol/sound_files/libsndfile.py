"""WAV, FLAC, Ogg and the other formats of libsndfile, also where a recorder left them unclosed."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import soundfile

from protocol.arrays import Floats
from protocol.sound_files.decoder import UndecodableError

READ_SAMPLES = 32_768
FLAC_READ_SAMPLES = 4096  # a usual FLAC frame: a read that meets damage loses all that it held
UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's count of samples in a stream

# libsndfile opens a cut-off file as a shorter one, and says so only in its log.
WRONG_SIZE = re.compile(
    r"(?:RIF[FX]|FORM|riff|Riff size|Data Size|data) *: (\d+) \(should be (\d+)\)"
)
UNFINISHED_OGG = "lacks an end-of-stream bit"
SIZE_SLACK_BYTES = 44  # some writers count the header twice

# The formats whose header a recorder must keep up to date, with their usual byte order.
BYTE_ORDERS = {"WAV": "LITTLE", "WAVEX": "LITTLE", "RF64": "LITTLE", "AIFF": "BIG", "CAF": "BIG"}
PLAIN_SAMPLES = re.compile(r"PCM_.*|FLOAT|DOUBLE|[UA]LAW")
# After any padding: a tag, or a chunk's name and a size under 16 MB in either byte order.
METADATA = re.compile(rb"\0?(?:ID3|TAG|APETAGEX|[\w ]{4}(?:...)?\0)", re.DOTALL)


class Libsndfile:
    """A `Decoder`. It holds no file open between reads, but for a pipe, which is read once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            file = _Stream(str(path))
        except (soundfile.LibsndfileError, TypeError) as error:  # TypeError: a headerless .raw
            raise UndecodableError from error
        self.format: str = file.format
        self.sample_rate: int = file.samplerate
        self.channels: int = file.channels
        self.stated_samples = 0
        self.flaw = "is cut off" if _promises_more(file.extra_info) else None
        self._pipe = None if path.is_file() else file
        self._headerless: tuple[int, dict[str, Any]] | None = None
        if self._pipe is not None:
            return
        with file:
            if (offset := _offset_if_unfinished(path, file)) is not None:
                self.flaw = "has a header that was never finished"
                endian = BYTE_ORDERS[file.format] if file.endian == "FILE" else file.endian
                self._headerless = offset, {"subtype": file.subtype, "endian": endian}
            elif file.frames != UNKNOWN_LENGTH:
                self.stated_samples = file.frames

    def decode(self, start: int) -> Iterator[tuple[int, Floats]]:
        size = FLAC_READ_SAMPLES if self.format == "FLAC" else READ_SAMPLES
        try:
            with ExitStack() as stack:
                file = stack.enter_context(self._open(stack))
                can_seek = start and soundfile.SoundFile.seekable(file)
                position = file.seek(min(start, file.frames)) if can_seek else 0
                while len(piece := file.read(size, dtype="float32", always_2d=True)):
                    yield position, piece
                    position += len(piece)
        except soundfile.LibsndfileError as error:
            raise UndecodableError from error

    def _open(self, stack: ExitStack) -> "_Stream":
        if self._pipe is not None:
            return self._pipe
        if self._headerless is None:
            return _Stream(str(self._path))
        offset, settings = self._headerless
        samples = stack.enter_context(_Tail(self._path, offset))
        return _Stream(samples, "r", self.sample_rate, self.channels, format="RAW", **settings)


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Else soundfile seeks after each read, which fails on a FLAC of unknown length."""
        return False


class _Tail(io.FileIO):
    """A file's bytes from an offset on, as a file of their own."""

    def __init__(self, path: Path, offset: int) -> None:
        super().__init__(path)
        self._offset = offset
        self.seek(0)

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        shift = self._offset if whence == io.SEEK_SET else 0
        with suppress(OSError):  # a damaged header leads anywhere, and C cannot catch an exception
            super().seek(position + shift, whence)
        return self.tell()

    def tell(self) -> int:
        return super().tell() - self._offset


def _promises_more(log: str) -> bool:
    """Whether the header promises more than the file holds, by soundfile's `extra_info`."""
    if sizes := WRONG_SIZE.search(log):
        promised, present = map(int, sizes.groups())
        # A program that writes to a pipe cannot know the size, and puts about the largest there is.
        streamed = any(abs(promised - 2**bits) <= 2**24 for bits in (31, 32, 63, 64))
        return promised > present + SIZE_SLACK_BYTES and not streamed
    return UNFINISHED_OGG in log


def _offset_if_unfinished(path: Path, file: soundfile.SoundFile) -> int | None:
    """The byte at which the samples begin, if they go on past the end that the header states."""
    if file.format not in BYTE_ORDERS or not PLAIN_SAMPLES.fullmatch(file.subtype):
        return None
    with _Tail(path, 0) as raw, soundfile.SoundFile(raw) as stated:
        stated.seek(0)
        offset = raw.tell()
        stated.seek(stated.frames)
        after = raw.read(SIZE_SLACK_BYTES)
        if METADATA.match(after):
            return None
        is_padding = not any(part.strip(b"\0") for part in iter(partial(raw.read, 2**16), b""))
    return None if is_padding else offset
