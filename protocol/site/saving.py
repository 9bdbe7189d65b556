"""Writing a site and its secrets, so that a fault or a kill leaves the old site or the new one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path

import tomlkit
from filelock import FileLock
from pydantic import ValidationError
from tomlkit.items import Item

from protocol.building import Building, Rooms, as_setting
from protocol.errors import InputError
from protocol.files import rename, replace_text, sync_folder
from protocol.layout import POSITION_ERROR_M, Layout
from protocol.messages import keys
from protocol.messages.keys import DEFAULT_HOST, DEFAULT_PORT, TOKEN_SUFFIX, Token
from protocol.room import Room
from protocol.site.config import (
    FUSION_KEY_FILE,
    SITE_FILE,
    TOKEN_FOLDER,
    Site,
    held_token,
    load_fusion_key,
    load_site,
    token_file,
    version_for,
)
from protocol.toml_files import explain

LOCK_FILE = ".site.lock"
DRAFT_SUFFIX = ".new"  # of a secret that waits for its site file

_HEADER = """\
# A sonomesh site. Lengths are metres, with z up from the floor.
# The keys here are public. A running fusion center follows each change to this file.

"""


def create_site(
    folder: Path,
    layout: Layout,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    preset: str = "default",
    budget: int | None = None,
    *,
    replace: bool = False,
    band_hz: tuple[float, float] | None = None,
) -> Site:
    """Write the site file, the fusion center's key and a token for each node.

    With `replace`, a site that is there gets these settings and nodes. The fusion center and the
    nodes that stay keep their keys, and the tokens of the others are deleted.
    """
    with writing(folder / SITE_FILE):
        old = _site_to_replace(folder, replace)
        fusion_secret = load_fusion_key(folder) if old else keys.new_secret_key()
        kept = {node.name: node.key for node in old.nodes} if old else {}
        secrets = {name: keys.new_secret_key() for name in layout.names if name not in kept}
        public = kept | {name: keys.public_key(secret) for name, secret in secrets.items()}
        settings = {
            "host": host,
            "port": port,
            "preset": preset,
            "budget": budget,
            "room": as_setting(layout.room),
            "height": layout.height,
            "temperature_c": layout.temperature_c,
            "fusion_key": keys.public_key(fusion_secret),
            "nodes": [
                {"name": name, "position": position, "key": public[name]}
                for name, position in zip(layout.names, layout.microphones.tolist(), strict=True)
            ],
        }
        if layout.position_error_m != POSITION_ERROR_M:
            settings["position_error_m"] = layout.position_error_m
        if old and "keep_days" in old.model_fields_set:  # else events are lost, or kept unasked
            settings["keep_days"] = old.keep_days
        newer = {"outdoors": layout.outdoors, "band_hz": band_hz, "zones": layout.zones}
        medium = {"wind_m_s": layout.wind_m_s, "speed_m_s": layout.speed_m_s}
        settings |= {key: value for key, value in (newer | medium).items() if value}
        site = Site.model_validate(settings | {"version": version_for(settings)})
        folder.mkdir(parents=True, exist_ok=True)
        if old:
            save_site(folder / SITE_FILE, _text_of(site), site, old, secrets)
        else:
            _save_new_site(folder, site, fusion_secret, secrets)
    return site


def finish_interrupted_edit(path: Path) -> None:
    """Bring the secrets into line with this site file, if a command was killed as it wrote them."""
    if path.is_file() and _drafts(path.parent):
        with suppress(InputError), writing(path):  # a read-only site still runs
            pass


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Keeps other writers from a site file that exists, and puts any fault in one sentence."""
    try:
        with FileLock(path.with_name(LOCK_FILE)) if path.exists() else nullcontext():
            if path.exists():
                _settle(path)
            yield
    except ValidationError as error:
        raise InputError(f"Nothing was written to {path}: {explain(error)}") from None
    except OSError as error:
        remedy = "run this as its owner" if isinstance(error, PermissionError) else "correct that"
        raise InputError(
            f"Cannot write {error.filename or path} ({error.strerror}); {remedy}, or choose "
            "another folder."
        ) from None


