"""`sonomesh devices`: lists this machine's sound inputs."""

from typing import TYPE_CHECKING, Any

from protocol.errors import InputError
from sonomesh.commands import options

if TYPE_CHECKING:
    from node.inputs.devices import Device


def devices(json: options.Json = False) -> None:
    """List the sound inputs, with each channel's level over half a second.

    Example: sonomesh devices
    """
    from node.inputs.devices import list_devices

    records = [_record(device) for device in list_devices()]
    if json:
        from sonomesh.outputs.records import emit

        for record in [*records, {"type": "summary", "devices": len(records)}]:
            emit(record)
    elif records:
        _show(records)
    else:
        raise InputError(
            "There is no free sound input; plug in a microphone, close any program that holds "
            "it, and check that this user is in the group `audio`."
        )


def _record(device: "Device") -> dict[str, Any]:
    from node.inputs.sound_card import CaptureError, measure_levels

    try:
        (rate, levels_db), fault = measure_levels(device), None
    except CaptureError as error:
        rate, levels_db, fault = device.usual_rate, [], str(error)
    return {
        "type": "device",
        "name": device.name,
        "port": device.port,
        "default": device.is_default,
        "channels": device.channels,
        "sample_rate": rate,
        "levels_db": levels_db,
        "fault": fault,
    }


def _show(records: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from protocol.messages.packet import SILENCE_DB

    name = Column("input", overflow="fold")
    table = Table(name, "default", "channels", "rate (Hz)", "levels (dBFS)", box=None)
    for record in records:
        levels = (f"{db:.0f}" if db > SILENCE_DB else "silent" for db in record["levels_db"])
        table.add_row(
            "\n".join(filter(None, (record["name"], record["port"]))),
            "yes" if record["default"] else "",
            str(record["channels"] or ""),
            str(record["sample_rate"] or ""),
            record["fault"] or " ".join(levels),
        )
    Console(markup=False, emoji=False).print(table)
