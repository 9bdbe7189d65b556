"""This machine's sound inputs, as PortAudio lists them, and how one is found by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from protocol.errors import InputError

DEFAULT = "default"
CARD_NUMBER = re.compile(r" \(hw:\d+,\d+\)$")  # ALSA's, which changes on replugging


@dataclass(frozen=True)
class Device:
    index: int  # holds until the next `rescan`
    name: str
    channels: int
    usual_rate: int
    is_default: bool = False


def portaudio() -> ModuleType:
    try:
        import sounddevice
    except OSError:
        raise InputError(
            "Live capture needs the PortAudio library; install it, on Debian, Ubuntu or "
            "Raspberry Pi OS with `sudo apt install libportaudio2`."
        ) from None
    module: ModuleType = sounddevice
    return module


def list_devices() -> list[Device]:
    default = portaudio().default.device["input"]
    return [
        Device(index, entry["name"], channels, round(entry["default_samplerate"]), index == default)
        for index, entry in enumerate(portaudio().query_devices())
        if (channels := entry["max_input_channels"])
    ]


def rescan() -> None:
    """PortAudio looks for devices only as it starts. No stream may be open."""
    portaudio()._terminate()
    portaudio()._initialize()


def find_device(name: str, devices: Sequence[Device]) -> Device:
    """In any letter case: the whole name, the name under another card number, or a part."""
    wanted = name.casefold()
    if wanted == DEFAULT:
        found = [device for device in devices if device.is_default]
    else:
        found = (
            [device for device in devices if device.name.casefold() == wanted]
            or _same_model(name, devices)
            or [device for device in devices if wanted in device.name.casefold()]
        )
    if len(found) > 1:
        raise InputError(f"--device {name!r} fits {_names(found)}; give one of these in full.")
    if not found:
        others = f"give one of {_names(devices)}" if devices else "check `sonomesh devices`"
        raise InputError(
            f"There is no free sound input {name!r}; plug it in, close the program that holds it, "
            f"or {others}."
        )
    return found[0]


def find_again(device: Device, before: Sequence[Device], now: Sequence[Device]) -> Device | None:
    """The same microphone after replugging. Between twins, only the card number tells."""
    found = _same_model(device.name, now)
    if len(found) > 1 or len(_same_model(device.name, before)) > 1:
        found = [twin for twin in found if twin.name == device.name]
    return found[0] if len(found) == 1 else None


def _same_model(name: str, devices: Sequence[Device]) -> list[Device]:
    def model(name: str) -> str:
        return CARD_NUMBER.sub("", name.casefold())

    return [device for device in devices if model(device.name) == model(name)]


def _names(devices: Sequence[Device]) -> str:
    return ", ".join(repr(device.name) for device in devices)
