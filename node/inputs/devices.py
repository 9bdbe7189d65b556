"""This machine's sound inputs: those that PortAudio lists, and the USB cards that are busy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from node.inputs import alsa
from node.inputs.usb import UsbCard, usb_cards
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError

CARD_NUMBER = re.compile(r" \(hw:(\d+),(\d+)\)$")  # ALSA's card, and the input on that card


@dataclass(frozen=True)
class Device:
    index: int | None  # holds until the next `rescan`; None while it is busy
    name: str
    channels: int
    usual_rate: int
    is_default: bool = False
    first_rate: int = SAMPLE_RATE  # to try: ours, unless ALSA would resample to give that
    usb: UsbCard | None = None  # the card that it is, or that lies behind it

    @property
    def is_hardware(self) -> bool:
        return bool(CARD_NUMBER.search(self.name))

    @property
    def port(self) -> str | None:
        """A name for a USB card's input that outlasts a reboot."""
        number = CARD_NUMBER.search(self.name)
        if not (self.usb and number):
            return None
        return self.usb.port if number[2] == "0" else f"{self.usb.port},{number[2]}"


def portaudio() -> ModuleType:
    with _starting():
        import sounddevice  # starts PortAudio
    module: ModuleType = sounddevice
    return module


def rescan() -> None:
    """PortAudio looks for devices only as it starts. No stream may be open."""
    library = portaudio()
    with suppress(library.PortAudioError):  # it failed to start the last time
        library._terminate()
    with _starting():
        library._initialize()


def list_devices() -> list[Device]:
    cards = usb_cards()
    free = [
        _describe(entry, cards)
        for entry in portaudio().query_devices()
        if entry["max_input_channels"]
    ]
    # PortAudio leaves out a card that it cannot open, and then its twin would seem to be alone.
    listed = {device.usb for device in free if device.is_hardware}
    return free + [
        Device(None, f"{card.product}: USB Audio (hw:{number},0)", 0, 0, usb=card)
        for number, card in sorted(cards.items())
        if card not in listed
    ]


def _describe(entry: dict[str, Any], cards: dict[int, UsbCard]) -> Device:
    card = rate = None
    if number := CARD_NUMBER.search(entry["name"]):
        card = int(number[1])
    elif portaudio().query_hostapis(entry["hostapi"])["name"] == "ALSA":
        card, rate = alsa.look_behind(entry["name"])
    return Device(
        entry["index"],
        entry["name"],
        entry["max_input_channels"],
        round(entry["default_samplerate"]),
        is_default=entry["index"] == portaudio().default.device["input"],
        first_rate=rate or SAMPLE_RATE,
        usb=None if card is None else cards.get(card),
    )


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise InputError(
            "Live capture needs the PortAudio library; install it, on Debian, Ubuntu or "
            "Raspberry Pi OS with `sudo apt install libportaudio2`."
        ) from None
    except Exception as error:
        if type(error).__name__ != "PortAudioError":  # a failed import leaves no class to catch
            raise
        cause = error.args[2][2] if error.args[2:] else error.args[0]
        cure = (
            "this build of it needs a sound server, so start PulseAudio or pipewire-pulse for "
            "this user, or run the node in its container"
            if "PulseAudio" in cause
            else "check the system's sound settings, on Linux ~/.asoundrc and /etc/asound.conf"
        )
        raise InputError(f"PortAudio cannot start ({cause}); {cure}.") from None
