"""Hears a sound card, and waits for it whenever it is unplugged."""

import logging
import time
from collections.abc import Generator, Iterator

from node.inputs.blocks import WAIT_S, Block, Timeline, check_channels
from node.inputs.capture import Capture, CaptureError
from node.inputs.devices import Device, find_again, find_device, list_devices, rescan
from protocol.errors import InputError

log = logging.getLogger(__name__)

RETRY_S = 1.0  # each look opens every device of the machine for a moment


class DeviceInput:
    """A device that fails at the start is the user's mistake; one that fails later is awaited."""

    def __init__(self, name: str, *channels: int) -> None:
        """`channels` count from 1."""
        self._first_devices = list_devices()
        self._device = find_device(name, self._first_devices)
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
                    self._complain(f"The input {device.name!r} {error}")
            for _ in range(round(RETRY_S / WAIT_S)):
                time.sleep(WAIT_S)
                yield None
            rescan()
            device = find_again(self._device, self._first_devices, list_devices())

    def _blocks(self, device: Device) -> Iterator[Block | None]:
        with Capture(device, self._channels) as capture:
            while True:
                block = capture.read()
                if block and not self._is_hearing:
                    self._has_heard = self._is_hearing = True
                    log.info("Hearing %r at %d Hz.", device.name, capture.rate)
                yield block

    def _complain(self, fault: str) -> None:
        if not self._has_heard:
            raise InputError(f"{fault}; choose one that shows a level in `sonomesh devices`.")
        if self._is_hearing:
            log.warning("%s. Waiting for it to come back.", fault)
        self._is_hearing = False
