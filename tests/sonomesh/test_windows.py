"""Our Windows branches, run here without what Windows lacks. It shows nothing of Windows itself."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from support.network import PATIENCE_S, Network, wait_for

from protocol.files import replace_text

# Libraries keep the real platform, and what they have imported by then.
AS_ON_WINDOWS = """
import fcntl, importlib, signal, sys, time, types
import filelock, uvicorn
from sonomesh.cli import main

flock, sys.modules["fcntl"], sys.modules["resource"] = fcntl.flock, None, None
sys.modules["msvcrt"] = types.SimpleNamespace(LK_NBLCK=2, locking=lambda file, *_: flock(file, 6))
del time.clock_gettime, time.CLOCK_MONOTONIC_RAW
signal.SIGBREAK = signal.SIGUSR1
for name in (
    "protocol.descriptors protocol.files protocol.sample_clock sonomesh.stopping "
    "node.network.token_pool fusion_center.network.connections"
).split():
    importlib.import_module(name).sys = types.SimpleNamespace(platform="win32")
main()
"""


def test_a_node_and_a_center_run_and_stop_without_unix(tmp_path):
    with Network(tmp_path) as network, (tmp_path / "out").open("w") as out:

        def start(*arguments):
            command = [sys.executable, "-c", AS_ON_WINDOWS, *map(str, arguments)]
            environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
            process = network.enter_context(subprocess.Popen(command, stdout=out, env=environment))
            network.callback(process.kill)
            return process

        both = (
            start("fusion", "--site", tmp_path, "--record", tmp_path / "a.rec"),
            start(
                "node",
                "--token-dir",
                tmp_path / "tokens",
                "--file",
                network.recording,
                "--channel",
                1,
            ),
        )
        shown = (tmp_path / "out").read_bytes
        wait_for(lambda: b"1 live" in shown() or any(process.poll() for process in both))
        for process in both:
            process.send_signal(signal.SIGUSR1)
        assert [process.wait(PATIENCE_S) for process in both] == [0, 0]
    assert b"Summary" in shown()


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(), PermissionError()]

    def in_use(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", in_use)
    monkeypatch.setattr("protocol.files.sys", SimpleNamespace(platform="win32"))
    replace_text(tmp_path / "a", "new")
    assert (tmp_path / "a").read_text() == "new"
