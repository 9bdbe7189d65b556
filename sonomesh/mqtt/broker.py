"""Where the broker is, from `--mqtt`, and how to log in to it, from the environment."""

import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from protocol.errors import InputError

LABEL = "MQTT: "  # leads each line of the log about the broker
USERNAME_VARIABLE = "SONOMESH_MQTT_USERNAME"
PASSWORD_VARIABLE = "SONOMESH_MQTT_PASSWORD"
CA_VARIABLE = "SONOMESH_MQTT_CA"
PORTS = {"mqtt": 1883, "mqtts": 8883}
SITE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")  # the characters that Home Assistant allows in an id


@dataclass(frozen=True)
class Broker:
    """`site` is this site's id in the topics, and `tls` is `None` for plain TCP."""

    host: str
    port: int
    site: str
    tls: ssl.SSLContext | None = None
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    @classmethod
    def at(cls, url: str, site: str) -> Self:
        """A path in the URL replaces `site`. No message repeats the URL, which may hold a secret.

        >>> print(Broker.at("mqtt://127.0.0.1", "demo"))
        mqtt://127.0.0.1:1883/demo
        """
        if "@" in url or "?" in url:
            raise InputError(
                "--mqtt takes no user name or password, as other users can read a command line: "
                f"set {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}."
            )
        try:
            parts = urlsplit(url)
            usual_port, host = PORTS[parts.scheme], (parts.hostname or "").encode("idna").decode()
            port = usual_port if parts.port is None else parts.port
        except (KeyError, ValueError):
            host, port = "", 0
        if not (host and port):
            raise InputError("Give --mqtt as mqtt://HOST:PORT, or as mqtts://HOST:PORT for TLS.")
        site = parts.path.strip("/") or site
        if not SITE_ID.fullmatch(site):
            raise InputError(
                "The path of --mqtt names the site: give up to 64 letters, digits, - or _."
            )
        username, password = os.getenv(USERNAME_VARIABLE), os.getenv(PASSWORD_VARIABLE)
        if password and not username:
            raise InputError(f"{PASSWORD_VARIABLE} is set: set {USERNAME_VARIABLE} too.")
        tls = _tls(is_asked=parts.scheme == "mqtts")
        return cls(host, port, site, tls, username or None, password or None)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}/{self.site}"


def _tls(*, is_asked: bool) -> ssl.SSLContext | None:
    """It verifies the broker's certificate and name, by the given authority or the system's."""
    authority = os.getenv(CA_VARIABLE) or None
    if authority and not is_asked:
        raise InputError(f"{CA_VARIABLE} is set, but mqtt:// is not encrypted: give mqtts://.")
    try:
        return ssl.create_default_context(cafile=authority) if is_asked else None
    except OSError:
        raise InputError(
            f"Cannot read a certificate from {authority}: set {CA_VARIABLE} to a PEM file."
        ) from None
