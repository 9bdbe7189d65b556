"""Identical USB microphones, on a stand-in for sysfs and PortAudio: no plug-in is on a USB port."""

import shutil
from types import SimpleNamespace

import pytest

from node.inputs import alsa, devices, usb
from node.inputs.last_ports import LastPorts
from node.inputs.naming import find_again, find_device, find_own
from protocol.errors import InputError
from sonomesh.commands import devices as command

OWN, OTHER = "1", "1.2"  # sockets; one name is a part of the other
PORT = "usb-xhci-hcd.0-1"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def boot(*sockets, busy=(), default=None, bus=1, models=None):
        """The inputs with a card in each socket. `default` is its card, or -1 for a server."""
        root = tmp_path / "sys"
        shutil.rmtree(root, ignore_errors=True)
        names = []
        for number, socket in enumerate(sockets):
            model = (models or {}).get(socket, "Mic")
            hubs = [f"{bus}-{socket[:end]}" for end in range(1, len(socket) + 1, 2)]
            device = root.joinpath("devices/xhci-hcd.0", f"usb{bus}", *hubs)
            (device / "interface").mkdir(parents=True)
            files = {"idVendor": "0d8c", "idProduct": model, "product": model, "devpath": socket}
            for name, text in files.items():
                (device / name).write_text(text + "\n")
            (root / f"sound/card{number}/pcmC{number}D0c").mkdir(parents=True)
            (root / f"sound/card{number}/device").symlink_to(device / "interface")
            names += [] if socket in busy else [f"{model}: USB Audio (hw:{number},0)"]
        names += [] if default is None else ["default"]
        common = {"hostapi": 0, "max_input_channels": 1, "default_samplerate": 44_100}
        library = SimpleNamespace(
            query_devices=lambda: [common | {"index": n, "name": x} for n, x in enumerate(names)],
            query_hostapis=lambda _: {"name": "ALSA"},
            default=SimpleNamespace(device={"input": 0 if default is None else len(names) - 1}),
        )
        monkeypatch.setattr(usb, "CARDS", root / "sound")
        monkeypatch.setattr(devices, "portaudio", lambda: library)
        monkeypatch.setattr(alsa, "look_behind", lambda _: (default, None))
        return devices.list_devices()

    return boot


def test_a_port_names_one_microphone_whatever_a_reboot_renumbers(machine):
    assert find_device(PORT, machine(OWN, OTHER)).name.endswith("(hw:0,0)")
    assert find_device(PORT, machine(OTHER, OWN, bus=3)).name.endswith("(hw:1,0)")


def test_a_node_whose_own_is_absent_or_busy_refuses_by_name(machine):
    with pytest.raises(InputError, match=f"no free sound input '{PORT}'"):
        find_device(PORT, machine(OTHER))
    with pytest.raises(InputError, match=f"'{PORT}'.*held by another program"):
        find_device(PORT, machine(OWN, OTHER, busy=[OWN]))


@pytest.mark.parametrize("busy", [[], [OWN]])
@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("mic", None),
        ("Mic: USB Audio (hw:0,0)", None),
        ("hw:1", None),
        ("default", None),
        ("default", 0),
        ("default", -1),
    ],
)
def test_any_other_name_for_a_twin_gets_the_ports(machine, name, default, busy):
    with pytest.raises(InputError, match="identical") as refusal:
        find_device(name, machine(OWN, OTHER, busy=busy, default=default))
    assert f"'{PORT}'" in str(refusal.value)
    assert f"'{PORT}.2'" in str(refusal.value)


@pytest.mark.parametrize("name", ["usb", "default"])
def test_a_busy_card_does_not_leave_its_name_to_another_model(machine, name):
    with pytest.raises(InputError, match="fits"):
        find_device(name, machine(OWN, OTHER, busy=[OWN], models={OTHER: "Webcam"}))


def test_a_microphone_without_a_twin_needs_no_port(machine):
    assert find_device("default", machine(OWN)).port == PORT
    assert find_device("yeti", machine(OWN, OTHER, "2", models={OWN: "Yeti"})).port == PORT


@pytest.mark.parametrize(("name", "default"), [("mic", None), (PORT, None), ("default", 0)])
def test_a_running_node_waits_for_its_own_though_it_never_saw_the_twin(machine, name, default):
    before = machine(OWN, default=default)
    own = find_device(name, before)
    assert find_again(own, before, machine(OTHER, default=default)) is None
    assert find_again(own, before, machine(OTHER, OWN, busy=[OWN], default=default)) is None
    back = machine(OTHER, OWN, default=None if default is None else 1)
    assert find_again(own, before, back).usb.port == PORT


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def run(name, inputs, node="mic1"):
        return find_own(name, inputs, LastPorts(SimpleNamespace(name=node, fusion_key="key")))

    return run


@pytest.mark.parametrize(("name", "default"), [("mic", None), ("default", 0), ("default", -1)])
def test_a_restarted_node_refuses_a_lone_twin(machine, start, name, default):
    start(name, machine(OWN, default=default))
    for _ in range(2):
        with pytest.raises(InputError, match=f"'{PORT}'.*'{PORT}.2' may be its twin"):
            start(name, machine(OTHER, default=default))
    assert start(name, machine(OWN, default=default, bus=3)).index is not None
    assert start(name, machine(OTHER, default=default), node="mic2").index is not None


def test_a_microphone_that_was_moved_is_taken_once_its_port_is_given(machine, start):
    start("mic", machine(OWN))
    start(f"{PORT}.2", machine(OTHER))
    assert start("mic", machine(OTHER)).port == f"{PORT}.2"


def test_another_model_is_no_twin_and_makes_a_node_forget_nothing(machine, start):
    start("default", machine(OWN))
    assert start("default", machine("2", models={"2": "Webcam"})).usb.product == "Webcam"
    with pytest.raises(InputError, match="twin"):
        start("default", machine(OTHER))


def test_a_node_that_cannot_note_its_port_says_so_and_runs(machine, start, tmp_path, caplog):
    (tmp_path / "state").touch()
    assert start("mic", machine(OWN)).port == PORT
    assert "XDG_STATE_HOME" in caplog.text


def test_devices_shows_the_port_of_a_busy_card_too(machine, capsys):
    machine(OWN, busy=[OWN])
    command.devices()
    table = capsys.readouterr().out
    assert PORT in table
    assert "is held by" in table
