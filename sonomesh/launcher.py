"""Runs the roles as processes on this machine, and leaves none behind."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from protocol.errors import InputError

LOOPBACK = "127.0.0.1"
PORT_BLOCK = 16
PORT_BLOCKS = range(20_000, 32_000, PORT_BLOCK)  # below the ports given to outgoing connections
START_WAIT_S = 60.0  # many processes importing at once, on a small board
STOP_WAIT_S = 8.0  # for a solver's last window and a slow reader of the summary
WATCH_INTERVAL_S = 0.05

# Many processes share a few cores, where a pool of BLAS threads in each would only spin.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
NO_SITE_BROKER = {"SONOMESH_MQTT": ""}  # a simulated talker must not set off the house

# A launcher that is killed cannot tidy up, but its end of a pipe closes. This script waits for
# that, then ends the process group that it leads (`kill 0`), which holds the roles and no other.
WATCHDOG = 'trap "" TERM; read -r _; kill -TERM 0; rm -rf -- "$1"; sleep 2; kill -KILL 0'


@contextlib.contextmanager
def free_ports() -> Iterator[range]:
    """A run of free loopback ports. The one before them stays bound, to turn other demos away."""
    for first in random.sample(PORT_BLOCKS, len(PORT_BLOCKS)):
        ports = range(first + 1, first + PORT_BLOCK)
        try:
            for port in ports:
                socket.create_server((LOOPBACK, port)).close()
            reservation = socket.create_server((LOOPBACK, first))
        except OSError:
            continue
        with reservation:
            yield ports
        return
    raise InputError(
        f"No port from {PORT_BLOCKS.start} to {PORT_BLOCKS.stop} can be opened on {LOOPBACK}: "
        "check that the loopback interface is up."
    )


@dataclass(frozen=True)
class Role:
    """A running `sonomesh` command, and the file that holds its standard error."""

    command: str
    process: subprocess.Popen[bytes]
    log: Path

    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        """Ask the process to end, and kill it if it has not after `STOP_WAIT_S`."""
        # Until it has logged its first line, it may have no handler for the signal.
        deadline_s = time.monotonic() + START_WAIT_S
        while self.is_running() and not self.log.stat().st_size and time.monotonic() < deadline_s:
            time.sleep(WATCH_INTERVAL_S)
        self.process.terminate()
        try:
            self.process.wait(STOP_WAIT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def failure(self) -> str | None:
        """If the process has ended badly, why."""
        status = self.process.poll()
        if not status:
            return None
        if status < 0:
            return f"A {self.command} process was ended by signal {-status}."
        lines = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return f"A {self.command} process failed: {lines[-1] if lines else f'status {status}.'}"


class Launcher:
    """A private temporary folder and a group of processes, which end with the `with` block."""

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="sonomesh-"))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG, "watchdog", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        return self

    def start(self, command: str, *, shown: bool = False, **options: object) -> Role:
        """Run `sonomesh COMMAND --OPTION=VALUE ...`; a `shown` one shares our output."""
        log = self.folder / f"{len(self._processes)}.log"
        with log.open("wb") as errors:
            process = subprocess.Popen(
                # -P: a user's own `node` or `protocol` folder must not shadow our packages.
                [sys.executable, "-P", "-m", "sonomesh", command, *_arguments(options)],
                stdin=subprocess.DEVNULL,
                stdout=None if shown else subprocess.DEVNULL,
                stderr=errors,
                env=os.environ | ONE_THREAD | NO_SITE_BROKER,
                process_group=self._watchdog.pid,
            )
        self._processes.append(process)
        return Role(command, process, log)

    def __exit__(self, *_: object) -> None:
        # The roles keep nothing outside the folder, so none needs time to finish.
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()
        shutil.rmtree(self.folder)
        self._watchdog.kill()
        self._watchdog.communicate()


def _arguments(options: Mapping[str, object]) -> Iterator[str]:
    """
    >>> list(_arguments({"token_file": "a", "json": True, "sound": None, "duration": 0}))
    ['--token-file=a', '--json', '--duration=0']
    """
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is not None and value is not False:
            yield flag if value is True else f"{flag}={value}"