def save_site(
    path: Path, text: str, site: Site, old: Site | None, secrets: Mapping[str, str]
) -> None:
    """Write `site`, as `text`, with tokens for these new secret keys and none for the departed.

    The secrets are written as drafts first, and renaming the site file decides for all: a fault
    before that changes nothing, and after it `_settle` can finish the work at any time.
    A token that is still right stays untouched, because a running node may hold its lock.
    """
    folder, issued = path.parent, dict(secrets)
    (folder / TOKEN_FOLDER).mkdir(mode=0o700, exist_ok=True)
    for name in set(site.layout().names) - secrets.keys():
        with suppress(InputError):  # another's damaged token must not hold up a revocation
            token = held_token(folder, site, name)
            if token and (token.host, token.port) != (site.host, site.port):
                issued[name] = token.secret_key
    try:
        for name, secret in issued.items():
            address = {"host": site.host, "port": site.port, "fusion_key": site.fusion_key}
            token = Token.model_validate({"name": name, "secret_key": secret, **address})
            keys.write_secret(_draft_of(token_file(folder, name)), token.to_line())
        sync_folder(folder / TOKEN_FOLDER)
        replace_text(path, text)
        for name in set(old.layout().names if old else ()) - set(site.layout().names):
            token_file(folder, name).unlink(missing_ok=True)
    finally:
        _settle(path)


def _save_new_site(
    folder: Path, site: Site, fusion_secret: str, secrets: Mapping[str, str]
) -> None:
    """All of it or nothing, so that `init` can be tried again."""
    path = folder / SITE_FILE
    with FileLock(folder / LOCK_FILE):
        _site_to_replace(folder, replace=False)  # another `init` may have been quicker
        _settle(path)
        try:
            keys.write_secret(_draft_of(folder / FUSION_KEY_FILE), fusion_secret)
            save_site(path, _text_of(site), site, None, secrets)
        except BaseException:
            tokens = (token_file(folder, name) for name in secrets)
            for file in (*tokens, folder / FUSION_KEY_FILE, path, *_drafts(folder)):
                with suppress(OSError):
                    file.unlink()
            raise


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{DRAFT_SUFFIX}")


def _drafts(folder: Path) -> list[Path]:
    names = Path(FUSION_KEY_FILE), Path(TOKEN_FOLDER, f"*{TOKEN_SUFFIX}")
    return [draft for name in names for draft in folder.glob(str(_draft_of(name)))]


def _settle(path: Path) -> None:
    """Put each draft in its place if the site file bears it out, and delete it otherwise."""
    drafts = _drafts(path.parent)
    site = load_site(path) if drafts and path.exists() else None
    for draft in drafts:
        target = draft.with_name(draft.name[1:].removesuffix(DRAFT_SUFFIX))
        if site and _belongs(draft, site, is_token=target.suffix == TOKEN_SUFFIX):
            rename(draft, target)
        else:
            draft.unlink()


def _belongs(draft: Path, site: Site, *, is_token: bool) -> bool:
    draft.open("rb").close()  # one that this user cannot read must not pass for damaged
    with suppress(InputError):
        if not is_token:
            return keys.public_key(keys.read_secret_key(draft)) == site.fusion_key
        token = keys.read_token(draft)
        is_known = keys.public_key(token.secret_key) in {node.key for node in site.nodes}
        return is_known and (token.host, token.port) == (site.host, site.port)
    return False


def _text_of(site: Site) -> str:
    table = site.model_dump(exclude_none=True, exclude_unset=True)
    if isinstance(site.room, Building):
        del table["room"]  # a table comes after the plain keys
        table["room"] = room_item(site.room)
        table["nodes"] = table.pop("nodes", ())
    elif site.room:
        table["room"] = room_item(site.room)
    document = tomlkit.document()
    document.update({key: value for key, value in table.items() if value != ()})
    return _HEADER + document.as_string()


def room_item(room: Rooms) -> Item:
    """The setting `room`. One room is on one line: under [room], a later key would fall in it."""
    if isinstance(room, Building):
        rooms = tomlkit.table()
        rooms.update({name: room_item(each) for name, each in room.items()})
        return rooms
    if isinstance(room, Room):
        table = tomlkit.inline_table()
        table.update(asdict(room))
        return table
    return tomlkit.item(list(room))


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
