"""The site file, which users edit, and the folder of secrets around it."""

import re
from collections import Counter
from pathlib import Path
from typing import Literal, Self

import numpy as np
import tomli_w
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from protocol import keys
from protocol.errors import InputError
from protocol.files import replace_text
from protocol.keys import TOKEN_SUFFIX, Host, Key, Name, Port, Token
from protocol.layout import Layout
from protocol.toml_files import explain, read_toml

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 5550
SITE_FILE = "site.toml"
FUSION_KEY_FILE = "fusion.key"
CALIBRATION_FILE = "calibration.json"
TOKEN_FOLDER = "tokens"

_HEADER = """\
# A sonomesh site. Lengths are metres from a floor corner, with z up.
# The keys here are public. A running fusion center follows each change to this file.

"""


class SiteNode(BaseModel):
    """A microphone's place, and the public key by which its node is known."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: Name
    position: tuple[float, float, float]
    key: Key


class Site(BaseModel):
    """A room and its nodes. A node's channel is its index in `nodes`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    host: Host = DEFAULT_HOST
    port: Port = DEFAULT_PORT
    preset: str = "default"
    budget: PositiveInt | None = None
    room: tuple[float, float, float] | None = None
    height: float | None = None
    temperature_c: float = 20.0
    fusion_key: Key
    nodes: tuple[SiteNode, ...]

    @model_validator(mode="after")
    def _check_nodes(self) -> Self:
        owners = Counter(node.key for node in self.nodes)
        for node in self.nodes:
            if owners[node.key] > 1:
                raise ValueError(f"{node.name} shares its key with another node; give each its own")
        self.layout()  # which checks the names and places
        return self

    def layout(self) -> Layout:
        return Layout(
            names=tuple(node.name for node in self.nodes),
            microphones=np.array([node.position for node in self.nodes]).reshape(-1, 3),
            room=self.room,
            height=self.height,
            temperature_c=self.temperature_c,
        )


def site_file(path: Path) -> Path:
    """The site file, given itself or its folder."""
    return path / SITE_FILE if path.is_dir() else path


def token_file(folder: Path, name: str) -> Path:
    return folder / TOKEN_FOLDER / (name + TOKEN_SUFFIX)


def load_site(path: Path) -> Site:
    """Read a site from its file or folder. A preset file's path counts from that folder."""
    path = site_file(path)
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


def create_site(
    folder: Path,
    layout: Layout,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    preset: str = "default",
    budget: int | None = None,
    *,
    replace: bool = False,
) -> Site:
    """Write the site file, the fusion center's key and a token for each node.

    With `replace`, a site that is there gets these settings and nodes. The fusion center and the
    nodes that stay keep their keys, and the tokens of the others are deleted.
    """
    try:
        old = _site_to_replace(folder, replace)
        fusion_secret = load_fusion_key(folder) if old else keys.new_secret_key()
        kept = {node.name: node.key for node in old.nodes} if old else {}
        secrets = {name: keys.new_secret_key() for name in layout.names if name not in kept}
        public = kept | {name: keys.public_key(secret) for name, secret in secrets.items()}
        site = Site(
            host=host,
            port=port,
            preset=preset,
            budget=budget,
            room=layout.room,
            height=layout.height,
            temperature_c=layout.temperature_c,
            fusion_key=keys.public_key(fusion_secret),
            nodes=tuple(
                SiteNode(name=name, position=position, key=public[name])
                for name, position in zip(layout.names, layout.microphones.tolist(), strict=True)
            ),
        )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TOKEN_FOLDER).mkdir(mode=0o700, exist_ok=True)
        if old is None:
            keys.write_secret(folder / FUSION_KEY_FILE, fusion_secret)
        else:
            secrets |= _withdraw_tokens(folder, old, site)
        for name, secret in secrets.items():
            token = Token(
                name=name, host=host, port=port, fusion_key=site.fusion_key, secret_key=secret
            )
            keys.write_secret(token_file(folder, name), token.to_line())
        _write_site(folder / SITE_FILE, site)
    except ValidationError as error:
        raise InputError(f"Cannot make a site in {folder}: {explain(error)}") from None
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename} ({error.strerror}); choose another folder."
        ) from None
    return site


def _site_to_replace(folder: Path, replace: bool) -> Site | None:
    if (folder / SITE_FILE).exists():
        if replace:
            return load_site(folder)
        raise InputError(
            f"{folder} already holds a site; edit its {SITE_FILE}, choose another folder, or add "
            "--replace to write it anew with the same keys."
        )
    for path in [*folder.glob(FUSION_KEY_FILE), *folder.glob(f"{TOKEN_FOLDER}/*{TOKEN_SUFFIX}")]:
        raise InputError(f"{path} is a secret of another site; move it, or choose another folder.")
    return None


def _withdraw_tokens(folder: Path, old: Site, new: Site) -> dict[str, str]:
    """Delete the tokens that `new` outdates, and return the secret keys to issue again.

    A token that is still right stays untouched, because a running node may hold its lock.
    """
    staying = {node.name for node in new.nodes}
    paths = {node.name: token_file(folder, node.name) for node in old.nodes}
    tokens = {name: keys.read_token(path) for name, path in paths.items() if path.exists()}
    outdated = {
        name: token.secret_key
        for name, token in tokens.items()
        if name not in staying or (token.host, token.port) != (new.host, new.port)
    }
    for name in outdated:
        paths[name].unlink()
    return {name: secret for name, secret in outdated.items() if name in staying}


def _write_site(path: Path, site: Site) -> None:
    text = tomli_w.dumps(site.model_dump(exclude_none=True))
    text = re.sub(r"\[\n +(\S+),\n +(\S+),\n +(\S+),\n\]", r"[\1, \2, \3]", text)  # a point a line
    replace_text(path, _HEADER + text)
