"""Virtual sound cards: the null sinks of a private PulseAudio daemon, as named ALSA inputs.

    with SoundCards({"left": 1, "pair": 2}) as cards:
        cards.play("pair", "stereo.wav")
        subprocess.run(["sonomesh", "node", "--device", "pair", ...], env=cards.environment)

The daemon listens on a socket file only, so it is reached from any network namespace. Two
players never start on the same sample: for microphones that must hear one scene, play it into one
card of many channels, and give each node its channel with `tap`.
"""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path

import pytest

PATIENCE_S = 30
# Without rescue, a recorder of an unplugged card is not moved to another.
DAEMON_SETTINGS = "rescue-streams = no\nenable-shm = no\nexit-idle-time = -1\nflat-volumes = no\n"
INPUT = 'pcm.{} {{ type asym; capture.pcm {{ type pulse; device "{}.monitor" }} }}\n'


def require_pulseaudio():
    missing = [name for name in ("pulseaudio", "pactl", "paplay") if not shutil.which(name)]
    missing += [] if find_library("portaudio") else ["libportaudio2"]
    if not any(Path("/usr").glob("lib/*/alsa-lib/libasound_module_pcm_pulse.so")):
        missing.append("libasound2-plugins")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


class SoundCards(ExitStack):
    """Cards by name, each with its count of channels. The first is also `default`.

    A process with `environment` sees these inputs and no others.
    """

    def __init__(self, cards):
        super().__init__()
        self._first_cards = cards
        self._modules, self._channels = {}, {}

    def __enter__(self):
        require_pulseaudio()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._start()
            for name, channels in self._first_cards.items():
                self.plug(name, channels)
            on_failure.pop_all()
        return self

    def plug(self, name, channels=1, rate=48_000):
        # Without rewinds a null sink works 50 ms ahead at most, and not 2 s.
        self._channels[name] = channels
        self._load(name, "null-sink", f"sink_name={name}", f"rate={rate}", "norewinds=1",
                   "format=float32le", f"channel_map={self._map(name)}")  # fmt: skip
        self._write_inputs()

    def tap(self, name, card, channel):
        """Offer one channel of a card, counted from 1, as a mono input of its own."""
        position = self._map(card).split(",")[channel - 1]
        self._load(name, "remap-source", f"source_name={name}.monitor", f"master={card}.monitor",
                   f"master_channel_map={position}", "channel_map=mono", "remix=no")  # fmt: skip
        self._write_inputs()

    def alone(self, name):
        """The environment of a machine whose only input, `default`, is this card or tap."""
        settings = self.folder / f"only-{name}.conf"
        settings.write_text(INPUT.format("default", name))
        return self.environment | {"ALSA_CONFIG_PATH": str(settings)}

    def configure(self, settings):
        """Add ALSA settings, which last until a card is next plugged or unplugged."""
        with (self.folder / "alsa.conf").open("a") as file:
            file.write(settings + "\n")

    def unplug(self, name):
        module = self._modules.pop(name)
        self._write_inputs()
        self._pactl("unload-module", module)

    def play(self, name, path):
        """Start to play a file with as many channels as the card, once. Gives the process."""
        options = f"--device={name}", f"--channel-map={self._map(name)}", "--latency-msec=500"
        return self._spawn("paplay", *options, path)

    def _start(self):
        # Not pytest's folder: a socket's path must be short.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cards")))
        (self.folder / "daemon.conf").write_text(DAEMON_SETTINGS)
        (self.folder / "client.conf").write_text("autospawn = no\nenable-shm = no\n")
        socket = self.folder / "socket"
        self.environment = os.environ | {
            "ALSA_CONFIG_PATH": str(self.folder / "alsa.conf"),
            "PULSE_SERVER": f"unix:{socket}",
            "PULSE_CONFIG": str(self.folder / "daemon.conf"),
            "PULSE_CLIENTCONFIG": str(self.folder / "client.conf"),
            "PULSE_COOKIE": str(self.folder / "cookie"),
            "PULSE_RUNTIME_PATH": str(self.folder),
            "PULSE_STATE_PATH": str(self.folder),
        }
        listen = f"--load=module-native-protocol-unix socket={socket}"
        self.daemon = self._spawn(
            "pulseaudio", "-n", "--use-pid-file=no", "--realtime=no", "--high-priority=no", listen
        )
        deadline = time.monotonic() + PATIENCE_S
        while subprocess.run(
            ["pactl", "info"], env=self.environment, capture_output=True
        ).returncode:
            alive = self.daemon.poll() is None and time.monotonic() < deadline
            assert alive, (self.folder / "log").read_text()
            time.sleep(0.02)
        # Streams follow the daemon's default even without rescue, so no card may be that.
        self._pactl("load-module", "module-null-sink", "sink_name=unused")
        self._pactl("set-default-sink", "unused")
        self._pactl("set-default-source", "unused.monitor")

    def _map(self, name):
        count = self._channels[name]
        usual = {1: "mono", 2: "front-left,front-right"}
        return usual.get(count, ",".join(f"aux{n}" for n in range(count)))

    def _load(self, name, module, *arguments):
        self._modules[name] = self._pactl("load-module", f"module-{module}", *arguments)

    def _write_inputs(self):
        inputs = {name: name for name in self._modules}
        if inputs:
            inputs["default"] = next(iter(inputs))
        draft = self.folder / "draft"
        draft.write_text("".join(INPUT.format(*pair) for pair in inputs.items()) or "pcm {}\n")
        draft.replace(self.folder / "alsa.conf")

    def _pactl(self, *arguments):
        command = ["pactl", *arguments]
        options = {"env": self.environment, "text": True, "timeout": PATIENCE_S}
        return subprocess.check_output(command, **options).strip()

    def _spawn(self, *command):
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)
        return process
