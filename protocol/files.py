"""Files that one process writes while another reads."""

import os
from pathlib import Path


def replace_text(path: Path, text: str) -> None:
    """A reader finds the old text or the new, and never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # else a power cut may leave the new name with no content
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
