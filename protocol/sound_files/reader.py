"""Reads any sound file in blocks, whole or a span of it, and as far as it goes."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from protocol.arrays import Floats
from protocol.errors import InputError
from protocol.sound_files.decoder import Decoder, UndecodableError
from protocol.sound_files.libsndfile import Libsndfile

BLOCK_SAMPLES = 32_768  # 17 MB for the most channels that we take
COMPARED_S = 10  # of a file's start, to tell a channel in use from an idle one
IDLE_SHARE = 0.01  # of the loudest channel's power: two capsules of one recorder differ by less

log = logging.getLogger(__name__)


class SoundFile:
    """A file that is open only while its blocks are read, so it can be sent to another process.

    Any number of spans may be read, also at once; a pipe gives just one. A flaw that leaves
    sound to read is logged once, and any other raises `InputError`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._decoder = _decoder(path)
        self.sample_rate, self.channels = self._decoder.sample_rate, self._decoder.channels
        self._has_warned = False
        if flaw := self._decoder.flaw:
            self._warn(flaw, self.samples if path.is_file() else None)

    @cached_property
    def samples(self) -> int:
        """The true length. Only a file that lacks the end it states is read through for it."""
        for start in (max(self._decoder.stated_samples - 1, 0), 0):
            end = 0
            with suppress(UndecodableError):
                for first, piece in self._decoder.decode(start):
                    end = first + len(piece)
            if end > start:
                return end
        return 0

    @cached_property
    def main_channel(self) -> int:
        """The channel to take, from 0, if the file is one microphone's: the first that is in use.

        A mix of spaced capsules would hold each sound twice.
        """
        if self.channels == 1 or not self.path.is_file():
            return 0
        power = np.zeros(self.channels)
        for block in self.blocks(stop=COMPARED_S * self.sample_rate):
            power += block.var(axis=1, dtype=float) * block.shape[1]
        return int(np.argmax(power >= IDLE_SHARE * power.max()))

    def blocks(
        self, start: int = 0, stop: int | None = None, size: int = BLOCK_SAMPLES
    ) -> Iterator[Floats]:
        """Samples `start` to `stop` as float32 `(channels, size)`; the last block may be short."""
        for block in _regrouped(self._span(start, stop), size):
            if not np.isfinite(block).all():
                sample, channel = np.argwhere(~np.isfinite(block))[0]
                raise InputError(
                    f"{self.path} holds NaN or infinity at "
                    f"{(start + sample) / self.sample_rate:.3f} s in channel {channel + 1} of "
                    f"{self.channels}: repair it, or export the file again."
                )
            start += len(block)
            yield block.T

    def _span(self, start: int, stop: int | None) -> Iterator[Floats]:
        """It ends at any damage: to skip that would shift all later sound in time."""
        end = 0
        try:
            for first, piece in self._decoder.decode(start):
                end = first + len(piece)
                yield piece[max(start - first, 0) : None if stop is None else max(stop - first, 0)]
                if stop is not None and end >= stop:
                    return
        except UndecodableError:
            self._warn("is cut off or damaged", end)
        if 0 < end < self._decoder.stated_samples:
            self._warn("is cut off", end)

    def _warn(self, flaw: str, samples: int | None) -> None:
        if samples != 0 and not self._has_warned:
            self._has_warned = True
            length = f", {samples / self.sample_rate:.2f} s" if samples else ""
            log.warning("%s %s: reading it as far as it goes%s.", self.path, flaw, length)


def _decoder(path: Path) -> Decoder:
    """libsndfile comes first: FFmpeg reorders an Ogg file's channels, and lacks some formats."""
    try:
        if not path.is_fifo():
            with path.open("rb") as raw:  # the libraries would not say why
                if not raw.read(1):
                    raise InputError(f"{path} is empty: record or copy it again.")
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    with suppress(UndecodableError):
        decoder = Libsndfile(path)
        if decoder.format != "MP3" or not path.is_file():  # it stops at an MP3's guessed length
            return decoder
    if path.is_file():
        from protocol.sound_files.ffmpeg import FFmpeg  # late: it is large, and seldom needed

        with suppress(UndecodableError):
            return FFmpeg(path)
    raise InputError(
        f"{path} is not audio in a known format, or is cut off: "
        "copy it again, or convert it to WAV or FLAC."
    )


def _regrouped(pieces: Iterable[Floats], size: int) -> Iterator[Floats]:
    held: list[Floats] = []
    count = 0
    for piece in pieces:
        while len(piece):
            held.append(piece[: size - count])
            piece, count = piece[size - count :], count + len(held[-1])
            if count == size:
                yield np.concatenate(held) if len(held) > 1 else held[0]
                held, count = [], 0
    if held:
        yield np.concatenate(held)
