"""A file that a service writes for ever, in bounded space and across restarts.

The given name always holds the newest data. A full part of `run.rec` is renamed to, say,
`run.000007-9f3a01c2.rec`: its number, and a checksum of its name, number and size. Only a part
that bears out its checksum is ever deleted, so no file that someone else made, renamed or edited.
"""

import logging
import math
import mmap
import os
import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import FileIO
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from protocol.errors import InputError
from protocol.files import DISK_FULL, OWNER_ONLY, rename
from sonomesh.files.new import cannot_create

log = logging.getLogger(__name__)

PARTS = 16  # that fill the bound, so a deletion takes a small share of the history
RETRY_S = 10.0  # after a failed write
MOST_BACKLOG_BYTES = 2**27  # wait in memory while the disk is full: four hours of eight nodes


def parts_of(path: Path) -> dict[Path, int]:
    """The earlier parts of this file and their numbers, the oldest first."""
    pattern = rf"{re.escape(path.stem)}\.(\d{{6,}})-[0-9a-f]{{8}}{re.escape(path.suffix)}"
    found = []
    with suppress(OSError):
        names = (re.fullmatch(pattern, each.name) for each in path.parent.iterdir())
        found = sorted((int(name[1]), name[0]) for name in names if name)
    return {path.with_name(name): number for number, name in found}


class RollingFile:
    """Each write reaches the system at once and whole, or waits for space. A fault ends no run.

    Args:
        path: The newest part.
        most_bytes: For all parts together.
        signature: How each part starts. Another file at `path` is renamed, and kept for good.
        header: Gives what follows the signature. It is told whether the part goes on from the
            last write with nothing lost. Without it the file is lines, and a restart adds to it.
    """

    def __init__(
        self,
        path: Path,
        most_bytes: int,
        signature: bytes,
        header: Callable[[bool], bytes] | None = None,
    ) -> None:
        if path.is_symlink() or (os.path.lexists(path) and not path.is_file()):
            raise InputError(f"{path} is a folder, a link or a device: name a plain file.")
        self._path, self._signature, self._header = path, signature, header
        self._most_bytes, self._part_bytes = most_bytes, most_bytes // PARTS
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
        self._file: FileIO | None = None
        self._backlog = bytearray()  # what the open file has not taken yet
        self._failed_s = -math.inf
        try:
            path.parent.stat()  # the lock would make a mistyped folder
            self._flush(self._open(is_unbroken=False))
        except Timeout:
            raise InputError(f"{path} is being written already: choose another name.") from None
        except OSError as error:
            if error.errno not in DISK_FULL:
                self.close()
                raise cannot_create(path, error) from None
            self._fail(error)

    def write(self, data: bytes) -> None:
        is_waiting = time.monotonic() - self._failed_s < RETRY_S
        if self._file is None and is_waiting:
            return
        try:
            file = self._file or self._open(is_unbroken=False)
            # A new part's header tells of now, so it must wait for all that came before.
            if not self._backlog and file.tell() + len(data) > self._part_bytes:
                self._close_file()
                self._rotate()
                file = self._open(is_unbroken=True)
            self._backlog += data
            if not is_waiting:
                self._flush(file)
        except OSError as error:
            self._fail(error)
        if len(self._backlog) > MOST_BACKLOG_BYTES:
            self._close_file()

    def close(self) -> None:
        self._close_file()
        self._lock.release(force=True)

    def _flush(self, file: FileIO) -> None:
        _append(file, bytes(self._backlog))
        self._backlog.clear()
        if math.isfinite(self._failed_s):
            self._failed_s = -math.inf
            log.info("%s is being written again.", self._path)

    def _open(self, *, is_unbroken: bool) -> FileIO:
        self._lock.acquire()
        if self._path.exists() and self._path.stat().st_size:
            if not self._is_own():
                self._set_aside()
            elif self._header:
                self._rotate()
            else:
                _drop_torn_line(self._path)
        self._prune()
        self._file = file = FileIO(self._path, "a", opener=partial(os.open, mode=OWNER_ONLY))
        if not file.tell():
            self._backlog += self._signature + (self._header(is_unbroken) if self._header else b"")
        return file

    def _is_own(self) -> bool:
        """One that is too large was not written under this bound, and would soon fall to it."""
        with self._path.open("rb") as file:
            starts_right = file.read(len(self._signature)) == self._signature
        return starts_right and self._path.stat().st_size <= self._most_bytes // 2

    def _set_aside(self) -> None:
        names = (self._path.with_stem(f"{self._path.stem}.kept-{number}") for number in count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        rename(self._path, aside)
        log.warning("%s cannot be carried on, and is kept as %s.", self._path, aside.name)

    def _rotate(self) -> None:
        number = max(parts_of(self._path).values(), default=0) + 1
        rename(self._path, self._part(number, self._path.stat().st_size))

    def _part(self, number: int, size: int) -> Path:
        checksum = zlib.crc32(os.fsencode(f"{self._path.name}/{number}/{size}"))
        return self._path.with_stem(f"{self._path.stem}.{number:06}-{checksum:08x}")

    def _prune(self) -> None:
        total = self._part_bytes  # of the newest, once it is full
        for part, number in reversed(parts_of(self._path).items()):
            with suppress(OSError):  # its owner may be moving it away
                size = part.lstat().st_size
                if part == self._part(number, size) and (total := total + size) > self._most_bytes:
                    part.unlink()
                    log.info("Deleted %s, to keep within %g MB.", part, self._most_bytes / 1e6)

    def _fail(self, error: OSError) -> None:
        if error.errno not in DISK_FULL:  # the file may be gone, so it is opened anew
            self._close_file()
        if not math.isfinite(self._failed_s):
            message = "Cannot write %s (%s); the run goes on, and keeps trying."
            log.warning(message, self._path, error.strerror or error)
        self._failed_s = time.monotonic()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError), file:
                self._flush(file)
                os.fsync(file.fileno())
        if self._backlog:
            log.warning("%s lacks %d bytes that found no space.", self._path, len(self._backlog))
            self._backlog.clear()


def _append(file: FileIO, data: bytes) -> None:
    start = file.tell()
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        file.seek(file.truncate(start))
        raise


def _drop_torn_line(path: Path) -> None:
    """A power cut may leave half a line or zeros, which would spoil the next."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            whole = content.rfind(b"\n") + 1
        file.truncate(whole)
