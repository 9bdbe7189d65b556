"""Plays channels of a sound file, in a loop and in real time."""

import logging
import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr

from node.inputs.blocks import MAX_BACKLOG_S, WAIT_S, Block, Timeline, check_channels
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.messages.packet import TIMELINE
from protocol.sample_clock import steady_s
from protocol.sound_files.reader import SoundFile

READ_S = 0.04
MIN_LENGTH_S = 0.01  # a shorter loop would spend its time in seeking

log = logging.getLogger(__name__)


class FileInput:
    """The loop starts with the fusion center, so all nodes play the same part at the same time."""

    def __init__(self, path: Path, *channels: int) -> None:
        """`channels` count from 1; a mono or stereo file needs none."""
        if not path.is_file():
            raise InputError(f"There is no file {path}; check the path after --file.")
        self._file = file = SoundFile(path)
        self._rate = file.sample_rate
        if file.samples < MIN_LENGTH_S * self._rate:
            raise InputError(f"{path} holds next to no sound; give a longer recording.")
        if not channels and file.channels <= 2:
            channels = (file.main_channel + 1,)
            if file.channels == 2:
                log.info("%s is stereo: playing channel %d; --channel chooses.", path, *channels)
        check_channels(channels, file.channels, str(path))
        self._columns = [channel - 1 for channel in channels]

    def __call__(self, timeline: Timeline) -> Generator[Block | None, None, None]:
        while timeline() is None:
            time.sleep(WAIT_S)
            yield None
        while True:
            for block in self.blocks_from(round((timeline() or 0) * SAMPLE_RATE)):
                end_s = block.end_sample / SAMPLE_RATE
                while 0 < (early_s := end_s - (timeline() or 0)) < MAX_BACKLOG_S:
                    time.sleep(min(early_s, WAIT_S))
                    yield None
                if abs(early_s) >= MAX_BACKLOG_S:  # a stall, or another fusion center
                    break
                yield replace(block, arrived_s=steady_s())

    def blocks_from(self, first_sample: int) -> Iterator[Block]:
        """The endless loop at 48 kHz. A sample's value does not depend on where reading began."""
        # Both rates have a sample on each whole second; one more second settles the filter.
        second = first_sample // SAMPLE_RATE - 1
        resampler = soxr.ResampleStream(
            self._rate, SAMPLE_RATE, len(self._columns), dtype="float32"
        )
        position = second * SAMPLE_RATE
        for chunk in self._loop(second * self._rate):
            samples = resampler.resample_chunk(chunk)
            unwanted = max(first_sample - position, 0)
            if unwanted < len(samples):
                yield Block(TIMELINE, position + unwanted, samples[unwanted:].T)
            position += len(samples)

    def _loop(self, start: int) -> Iterator[Floats]:
        file = self._file
        position = start % file.samples
        while True:
            for block in file.blocks(position, file.samples, int(READ_S * self._rate) + 1):
                position += block.shape[1]
                yield np.ascontiguousarray(block[self._columns].T)
            if position < file.samples:  # to loop early would leave the other nodes' timeline
                raise InputError(
                    f"{file.path} is damaged near {position / self._rate:.1f} s; export it again."
                )
            position = 0
