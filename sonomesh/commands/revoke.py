"""`sonomesh revoke`: takes a node and its key out of a site."""

import logging
from typing import Annotated

import typer

from sonomesh.commands import options

log = logging.getLogger(__name__)


def revoke(
    name: Annotated[str, typer.Argument(help="The node's name.")],
    site: options.SiteFolder = options.SITE,
) -> None:
    """Take a node out of the site. A running fusion center refuses its next packet.

    Example: sonomesh revoke door
    """
    from protocol.site.edits import editing
    from sonomesh.commands.advice import advise

    with editing(site) as draft:
        draft.revoke(name)
    log.info("Revoked %s: its token opens nothing now.", name)
    advise(site)
