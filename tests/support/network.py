"""Real sockets on loopback for the tests: a site, its fusion center, nodes and a counting proxy."""

import select
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import soundfile

from fusion_center.center import FusionCenter
from fusion_center.network.service import FusionService
from node.inputs.file import FileInput
from node.service import run_nodes
from protocol.layout import Layout
from protocol.messages.keys import read_token
from protocol.messages.packet import Packet
from protocol.site.config import load_fusion_key, token_file
from protocol.site.saving import create_site
from sonomesh.launcher import LOOPBACK, free_ports
from sonomesh.presets import resolve_preset

PATIENCE_S = 90
CORNERS = [[0.3, 0.3, 1.2], [3.7, 0.4, 1.2], [3.6, 2.7, 1.2], [0.4, 2.6, 1.2], [2, 0.2, 1.2]]
LAYOUT = Layout(tuple(f"mic{n}" for n in range(1, 6)), np.array(CORNERS), (4, 3, 2.5), 1.2)
PARTIALS_HZ = [281, 422, 656, 984]  # few, because the paper's preset needs a sparse spectrum
TALKER = np.array([1.5, 1.0, 1.2])


def write_recording(path, rate=48_000, seconds=2):
    """Bursts of a chord from `TALKER` in free field, at each microphone. It loops evenly."""
    count = rate * seconds
    time_s = np.arange(count) / rate
    chord = np.sin(2 * np.pi * np.outer(PARTIALS_HZ, time_s)).mean(axis=0)
    bursts = (chord + np.random.default_rng(0).normal(0, 0.02, count)) * (time_s % 0.25 < 0.15) / 2
    delays_s = np.linalg.norm(LAYOUT.microphones - TALKER, axis=1) / LAYOUT.speed_of_sound
    shifts = np.exp(-2j * np.pi * np.outer(delays_s, np.fft.rfftfreq(count, 1 / rate)))
    soundfile.write(path, np.fft.irfft(np.fft.rfft(bursts) * shifts).T, rate, subtype="FLOAT")
    return path


def wait_for(condition, meanwhile=lambda: time.sleep(0.02)):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        meanwhile()


class RecordingCenter(FusionCenter):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.received = [[] for _ in self.layout.names]

    def receive(self, channel, data, now_s):
        self.received[channel].append(data)
        super().receive(channel, data, now_s)

    def packets(self, channel=0):
        return [Packet.unpack(data) for data in self.received[channel]]


class Network(ExitStack):
    """A site on free ports. All that it starts ends with it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.ports = self.enter_context(free_ports())
        self.site = create_site(folder, LAYOUT, port=self.ports[0])
        self.recording = write_recording(folder / "room.wav")

    def token(self, name="mic1", /, **changes):
        return read_token(token_file(self.folder, name)).model_copy(update=changes)

    def fusion(self, preset="default", budget=None):
        center = RecordingCenter(LAYOUT, resolve_preset(preset, budget))
        return FusionService(self.site, load_fusion_key(self.folder), center)

    def node(self, token=None, channel=1, hear=None, **options):
        """Run a node on a thread, and give its future."""
        stop = threading.Event()
        pool = self.enter_context(ThreadPoolExecutor(1))
        self.callback(stop.set)
        hear = hear or FileInput(self.recording, channel)
        return pool.submit(run_nodes, [token or self.token()], hear, stop.is_set, **options)

    def process(self, *arguments, python=(), **options):
        """Run `sonomesh node ARGUMENTS` on the recording's first channel."""
        command = [sys.executable, *python, "-m", "sonomesh", "node", *map(str, arguments)]
        command += ["--file", str(self.recording), "--channel", "1"]
        options.setdefault("stderr", subprocess.PIPE)
        process = self.enter_context(subprocess.Popen(command, text=True, **options))
        self.callback(process.kill)
        return process


@contextmanager
def proxy(port, target):
    """Relay one TCP connection, and give the bytes that went up and down."""
    up, down = bytearray(), bytearray()
    stop = threading.Event()

    def relay(server):
        while not select.select([server], [], [], 0.05)[0]:
            if stop.is_set():
                return
        with server.accept()[0] as near, socket.create_connection((LOOPBACK, target)) as far:
            routes = {near: (far, up), far: (near, down)}
            while not stop.is_set():
                for end in select.select([near, far], [], [], 0.05)[0]:
                    with suppress(ConnectionError):
                        if data := end.recv(65536):
                            routes[end][1].extend(data)
                            routes[end][0].sendall(data)
                            continue
                    return

    with socket.create_server((LOOPBACK, port)) as server, ThreadPoolExecutor(1) as pool:
        relaying = pool.submit(relay, server)
        try:
            yield up, down
        finally:
            stop.set()
        relaying.result()
