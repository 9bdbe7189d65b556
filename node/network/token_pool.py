"""Lets identical replicas of a node each take another token from one folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from protocol.errors import InputError
from protocol.messages.keys import MAX_SECRET_CHARACTERS, TOKEN_SUFFIX, Token, read_token


@contextmanager
def claim_token(folder: Path) -> Iterator[Token]:
    """Hold the first free token. The lock needs no write access, and dies with its process."""
    paths = sorted(folder.glob(f"*{TOKEN_SUFFIX}"))
    if not paths:
        raise InputError(
            f"{folder} holds no token that this user can read; give the tokens folder that "
            "`sonomesh init` wrote."
        )
    for path in paths:
        token = read_token(path)
        with path.open("rb") as file:
            try:
                _lock(file)
            except (BlockingIOError, PermissionError):
                continue
            yield token
            return
    raise InputError(
        f"All {len(paths)} tokens in {folder} are in use; start fewer nodes, or make a larger site."
    )


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        file.seek(16 * MAX_SECRET_CHARACTERS)  # nobody may read a locked byte, so take one far off
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
