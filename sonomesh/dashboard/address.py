"""Where the dashboard listens, and whom it lets in."""

import hmac
import os
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self

from protocol.errors import InputError
from protocol.messages.sockets import host_and_port
from sonomesh.launcher import LOOPBACK

AUTO = "auto"
DEFAULT_PORT = 5558
EVERY_INTERFACE = "0.0.0.0"
TOKEN_VARIABLE = "SONOMESH_HTTP_TOKEN"


def listen(address: str) -> socket.socket:
    """A listening socket at HOST:PORT. `auto` is loopback: the default port, or else a free one."""
    if address == AUTO:
        with suppress(OSError):
            return socket.create_server((LOOPBACK, DEFAULT_PORT))
    host, port = (LOOPBACK, 0) if address == AUTO else host_and_port(address, "--http")
    try:
        return socket.create_server((socket.gethostbyname(host), port))
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"The dashboard cannot listen on {address} ({error}): give --http a free port on an "
            "address of this machine, or `off`."
        ) from None


@dataclass(frozen=True)
class Access:
    """The names by which the server may be called, and its tokens.

    To look, loopback needs no `token`. To change the site, everyone needs the `setup_token`, which
    lets them look too.
    """

    host: str
    port: int
    token: str | None
    setup_token: str | None = None

    @classmethod
    def of(
        cls, address: str, listener: socket.socket, secret: str | None, *, setup: bool = False
    ) -> Self:
        bound, port = listener.getsockname()
        named = address != AUTO and bound != EVERY_INTERFACE
        host = address.rpartition(":")[0].lower() if named else LOOPBACK
        token = _chosen_token() if ip_address(bound).is_loopback else token_for(secret)
        return cls(host, port, token, setup_token_for(secret) if setup else None)

    @property
    def url(self) -> str:
        token = self.setup_token or self.token
        return f"http://{self.host}:{self.port}/" + (f"?token={token}" if token else "")

    def answers_to(self, host_header: str) -> bool:
        """Another site can point its own name at this machine, but not an address or our names.

        The port is free, for tunnels. With a token any name will do, as that site lacks the token.

        >>> [Access("lab", 80, None).answers_to(h) for h in ("lab:8", "10.0.0.2", "lab.example")]
        [True, True, False]
        """
        name = re.sub(r":\d+$", "", host_header).lower()
        with suppress(ValueError):
            ip_address(name.strip("[]"))
            return True
        return self.token is not None or name in ("localhost", self.host)

    def admits(self, token: str) -> bool:
        return self.token is None or _matches(token, self.token) or self.admits_to_setup(token)

    def admits_to_setup(self, token: str) -> bool:
        return self.setup_token is not None and _matches(token, self.setup_token)


def token_for(secret: str | None) -> str:
    """The user's own token, or else one that follows from the secret and tells nothing of it."""
    return _chosen_token() or _derived(secret, "sonomesh dashboard")


def setup_token_for(secret: str | None) -> str:
    """One that the token to look with does not give away, but that changes with it."""
    return _derived(secret, f"sonomesh setup {_chosen_token() or ''}")


def _derived(secret: str | None, purpose: str) -> str:
    key = secret.encode() if secret else secrets.token_bytes()
    return hmac.digest(key, purpose.encode(), "sha256")[:16].hex()


def _matches(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(), token.encode())


def _chosen_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE) or None
    if token and not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token):
        raise InputError(f"{TOKEN_VARIABLE} is not a token: give 16 to 200 letters or digits.")
    return token
