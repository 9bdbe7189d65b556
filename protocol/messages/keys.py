"""CURVE keys, node names, and the token that holds all a node needs."""

import base64
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

import msgpack
import zmq
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from zmq.utils import z85

from protocol.errors import InputError
from protocol.files import OWNER_ONLY, create
from protocol.wire import unpack

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 5550
TOKEN_PREFIX = "sonomesh1."  # the digit is the version of the token's format
TOKEN_SUFFIX = ".token"
TOKEN_VARIABLE = "SONOMESH_TOKEN"  # not an option: other users can read a command line
HOST_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}"  # a name or an IPv4 address
KEY_BYTES = 32
MAX_NAME_BYTES = 64
MAX_SECRET_CHARACTERS = 4096  # a token with the longest name and host has under 700
_UNSAFE_IN_FILE_NAME = re.compile(r'^[\s.-]|[/\\:*?"<>|\x00-\x1f\x7f-\x9f]')  # on any system


def _checked_name(name: str) -> str:
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES or _UNSAFE_IN_FILE_NAME.search(name):
        raise ValueError(
            f"{name!r} cannot name a node's token file; use 1 to {MAX_NAME_BYTES} bytes with "
            'none of / \\ : * ? " < > | and no space, dot or dash in front'
        )
    return name


def _checked_host(host: str) -> str:
    if not re.fullmatch(HOST_PATTERN, host) or host == "0.0.0.0":
        raise ValueError(
            f"nodes cannot dial {host!r}; give the fusion center's host name or IPv4 address, "
            "with no port"
        )
    return host


def _checked_key(key: str) -> str:
    with suppress(KeyError, ValueError, struct.error):
        if len(z85.decode(key)) == KEY_BYTES:
            return key
    raise ValueError("a key has 40 characters of Z85; restore it as `sonomesh init` wrote it")


Name = Annotated[str, AfterValidator(_checked_name)]
Host = Annotated[str, AfterValidator(_checked_host)]
Key = Annotated[str, AfterValidator(_checked_key)]
Port = Annotated[int, Field(ge=1, le=65534)]  # the next port is used too


def new_secret_key() -> str:
    return zmq.curve_keypair()[1].decode()


def public_key(secret_key: str) -> str:
    return zmq.curve_public(secret_key.encode()).decode()


class Token(BaseModel):
    """A node's name and secret key, and the fusion center's address and public key."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    name: Name
    host: Host
    port: Port
    fusion_key: Key
    secret_key: Key = Field(repr=False)

    def to_line(self) -> str:
        """One word that needs no quoting in a shell or an environment file."""
        packed = msgpack.packb(self.model_dump())
        return TOKEN_PREFIX + base64.urlsafe_b64encode(packed).decode()

    @classmethod
    def from_line(cls, line: str, origin: str) -> Self:
        line = line.strip()
        if not line.startswith(TOKEN_PREFIX):
            raise InputError(
                f"{origin} holds no token that this version reads; give it the line that starts "
                f"with `{TOKEN_PREFIX}`, from `sonomesh invite` or the site's tokens folder."
            )
        try:
            packed = base64.urlsafe_b64decode(line.removeprefix(TOKEN_PREFIX))
            return cls.model_validate(unpack(packed))
        except ValueError:
            raise InputError(
                f"The token in {origin} is cut off or damaged; copy the whole line again."
            ) from None


def read_token(path: Path) -> Token:
    return Token.from_line(_read_secret(path), str(path))


def read_secret_key(path: Path) -> str:
    text = _read_secret(path)
    try:
        return _checked_key(text)
    except ValueError:
        raise InputError(
            f"{path} holds no key; restore it, or make a new site with `sonomesh init`."
        ) from None


def write_secret(path: Path, line: str) -> None:
    """Create a file that only its owner can read, and fail where one exists."""
    create(path, line + "\n", OWNER_ONLY)


def _read_secret(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_SECRET_CHARACTERS).strip()
    except OSError as error:
        raise InputError(
            f"Cannot read {path} ({error.strerror}); check the path and the owner of this file, "
            "which `sonomesh init` writes."
        ) from None
