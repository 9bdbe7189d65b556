"""`sonomesh` commands as real processes, with their output in files that a test can watch."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.network import PATIENCE_S, wait_for


@dataclass
class Command:
    process: subprocess.Popen
    folder: Path

    @property
    def output(self):
        return (self.folder / "out").read_text()

    @property
    def errors(self):
        return (self.folder / "err").read_text()

    def records(self, kind=None):
        records = map(json.loads, self.output.split("\n")[:-1])
        return [record for record in records if kind in (None, record["type"])]

    def until(self, condition):
        """Wait for a condition, during which the process must keep running."""

        def holds():
            ended = self.process.poll() is not None
            held = condition()
            assert held or not ended, self.errors
            return held

        wait_for(holds)

    def wait(self):
        return self.process.wait(PATIENCE_S)


@contextmanager
def running(folder, *arguments, prefix=(), **options):
    """`prefix` is a command that becomes the process, as a namespace host's does."""
    folder.mkdir(exist_ok=True)
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        command = [*prefix, sys.executable, "-m", "sonomesh", *map(str, arguments)]
        with subprocess.Popen(command, **{"stdout": out, "stderr": err} | options) as process:
            try:
                yield Command(process, folder)
            finally:
                process.kill()
