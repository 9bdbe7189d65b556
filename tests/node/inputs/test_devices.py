import sys
from types import SimpleNamespace

import pytest

from node.inputs import sound_card
from node.inputs.devices import Device, find_again, find_device, portaudio
from protocol.errors import InputError


def listed(*names):
    return [Device(n, name, 2, 22_050, is_default=n == 0) for n, name in enumerate(names)]


DEVICES = listed("Yeti: USB Audio (hw:1,0)", "Snowball: USB Audio (hw:2,0)", "mic", "mic2")


@pytest.mark.parametrize(
    ("name", "index"),
    [("Default", 0), ("SNOW", 1), ("hw:2", 1), ("Yeti: USB Audio (hw:2,0)", 0), ("MIC", 2)],
)
def test_a_device_is_found_by_name(name, index):
    assert find_device(name, DEVICES).index == index


@pytest.mark.parametrize(
    ("name", "devices", "words"),
    [
        ("usb", DEVICES, r"fits 'Yeti.*', 'Snowball[^']*'; give"),
        ("zoom", DEVICES, "no free sound input 'zoom'.*'mic2'"),
        ("default", [], "plug it in"),
    ],
)
def test_a_wrong_name_gets_the_candidates(name, devices, words):
    with pytest.raises(InputError, match=words):
        find_device(name, devices)


def test_replugging_may_change_the_number_but_never_the_microphone():
    assert find_again(DEVICES[0], DEVICES, listed("x", "Yeti: USB Audio (hw:3,0)")).index == 1
    assert find_again(DEVICES[2], DEVICES, listed("mic2")) is None
    twins = listed("USB (hw:1,0)", "USB (hw:2,0)")
    assert find_again(twins[0], twins, twins[1:]) is None
    assert find_again(twins[1], twins, twins) == twins[1]


def test_a_missing_portaudio_names_its_package(monkeypatch, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    with pytest.raises(InputError, match="apt install libportaudio2"):
        portaudio()


@pytest.mark.parametrize("offered", [[48_000, 22_050], [22_050, 44_100], [44_100, 16_000]])
def test_a_card_is_opened_at_the_best_rate_that_it_offers(monkeypatch, offered):
    def check(samplerate, **_):
        if samplerate not in offered:
            raise LookupError

    library = SimpleNamespace(check_input_settings=check, PortAudioError=LookupError)
    monkeypatch.setattr(sound_card, "portaudio", lambda: library)
    assert sound_card.Capture(DEVICES[0], [1]).rate == offered[0]
