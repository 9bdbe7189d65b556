"""The field guide's set-up from a terminal, on six hosts with virtual sound cards.

Only installing and the firewall are left out. The microphones are channels of one card, so that
they hear one room, but each node opens its own input and so has its own start and capture delay.
"""

import math
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
from support.namespaces import Hosts
from support.network import LAYOUT
from support.processes import running
from support.sound_card import SoundCards

import sonomesh
from protocol.codec.encoding import SAMPLE_RATE
from protocol.site.saving import create_site
from sonomesh.launcher import ONE_THREAD

GUIDE = Path(__file__).parents[2] / "docs" / "field-guide.md"
SEAT = (2.1, 3.9)  # well away from the claps, where any clocks would give the right place
CLAPPING_S, TALKING_S = 12, 20
POSITIONS = 8
HIT_M = 0.2


def guide_says(command):
    """The lines of the set-up's code blocks that run this command."""
    section = GUIDE.read_text().split("\n## Set up from a terminal\n")[1].split("\n## ")[0]
    blocks = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    return re.findall(rf"^ *((?:\w+=\S+ )?sonomesh {command}\b.*)$", blocks, re.MULTILINE)


def option(line, name):
    words = shlex.split(line)
    return words[words.index(name) + 1]


def place(line):
    return [float(metres) for metres in option(line, "--at").split(",")]


def record_room(path, init, invites, calibrate, seat):
    """Claps, then a talker, in the room that these lines describe."""
    room = {
        "room": [float(side) for side in option(init, "--room").split("x")],
        "microphones": {"places": [place(line) for line in invites]},
    }
    parts = [
        {"duration_s": CLAPPING_S, "sources": [{"sound": "claps", "at": place(calibrate)}]},
        {"duration_s": TALKING_S, "sources": [{"sound": "voice", "at": seat}]},
    ]
    audio = np.hstack([sonomesh.simulate(room | part).audio for part in parts])
    soundfile.write(path, audio.T, SAMPLE_RATE, subtype="FLOAT")


class Machine:
    """A host with a folder of its own, at which lines are typed."""

    def __init__(self, hosts, folder, address, environment):
        self._hosts, self._host, self._folder, self._typed = hosts, hosts.add(), folder, 0
        self._environment = environment | ONE_THREAD
        self._host.call("ip", "address", "add", f"{address}/24", "dev", "eth0")
        folder.mkdir()

    def start(self, line):
        words, self._typed = shlex.split(line), self._typed + 1
        program = words.index("sonomesh")
        command = running(
            self._folder / str(self._typed),
            *words[program + 1 :],
            prefix=(*self._host.prefix, "env", *words[:program]),
            cwd=self._folder,
            env=self._environment,
        )
        return self._hosts.enter_context(command)

    def run(self, line):
        command = self.start(line)
        assert command.wait() == 0, command.errors
        return command.output


def positions(fusion):
    found = re.findall(r"at x ([-\d.]+), y ([-\d.]+), z ([-\d.]+) m", fusion.output)
    return [tuple(map(float, position)) for position in found]


def test_a_survey_as_the_services_user_writes_in_the_sites_folder(tmp_path):
    [function] = re.findall(r"^site\(\) .*$", GUIDE.read_text(), re.MULTILINE)
    function = function.replace("sudo -u sonomesh ", "").replace("/var/lib/sonomesh", str(tmp_path))
    function = function.replace("/var/cache/sonomesh sonomesh", f". {sys.executable} -m sonomesh")
    create_site(tmp_path, LAYOUT)
    (tmp_path / "surveyed.csv").touch()
    typed = subprocess.run(["sh", "-c", f"{function}; site survey"], capture_output=True, cwd="/")
    assert typed.stderr.startswith(b"surveyed.csv exists already")


def test_the_units_device_may_have_a_space():
    [setting] = re.findall(r"add Environment=(.*)$", GUIDE.read_text(), re.MULTILINE)
    assert shlex.split(setting) == ["DEVICE=USB Audio"]


def test_the_field_guide_gives_positions(tmp_path):
    [init], invites, [calibrate] = map(guide_says, ("init", "invite", "calibrate"))
    [fusion_line], [devices], [node] = map(guide_says, ("fusion", "devices", "node"))
    address, seat = option(init, "--host"), (*SEAT, float(option(init, "--height")))

    with SoundCards({"room": len(invites)}) as cards, Hosts() as hosts:
        laptop = Machine(hosts, tmp_path / "laptop", address, os.environ)
        laptop.run(init)
        lines = [laptop.run(invite).strip() for invite in invites]
        assert {re.sub(r"(?<=sonomesh1\.)\S+", "…", line) for line in lines} == {node}
        fusion = laptop.start(fusion_line)

        boards = []
        for number in range(1, len(lines) + 1):
            cards.tap(name := f"board{number}", "room", number)
            neighbour = f"{address.rpartition('.')[0]}.{100 + number}"
            boards.append(Machine(hosts, tmp_path / name, neighbour, cards.alone(name)))
        assert "default" in boards[0].run(devices)
        for board, line in zip(boards, lines, strict=True):
            board.start(line)

        calibration = laptop.start(calibrate)
        record_room(tmp_path / "room.wav", init, invites, calibrate, seat)
        calibration.until(lambda: "Clap about" in calibration.errors)
        assert not positions(fusion)
        player = cards.play("room", tmp_path / "room.wav")
        assert calibration.wait() == 0, calibration.errors
        assert f"Calibrated {len(boards)} nodes" in calibration.output

        def of_the_talker():
            return [at for at in positions(fusion) if math.dist(at, place(calibrate)) > HIT_M]

        fusion.until(lambda: len(of_the_talker()) >= POSITIONS or player.poll() is not None)
        fusion.process.send_signal(signal.SIGINT)
        assert fusion.wait() == 0, fusion.errors

    errors_m = [math.dist(at, seat) for at in of_the_talker()]
    assert len(errors_m) >= POSITIONS, fusion.output
    assert np.median(errors_m) < HIT_M, fusion.output
