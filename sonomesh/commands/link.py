"""`sonomesh link`: the dashboard's link with its token, which no log or record holds."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from protocol.messages.sockets import host_and_port
from sonomesh.commands import options


def link(
    site: options.SiteFolder = options.SITE,
    http: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where your browser reaches the dashboard.")
    ] = "127.0.0.1:5558",
    setup: Annotated[
        bool, typer.Option("--setup", help="A link that may also change the site, not only look.")
    ] = False,
) -> None:
    """Print the link to a site's dashboard, with its token. That line is a secret.

    Example: sonomesh link --site site --http 192.168.1.20:5558
    """
    print(site_link(site, http, setup=setup))


def site_link(site: Path, http: str, *, setup: bool = False) -> str:
    from protocol.site.config import load_fusion_key
    from sonomesh.dashboard.address import Access, setup_token_for, token_for

    token = (setup_token_for if setup else token_for)(load_fusion_key(site))
    return Access(*host_and_port(http, "--http"), token).url


def without_token(url: str) -> str:
    return url.partition("?")[0]


def logged_link(url: str, site: Path | None = None, *, is_open: bool = False) -> str:
    """The log's line for a dashboard. Only a terminal, which keeps nothing, gets the token.

    One that `is_open` needs its token only for setting up.
    """
    from sonomesh.dashboard.address import TOKEN_VARIABLE

    address = without_token(url)
    if address == url or sys.stderr.isatty():
        return options.LINK_LABEL + url
    cure = f"set {TOKEN_VARIABLE} to choose it"
    if site:
        words = ["sonomesh", "link", "--site", str(site), "--http", address.split("/")[2]]
        cure = f"`{shlex.join(words + ['--setup'] * is_open)}` prints it"
    if is_open:
        return f"{options.LINK_LABEL}{address}\nIts Set up tab needs a token: {cure}."
    return f"{options.LINK_LABEL}{address} (needs a token: {cure})"
