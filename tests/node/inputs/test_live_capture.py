"""The commands as processes, on a virtual sound card."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile
from support.free_field import bursts
from support.network import Network, wait_for
from support.processes import running
from support.sound_card import SoundCards

from protocol.codec.encoding import SAMPLE_RATE
from protocol.site.config import token_file

ONLY_44_KHZ = """pcm.cd { type asym; capture.pcm { type plug; slave {
    pcm { type pulse; device "Pair.monitor" }; rate 44100; format S16_LE; channels 2 } } }"""
PRINT_RATES = """
from node.inputs import devices, naming, sound_card
for name in "cd", "Pair":
    device = naming.find_device(name, devices.list_devices())
    devices.portaudio().check_input_settings(device.index, 2, samplerate=48_000)
    print(sound_card.Capture(device, [1]).rate)
"""


@pytest.fixture
def cards():
    with SoundCards({"Pair": 2, "other": 1}) as cards:
        yield cards


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


def play_louder_on_the_left(cards, path, sound):
    soundfile.write(path, np.outer(np.tile(sound, 60), [1, 0.1]), SAMPLE_RATE)
    cards.play("Pair", path)


def tokens(network, *names):
    return [f"--token-file={token_file(network.folder, name)}" for name in names]


def test_devices_shows_each_channels_level(cards, tmp_path):
    cards.tap("right", "Pair", 2)
    play_louder_on_the_left(cards, tmp_path / "a.wav", np.resize([0.1, -0.1], SAMPLE_RATE))
    with running(tmp_path, "devices", "--json", env=cards.environment) as command:
        assert command.wait() == 0
    found = {record["name"]: record for record in command.records("device")}
    assert [name for name in found if found[name]["default"]] == ["default"]
    assert found["default"]["levels_db"] == pytest.approx([-20, -40], abs=3)
    assert found["right"]["levels_db"] == pytest.approx([-40, -40], abs=3)
    assert found["other"]["levels_db"] == [-200, -200]
    assert command.records()[-1] == {"type": "summary", "devices": 4}
    assert not command.errors


def test_a_plugin_that_offers_48_khz_by_resampling_is_opened_at_its_cards_rate(cards):
    cards.configure(ONLY_44_KHZ)
    said = subprocess.check_output([sys.executable, "-c", PRINT_RATES], env=cards.environment)
    assert said.split() == [b"44100", b"48000"]


def test_a_portaudio_that_cannot_start_is_one_sentence(cards, tmp_path):
    cards.configure("pcm.broken { type 5 }")
    with running(tmp_path, "devices", env=cards.environment) as command:
        assert command.wait() == 1
    [sentence] = command.errors.splitlines()
    assert "PortAudio cannot start" in sentence


def test_two_channels_share_a_clock_and_get_a_new_one_after_replugging(cards, network, tmp_path):
    arguments = *tokens(network, "mic1", "mic2"), "--device=pai", "--channel=2", "--channel=1"
    with (
        network.fusion() as fusion,
        running(tmp_path, "node", *arguments, env=cards.environment) as node,
    ):

        def step():
            fusion.wait()
            fusion.step()

        def levels(channel):
            packets = fusion.center.packets(channel)
            return {(p.clock, p.block): p.level_db for p in packets if p.level_db > -60}

        def hear(old_clocks):
            def shared():
                assert node.process.poll() is None, node.errors
                return [key for key in levels(0) if key in levels(1) and key[0] not in old_clocks]

            play_louder_on_the_left(cards, tmp_path / "a.wav", bursts(1))
            wait_for(lambda: len(shared()) >= 2, step)
            key = shared()[-1]
            assert levels(1)[key] - levels(0)[key] == pytest.approx(20, abs=1)

        hear(set())
        cards.unplug("Pair")
        wait_for(lambda: "Waiting for it" in node.errors, step)
        old_clocks = {packet.clock for packet in fusion.center.packets()}
        cards.plug("Pair", 2)
        hear(old_clocks)
        node.process.terminate()
        assert node.wait() == 0
    assert "reopening(s)" in node.errors
    assert node.errors.count("joined the fusion center") == 2


@pytest.mark.parametrize(
    ("names", "arguments", "words"),
    [
        (["mic1"], [], "give --device default"),
        (["mic1"], ["--device=zoom"], "'Pair', 'other'"),
        (["mic1"], ["--device=default", "--channel=99"], "--channel from 1 to"),
        (["mic1", "mic2"], ["--device=pair", "--channel=1"], "a --channel of its own"),
        (["mic1", "mic1"], ["--device=pair"], "the same node's"),
    ],
)
def test_a_mistake_is_one_sentence(cards, network, tmp_path, names, arguments, words):
    arguments = *tokens(network, *names), *arguments
    with running(tmp_path, "node", *arguments, env=cards.environment) as node:
        assert node.wait() == 1
    [sentence] = node.errors.splitlines()
    assert words in sentence
