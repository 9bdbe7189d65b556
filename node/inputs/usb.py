"""The USB cards that can record, busy or not, as Linux lists them. Other systems list none."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CARDS = Path("/sys/class/sound")


@dataclass(frozen=True)
class UsbCard:
    """Only its port tells a card from its twin: cheap ones share even their serial number."""

    model: str  # the vendor's and the product's id
    product: str
    port: str  # such as usb-xhci-hcd.0-1.2: the controller, then the socket on each hub


def usb_cards() -> dict[int, UsbCard]:
    """By ALSA's card number, which follows the order in which they were found."""
    cards = {}
    for folder in CARDS.glob("card*"):
        with suppress(OSError):  # it is not on USB, or has just been pulled out
            if any(folder.glob("pcmC*c")):
                device = (folder / "device").resolve().parent
                cards[int(folder.name.removeprefix("card"))] = _describe(device)
    return cards


def _describe(device: Path) -> UsbCard:
    def read(name: str) -> str:
        return (device / name).read_text(errors="replace").strip()

    model, sockets = f"{read('idVendor')}:{read('idProduct')}", read("devpath")
    # Above the hubs is the bus, whose number may change at each boot, and then its controller.
    controller = device.parents[sockets.count(".") + 1].name
    product = read("product") if (device / "product").exists() else f"USB Device {model}"
    return UsbCard(model, product, f"usb-{controller}-{sockets}")
