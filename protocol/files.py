"""Files that one process writes while another reads."""

import errno
import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

OWNER_ONLY = 0o600
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
READER_WAITS_S = (0.01, 0.05, 0.2, 0.5)


def replace_text(path: Path, text: str) -> None:
    """A reader finds the old text or the new, and never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.unlink(missing_ok=True)  # in a container, a killed run had the same process id
        create(draft, text)
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def create(path: Path, text: str, mode: int = 0o666) -> None:
    """Write a new file through to the disk, or leave none. It fails where one exists."""
    file = open(path, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115
    try:
        with file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())  # else a power cut may leave the name with no content
    except BaseException:
        path.unlink()
        raise


def rename(path: Path, target: Path) -> None:
    """Replace `target` in one step, which a power cut does not undo."""
    if sys.platform == "win32":  # it replaces no file that is being read
        for wait_s in READER_WAITS_S:
            try:
                path.replace(target)
                return
            except PermissionError:
                time.sleep(wait_s)
    path.replace(target)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Put its names on the disk, where the system can: Windows and some shares cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Watch:
    """Tells when a file was written, replaced or removed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = self._signature()

    def has_changed(self) -> bool:
        seen, self._seen = self._seen, self._signature()
        return seen != self._seen

    def _signature(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size
