"""What a node's machine is given to join a site: one line for its shell, which is a secret."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from protocol.codec.ceiling import DEFAULT_CEILING, ceiling_needed
from protocol.messages.keys import TOKEN_VARIABLE
from protocol.site.config import Site, held_token
from sonomesh.presets import site_preset

DEFAULT_INPUT = ("--device", "default")
TOKEN_GONE = "The token of {} is no longer here; for a new one, revoke and invite it."


def node_line(
    folder: Path, site: Site, name: str, hears: Sequence[str] = DEFAULT_INPUT
) -> str | None:
    """The command that runs this node, if the site's folder still holds its token.

    `hears` are the options that choose its input.
    """
    if not (token := held_token(folder, site, name)):
        return None
    words = ["sonomesh", "node", *hears]
    if site.outdoors:
        words.append("--host-clock")
    if ceiling := raised_ceiling(site):
        words += ["--ceiling", str(ceiling)]
    return f"{TOKEN_VARIABLE}={token.to_line()} {shlex.join(words)}"


def raised_ceiling(site: Site) -> int | None:
    """The ceiling in B/s that its nodes need, if their default is too low."""
    ceiling = ceiling_needed(site_preset(site).encoding)
    return ceiling if ceiling > DEFAULT_CEILING else None


def ceiling_note(site: Site) -> str | None:
    """Whoever runs the line consents to its ceiling, so they are told what that means."""
    ceiling = raised_ceiling(site)
    note = f"The site's settings need --ceiling {ceiling}, which lets more speech be rebuilt."
    return note if ceiling else None


def is_local(site: Site) -> bool:
    """Whether only nodes on this machine can reach it."""
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}", site.host))
