"""One opening of a sound card."""

import queue
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

import numpy as np

from node.inputs.blocks import WAIT_S, Block
from node.inputs.devices import Device, portaudio
from node.inputs.sample_counter import SampleCounter
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.sample_clock import steady_s

OTHER_RATES = (44_100, 96_000, 32_000, 16_000)
PERIOD_S = 0.04  # each buffer wakes three threads, and that is most of a node's work
BUFFER_S = 0.12  # how long a busy machine may leave the card waiting; ALSA adds a period
STALL_S = 3.0  # a sound server may take two seconds to wake a source
QUEUE_BLOCKS = 64  # more than a counter gives at once


class CaptureError(Exception):
    """The card cannot be opened, or has stopped. The text ends a sentence that names the card."""


class Capture:
    """Records these channels, counted from 1, from entry to exit."""

    def __init__(self, device: Device, channels: Sequence[int]) -> None:
        self._device = device
        self._columns = [channel - 1 for channel in channels]
        # Asked for one channel, a sound server would mix both sides of a stereo input.
        width = max(*channels, min(device.channels, 2))
        self._settings = {"device": device.index, "channels": width, "dtype": "float32"}
        self.rate = self._offered_rate()
        self._counter = SampleCounter(self.rate, len(channels))
        self._blocks: queue.Queue[Block] = queue.Queue(QUEUE_BLOCKS)

    def __enter__(self) -> Self:
        try:
            with ExitStack() as stack:
                self._stream = stack.enter_context(closing(self._open()))
                self._stream.start()
                stack.pop_all()
        except portaudio().PortAudioError as error:
            raise CaptureError(f"cannot be opened ({error.args[0]})") from None
        self._heard_s = steady_s()
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def read(self) -> Block | None:
        """The next block, or None after `WAIT_S`."""
        try:
            block = self._blocks.get(timeout=WAIT_S)
        except queue.Empty:
            if not self._stream.active or steady_s() - self._heard_s > STALL_S:
                raise CaptureError("has stopped giving sound") from None
            return None
        self._heard_s = steady_s()
        return block

    def _offered_rate(self) -> int:
        for rate in (SAMPLE_RATE, self._device.usual_rate, *OTHER_RATES):
            with suppress(portaudio().PortAudioError):
                portaudio().check_input_settings(samplerate=rate, **self._settings)
                return rate
        return self._device.usual_rate  # opening will then name the real obstacle

    def _open(self) -> Any:
        return portaudio().InputStream(
            samplerate=self.rate,
            blocksize=round(PERIOD_S * self.rate),
            latency=BUFFER_S,
            callback=self._take,
            **self._settings,
        )

    def _take(self, frames: Floats, _count: int, _times: object, status: Any) -> None:
        """Runs on PortAudio's thread. Its own time stamps are zero on many ALSA devices."""
        arrived_s = steady_s()
        broken = status.input_overflow or status.input_underflow  # the latter inserts zeros
        own_copy = np.take(frames, self._columns, axis=1)
        for block in self._counter.count(own_copy, arrived_s, overflowed=broken):
            with suppress(queue.Full):  # it has been counted, so this leaves a gap
                self._blocks.put_nowait(block)
