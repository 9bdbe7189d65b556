"""Which input a name means. Where it could mean another microphone tomorrow, it is refused."""

from collections.abc import Sequence

from node.inputs.devices import CARD_NUMBER, Device
from node.inputs.last_ports import LastPorts
from node.inputs.usb import UsbCard
from protocol.errors import InputError

DEFAULT = "default"
SOUND_SERVERS = ("pulse", "pipewire", "Default Source")  # each chooses a microphone by itself
BUSY = "is held by another program, or this user is not in the group `audio`"


def find_device(name: str, devices: Sequence[Device]) -> Device:
    """In any letter case: `default`, a USB port, the whole name, or a part of it."""
    wanted = name.casefold()
    found = [device for device in devices if device.port and device.port.casefold() == wanted]
    if not found:
        found = _default(devices) if wanted == DEFAULT else _named(wanted, devices)
        if twins := _twins(found, devices):
            raise InputError(
                f"--device {name!r} cannot tell identical microphones apart, as their card numbers "
                f"change; give the port of one: {_names(twins)}."
            )
    if len(found) > 1:
        raise InputError(f"--device {name!r} fits {_names(found)}; give one of these in full.")
    if not found:
        others = f"give one of {_names(devices)}" if devices else "check `sonomesh devices`"
        raise InputError(
            f"There is no free sound input {name!r}; plug it in, close the program that holds it, "
            f"or {others}."
        )
    if found[0].index is None:
        raise InputError(f"The input {_names(found)} {BUSY}; free it, or join that group.")
    return found[0]


def find_own(name: str, devices: Sequence[Device], last: LastPorts) -> Device:
    """As `find_device`, but only a port can give a node the twin of its last microphone."""
    device = find_device(name, devices)
    cards = _cards_behind([device], devices)
    if name.casefold() != (device.port or "").casefold():
        last.check(name, cards)
    last.keep(cards)
    return device


def find_again(device: Device, before: Sequence[Device], now: Sequence[Device]) -> Device | None:
    """The same microphone, once it is free: on USB, the same model in the same port."""
    found = [other for other in _same_model(device, now) if other.usb == device.usb]
    if device.usb:
        found = [other for other in found if other.port == device.port]
    elif _twins(found, now):
        return None
    elif len(found) > 1 or len(_same_model(device, before)) > 1:  # built in, so the numbers stay
        found = [twin for twin in found if twin.name == device.name]
    return found[0] if len(found) == 1 and found[0].index is not None else None


def _default(devices: Sequence[Device]) -> list[Device]:
    found = [device for device in devices if device.is_default]
    # Where ALSA's own cannot record, PortAudio takes the first free card, whichever that is.
    if all(device.is_hardware for device in found):
        found += [device for device in devices if device.index is None]
    return found


def _named(wanted: str, devices: Sequence[Device]) -> list[Device]:
    whole = [device for device in devices if device.name.casefold() == wanted]
    return whole or [device for device in devices if wanted in device.name.casefold()]


def _cards_behind(found: Sequence[Device], devices: Sequence[Device]) -> set[UsbCard]:
    """The USB cards that those found may record from: a sound server takes any."""
    is_served = any(
        not (device.usb or device.is_hardware)
        and (device.is_default or device.name in SOUND_SERVERS)
        for device in found
    )
    return {device.usb for device in (devices if is_served else found) if device.usb}


def _twins(found: Sequence[Device], devices: Sequence[Device]) -> list[Device]:
    """The inputs of identical USB cards, of which one may be behind those found."""
    models = [card.model for card in {device.usb for device in devices if device.usb}]
    doubled = {card.model for card in _cards_behind(found, devices) if models.count(card.model) > 1}
    return [one for one in devices if one.port and one.usb and one.usb.model in doubled]


def _same_model(device: Device, devices: Sequence[Device]) -> list[Device]:
    model = CARD_NUMBER.sub("", device.name)
    return [other for other in devices if CARD_NUMBER.sub("", other.name) == model]


def _names(devices: Sequence[Device]) -> str:
    return ", ".join(
        f"{device.port!r} for {device.name}" if device.port else repr(device.name)
        for device in devices
    )
