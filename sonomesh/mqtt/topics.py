"""The names of a site's topics."""

import re
import unicodedata
from dataclasses import dataclass
from hashlib import sha256

DISCOVERY = "homeassistant"
HOME_ASSISTANT_STATUS = f"{DISCOVERY}/status"
ONLINE, OFFLINE = "online", "offline"
KINDS = ("zone", "room", "node")  # of the things that users name


def short_hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]


def slug(name: str) -> str:
    """Safe as a topic's level and as an id. A checksum keeps apart the names that it alters.

    >>> slug("Sofa"), slug("Küche/#")
    ('sofa', 'kuche-5db9e877')
    """
    name = name.lower()
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    safe = "_".join(re.findall(r"[a-z0-9_-]+", unaccented))
    return name if safe == name else f"{safe}-{short_hash(name)}".lstrip("-")


@dataclass(frozen=True)
class Topics:
    site: str

    @property
    def device(self) -> str:
        """The site's id in Home Assistant."""
        return f"sonomesh_{self.site}"

    @property
    def status(self) -> str:
        return self.state("status")

    @property
    def filters(self) -> list[str]:
        """They match each retained topic of this site that may fall out of use."""
        return [self.config("+", "+"), *(self.state(f"{kind}/+") for kind in KINDS)]

    def state(self, path: str) -> str:
        return f"sonomesh/{self.site}/{path}"

    def config(self, component: str, entity: str) -> str:
        return f"{DISCOVERY}/{component}/{self.device}/{entity}/config"
