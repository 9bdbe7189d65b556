"""The site file, which users edit, and the folder of secrets around it."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from protocol.building import Building, RoomSetting, checked_rooms, floor_plan_of
from protocol.errors import InputError
from protocol.layout import POSITION_ERROR_M, Layout
from protocol.messages import keys
from protocol.messages.keys import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    TOKEN_SUFFIX,
    Host,
    Key,
    Name,
    Port,
    Token,
)
from protocol.messages.sockets import host_and_port
from protocol.toml_files import read_toml
from protocol.zones import ZonesSetting, check_on_floor

SITE_FILE = "site.toml"
FUSION_KEY_FILE = "fusion.key"
CALIBRATION_FILE = "calibration.json"
TOKEN_FOLDER = "tokens"
ADDRESS_FILE = ".address"  # HOST:PORT of the running fusion center's control socket


class SiteNode(BaseModel):
    """A microphone's position if known, and the public key by which its node is known."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: Name
    position: tuple[float, float, float] | None = None
    key: Key


class Site(BaseModel):
    """Rooms or open country, and the nodes. A node's channel is its index in `nodes`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: Literal[1, 2, 3, 4] = 1
    host: Host = DEFAULT_HOST
    port: Port = DEFAULT_PORT
    preset: str = "default"
    budget: PositiveInt | None = None
    band_hz: tuple[float, float] | None = None
    room: RoomSetting | None = None
    outdoors: bool = False
    height: float | None = None
    temperature_c: float = 20.0
    wind_m_s: tuple[float, float] | None = None
    speed_m_s: float | None = None
    position_error_m: float = POSITION_ERROR_M
    keep_days: float = Field(7, ge=0, le=3660, strict=True)  # of events; 0 keeps none
    fusion_key: Key
    zones: ZonesSetting = {}
    nodes: tuple[SiteNode, ...] = ()

    @model_validator(mode="after")
    def _check_nodes(self) -> Self:
        owners = Counter(node.key for node in self.nodes)
        for node in self.nodes:
            if owners[node.key] > 1:
                raise ValueError(f"{node.name} shares its key with another node; give each its own")
        for node in self.nodes:
            if self.outdoors and node.position is None:
                raise ValueError(f"{node.name} needs a position, as the site is outdoors")
        if self.room:
            check_on_floor(self.zones, floor_plan_of(self.room))
        self.layout()  # which checks the names and positions
        return self

    def layout(self) -> Layout:
        placeholder = (
            np.mean(floor_plan_of(self.room).region.bounds, axis=0) if self.room else np.zeros(3)
        )
        return Layout(
            names=tuple(node.name for node in self.nodes),
            microphones=np.array([node.position or placeholder for node in self.nodes]),
            room=self.room,
            height=self.height,
            temperature_c=self.temperature_c,
            unplaced=frozenset(node.name for node in self.nodes if node.position is None),
            position_error_m=self.position_error_m,
            outdoors=self.outdoors,
            wind_m_s=self.wind_m_s,
            speed_m_s=self.speed_m_s,
            zones=self.zones,
        )


def version_for(settings: Mapping[str, object]) -> int:
    """The lowest version that holds a site file's settings, so an older release may open it."""
    if settings.keys() & {"outdoors", "band_hz", "wind_m_s", "speed_m_s", "keep_days", "zones"}:
        return 4
    room = settings.get("room")
    if isinstance(room, Mapping) and isinstance(checked_rooms(room), Building):
        return 3
    return 2 if isinstance(room, Mapping) or "position_error_m" in settings else 1


def site_file(path: Path) -> Path:
    """The site file, given itself or its folder."""
    return path / SITE_FILE if path.is_dir() else path


def token_file(folder: Path, name: str) -> Path:
    return folder / TOKEN_FOLDER / (name + TOKEN_SUFFIX)


def load_site(path: Path) -> Site:
    """Read a site from its file or folder. A preset file's path counts from that folder."""
    path = site_file(path)
    if not os.path.lexists(path):
        raise InputError(f"There is no site at {path}: give --site, or run `sonomesh init`.")
    site = read_toml(path, Site)
    if (preset := path.parent / site.preset).suffix == ".toml":
        return site.model_copy(update={"preset": str(preset)})
    return site


def load_fusion_key(path: Path) -> str:
    """The fusion center's secret key, which lies beside the site file."""
    key_file = site_file(path).with_name(FUSION_KEY_FILE)
    secret_key = keys.read_secret_key(key_file)
    if keys.public_key(secret_key) != load_site(path).fusion_key:
        raise InputError(
            f"{key_file} does not match fusion_key in {site_file(path)}; use the two files that "
            "one `sonomesh init` wrote."
        )
    return secret_key


def control_endpoints(folder: Path, site: Site) -> set[str]:
    """Where a command that shares the site's folder may reach the control socket.

    The site's host is what nodes dial, which may be a router or a relay, so a running fusion center
    notes its own address. One that listens on every interface is on this machine, or else in
    another container under the site's host.
    """
    host, port = site.host, site.port + 1
    with suppress(OSError, ValueError):
        host, port = host_and_port((folder / ADDRESS_FILE).read_text("utf-8"), ADDRESS_FILE)
    hosts = (DEFAULT_HOST, site.host) if host == "0.0.0.0" else (host,)
    return {f"tcp://{host}:{port}" for host in hosts}


def held_token(folder: Path, site: Site, name: str) -> Token | None:
    """A node's token, if the site's folder still has the one that belongs to its key."""
    if not (path := token_file(folder, name)).exists():
        return None
    token = keys.read_token(path)
    key = keys.public_key(token.secret_key)
    return token if any((node.name, node.key) == (name, key) for node in site.nodes) else None
