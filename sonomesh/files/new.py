"""A file that a long run adds to: it replaces nothing, and a full disk does not end the run."""

import logging
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from protocol.errors import InputError
from protocol.files import DISK_FULL, OWNER_ONLY, create

log = logging.getLogger(__name__)


def refuse_existing(*paths: Path | None, cure: str = "choose another name") -> None:
    """Before anything starts, so that no other file is begun in vain."""
    for path in paths:
        if path and os.path.lexists(path):
            raise InputError(f"{path} exists already, and is kept: {cure}.")


class NewFile:
    """Each write reaches the system at once, so a kill loses nothing. It tells who was where."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = open(path, "xb", opener=partial(os.open, mode=OWNER_ONLY))  # noqa: SIM115
        except OSError as error:
            raise cannot_create(path, error) from None

    def write(self, data: bytes) -> None:
        if self._file.closed:
            return
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            log.warning("%s ends here (%s); the run goes on.", self._path, error.strerror)
            self.close()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


def write_new(path: Path, text: str) -> None:
    try:
        create(path, text)
    except OSError as error:
        raise cannot_create(path, error) from None


def cannot_create(path: Path, error: OSError) -> InputError:
    cure = "free some space" if error.errno in DISK_FULL else "choose another name"
    return InputError(f"Cannot create {path} ({error.strerror}): {cure}.")
