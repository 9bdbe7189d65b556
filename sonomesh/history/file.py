"""The file of a site's events. Each use opens it anew, so it may be deleted at any time."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from protocol.files import OWNER_ONLY
from sonomesh.history.table import APPLICATION_ID, VERSION, EventTable

FILE_NAME = "events.sqlite"
LOCK_WAIT_S = 2.0
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class ForeignFileError(sqlite3.DatabaseError):
    """The database is another program's."""


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGE  # the rest tells the kind


class EventFile:
    """Its methods raise `OSError` and `sqlite3.Error`.

    It has a rollback journal, to which SQLite gives the file's own mode. Unlike a write-ahead log,
    that keeps no deleted event, and lets a full or read-only disk be read.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.damaged = self.path.with_suffix(".damaged")
        self._journal = folder / f"{FILE_NAME}-journal"

    @contextmanager
    def reading(self) -> Iterator[EventTable]:
        if self.path.exists():
            with self._opened() as table:
                if _is_made(table):
                    yield table
                    return
        with closing(EventTable.in_memory()) as empty:
            yield empty

    @contextmanager
    def writing(self) -> Iterator[EventTable]:
        # Only a new file is opened here: closing one would drop this process's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, OWNER_ONLY))
        with self._opened() as table:
            is_made = _is_made(table)
            _make_private(self.path)
            if not is_made:
                table.create()
            yield table

    def set_aside(self) -> None:
        _make_private(self.path)
        self.path.replace(self.damaged)
        self._journal.unlink(missing_ok=True)

    def delete(self) -> None:
        """With its journal and any damaged one, whatever its version. Another program's stays."""
        doomed = [self.path, self._journal, self.damaged]
        try:
            with self.reading():
                pass
        except ForeignFileError:
            doomed = [self.damaged]
        except sqlite3.OperationalError:  # such as a lock: whose it is cannot be told yet
            raise
        except sqlite3.DatabaseError:  # damaged, or newer
            pass
        for path in filter(Path.exists, doomed):  # a read-only folder refuses even a missing one
            path.unlink()

    def _opened(self) -> closing[EventTable]:
        # With mode=rw SQLite makes no file, which would be for all to read.
        return closing(EventTable(f"{self.path.absolute().as_uri()}?mode=rw", LOCK_WAIT_S))


def _is_made(table: EventTable) -> bool:
    if (identity := table.identity()) is None:
        return False
    application, version = identity
    if application != APPLICATION_ID:
        raise ForeignFileError("it is another program's database: move it")
    if version > VERSION:
        raise sqlite3.DatabaseError(
            f"it is version {version}, and this sonomesh reads up to {VERSION}: upgrade sonomesh"
        )
    return True


def _make_private(path: Path) -> None:
    """A copy from a backup may have lost its mode."""
    if path.stat().st_mode & 0o077:
        path.chmod(OWNER_ONLY)
