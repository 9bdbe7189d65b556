import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest

from node.inputs import devices as listing
from node.inputs import sound_card
from node.inputs.devices import Device, portaudio
from node.inputs.naming import find_again, find_device
from protocol.errors import InputError


def listed(*names):
    return [Device(n, name, 2, 22_050, is_default=n == 0) for n, name in enumerate(names)]


DEVICES = listed("Yeti: USB Audio (hw:1,0)", "Snowball: USB Audio (hw:2,0)", "mic", "mic2")


@pytest.mark.parametrize(
    ("name", "index"),
    [("Default", 0), ("SNOW", 1), ("hw:2", 1), ("Yeti: USB Audio (hw:1,0)", 0), ("MIC", 2)],
)
def test_a_device_is_found_by_name(name, index):
    assert find_device(name, DEVICES).index == index


@pytest.mark.parametrize(
    ("name", "devices", "words"),
    [
        ("usb", DEVICES, r"fits 'Yeti.*', 'Snowball[^']*'; give"),
        ("zoom", DEVICES, "no free sound input 'zoom'.*'mic2'"),
        ("default", [], "plug it in"),
        ("Yeti: USB Audio (hw:2,0)", DEVICES, "no free sound input"),  # hw:1 may be its twin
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


def test_a_portaudio_that_needs_a_sound_server_says_so(monkeypatch, tmp_path):
    (tmp_path / "sounddevice.py").write_text(
        "class PortAudioError(Exception): ...\n"
        "raise PortAudioError('Error initializing PortAudio: Unanticipated host error', -9999, "
        """(-1, 1, "PulseAudio_Initialize: Can't connect to server"))"""
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    with pytest.raises(InputError, match=r"connect to server.*start PulseAudio"):
        portaudio()


def test_a_node_outlasts_a_portaudio_that_fails_to_start_for_a_while(monkeypatch):
    class PortAudioError(Exception): ...

    down = PortAudioError("no server")
    library = SimpleNamespace(
        PortAudioError=PortAudioError,
        _initialize=Mock(side_effect=[down, down, None]),
        _terminate=Mock(side_effect=[None, down, down]),
    )
    capture = MagicMock(rate=48_000)
    capture.__enter__.return_value = capture
    capture.read.side_effect = ["before", sound_card.CaptureError(), "after"]
    monkeypatch.setattr(listing, "portaudio", lambda: library)
    monkeypatch.setattr(listing, "list_devices", lambda: DEVICES)
    monkeypatch.setattr(sound_card, "Capture", lambda *_: capture)
    monkeypatch.setattr(sound_card, "RETRY_S", 0)
    blocks = sound_card.DeviceInput("yeti", Mock(), 1)(lambda: None)
    assert [next(blocks), next(blocks)] == ["before", "after"]
    assert library._initialize.call_count == 3


def offer(monkeypatch, formats):
    """A card that opens only at these rates and counts of channels. Gives its streams' settings."""
    opened = []

    def check(_device, channels, _dtype, samplerate):
        if (samplerate, channels) not in formats:
            raise LookupError

    def stream(**settings):
        opened.append(settings)
        return Mock()

    library = SimpleNamespace(
        check_input_settings=check, InputStream=stream, PortAudioError=LookupError
    )
    monkeypatch.setattr(sound_card, "portaudio", lambda: library)
    return opened


@pytest.mark.parametrize("offered", [[48_000, 22_050], [22_050, 44_100], [44_100, 16_000]])
def test_a_card_is_opened_at_the_best_rate_that_it_offers(monkeypatch, offered):
    offer(monkeypatch, [(rate, 2) for rate in offered])
    assert sound_card.Capture(DEVICES[0], [1]).rate == offered[0]


@pytest.mark.parametrize(
    ("widths", "nodes", "width"),
    [([2, 4, 6, 8], 3, 4), ([2, 4, 6, 8], 5, 6), ([2, 4, 6, 8], 7, 8), ([2, 8], 3, 8)],
)
def test_a_card_that_opens_only_some_channel_counts_serves_any(monkeypatch, widths, nodes, width):
    opened = offer(monkeypatch, [(48_000, count) for count in widths])
    with sound_card.Capture(Device(0, "I2S (hw:0,0)", 8, 44_100), range(1, nodes + 1)) as capture:
        [settings] = opened
        assert (settings["samplerate"], settings["channels"]) == (48_000, width)
        status = SimpleNamespace(input_overflow=False, input_underflow=False)
        settings["callback"](np.arange(width, dtype="float32")[None], 1, None, status)
        assert capture.read().samples[:, 0].tolist() == list(range(nodes))
