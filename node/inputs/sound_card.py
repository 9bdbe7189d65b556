"""Capture from a sound card: one opening, an input that outlasts unplugging, and levels."""

import logging
import queue
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import product
from typing import Any, Self

import numpy as np

from node.inputs import devices
from node.inputs.blocks import WAIT_S, Block, Timeline, check_channels
from node.inputs.devices import Device, portaudio
from node.inputs.last_ports import LastPorts
from node.inputs.naming import BUSY, find_again, find_own
from node.inputs.sample_counter import SampleCounter
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.messages.packet import SILENCE_DB
from protocol.sample_clock import steady_s

log = logging.getLogger(__name__)

OTHER_RATES = (44_100, 96_000, 32_000, 16_000)
PERIOD_S = 0.04  # each buffer wakes three threads, and that is most of a node's work
BUFFER_S = 0.12  # how long a busy machine may leave the card waiting; ALSA adds a period
STALL_S = 3.0  # a sound server may take two seconds to wake a source
QUEUE_BLOCKS = 64  # more than a counter gives at once
RETRY_S = 1.0  # each rescan opens every device of the machine for a moment
LISTEN_S = 0.5
ANY_CHANNELS = 32  # a sound server or an ALSA plug-in offers this many, whatever is behind it


class CaptureError(Exception):
    """The card cannot be opened, or has stopped. The text ends a sentence that names the card."""


class Capture:
    """Records these channels, counted from 1, from entry to exit."""

    def __init__(self, device: Device, channels: Sequence[int]) -> None:
        if device.index is None:
            raise CaptureError(BUSY)
        self._columns = [channel - 1 for channel in channels]
        self.rate, width = _offered_format(device, max(channels))
        self._settings = {"device": device.index, "channels": width, "dtype": "float32"}
        self._counter = SampleCounter(self.rate, len(channels))
        self._blocks: queue.Queue[Block] = queue.Queue(QUEUE_BLOCKS)

    def __enter__(self) -> Self:
        try:
            with ExitStack() as stack:
                stream = portaudio().InputStream(
                    samplerate=self.rate,
                    blocksize=round(PERIOD_S * self.rate),
                    latency=BUFFER_S,
                    callback=self._take,
                    **self._settings,
                )
                self._stream = stack.enter_context(closing(stream))
                self._stream.start()
                stack.pop_all()
        except portaudio().PortAudioError as error:
            raise CaptureError(f"cannot be opened ({error.args[0]})") from None
        self._heard_s = steady_s()
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()
        del self._counter  # the callback's cycle would keep its resampler, which soxr warns of

    def read(self) -> Block | None:
        """The next block, or None after `WAIT_S`."""
        try:
            block = self._blocks.get(timeout=WAIT_S)
        except queue.Empty:
            if not self._stream.active or steady_s() - self._heard_s > STALL_S:
                raise CaptureError("has stopped giving sound") from None
            return None
        self._heard_s = steady_s()
        if self.rate != (true_rate := round(self._counter.rate)):
            log.info("The card gives %d Hz and not %d; resampling from that.", true_rate, self.rate)
            self.rate = true_rate
        return block

    def _take(self, frames: Floats, _count: int, _times: object, status: Any) -> None:
        """Runs on PortAudio's thread. Its own time stamps are zero on many ALSA devices."""
        arrived_s = steady_s()
        broken = status.input_overflow or status.input_underflow  # the latter inserts zeros
        own_copy = np.take(frames, self._columns, axis=1)
        for block in self._counter.count(own_copy, arrived_s, overflowed=broken):
            with suppress(queue.Full):  # it has been counted, so this leaves a gap
                self._blocks.put_nowait(block)


def _offered_format(device: Device, last_channel: int) -> tuple[int, int]:
    """The best rate, and the fewest channels at it: many cards open only some counts."""
    # Asked for one channel, a sound server would mix both sides of a stereo input.
    least = max(last_channel, min(device.channels, 2))
    rates = dict.fromkeys((device.first_rate, SAMPLE_RATE, device.usual_rate, *OTHER_RATES))
    for rate, width in product(rates, range(least, device.channels + 1)):
        with suppress(portaudio().PortAudioError):
            portaudio().check_input_settings(device.index, width, "float32", samplerate=rate)
            return rate, width
    return device.usual_rate, least  # opening will then name the real obstacle


class DeviceInput:
    """A device that fails at the start is the user's mistake; one that fails later is awaited."""

    def __init__(self, name: str, last: LastPorts, *channels: int) -> None:
        """`channels` count from 1."""
        self._first_devices = devices.list_devices()
        self._device = find_own(name, self._first_devices, last)
        check_channels(channels, self._device.channels, repr(self._device.name))
        self._channels = channels
        self._has_heard = self._is_hearing = False

    def __call__(self, timeline: Timeline) -> Generator[Block | None, None, None]:
        device: Device | None = self._device
        while True:
            if device:
                try:
                    yield from self._blocks(device)
                except CaptureError as error:
                    self._report(f"The input {device.name!r} {error}")
            for _ in range(round(RETRY_S / WAIT_S)):
                time.sleep(WAIT_S)
                yield None
            device = self._look_again()

    def _look_again(self) -> Device | None:
        try:
            devices.rescan()
        except InputError:  # it started once, so its sound server may come back too
            return None
        return find_again(self._device, self._first_devices, devices.list_devices())

    def _blocks(self, device: Device) -> Iterator[Block | None]:
        with Capture(device, self._channels) as capture:
            while True:
                block = capture.read()
                if block and not self._is_hearing:
                    self._has_heard = self._is_hearing = True
                    log.info("Hearing %r at %d Hz.", device.name, capture.rate)
                yield block

    def _report(self, fault: str) -> None:
        if not self._has_heard:
            raise InputError(f"{fault}; choose one that shows a level in `sonomesh devices`.")
        if self._is_hearing:
            where = f" in the port {self._device.usb.port}" if self._device.usb else ""
            log.warning("%s. Waiting for it to come back%s.", fault, where)
        self._is_hearing = False


def measure_levels(device: Device) -> tuple[int, list[float]]:
    """The rate that a node would use, and each channel's RMS in dB against full scale."""
    is_virtual = device.channels >= ANY_CHANNELS and not device.is_hardware
    count = 2 if is_virtual else device.channels
    heard = np.empty((count, 0))
    with Capture(device, range(1, count + 1)) as capture:
        while heard.shape[1] < LISTEN_S * SAMPLE_RATE:
            if block := capture.read():
                heard = np.hstack([heard, block.samples])
    levels_db = 10 * np.log10(heard.var(axis=1) + 10 ** (SILENCE_DB / 10))
    return capture.rate, levels_db.round(1).tolist()
