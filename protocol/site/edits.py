"""Changes to a site that exists. The file keeps its owner's comments and order."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomlkit
from tomlkit.items import AoT, Comment, InlineTable, Item, Table

from protocol.building import Rooms, checked_rooms, floor_plan_of
from protocol.errors import InputError
from protocol.messages import keys
from protocol.site.config import Site, load_site, site_file, version_for
from protocol.site.saving import room_item, save_site, writing


class Draft:
    """The site file as it will be, and the secret keys of the nodes that are new in it."""

    def __init__(self, text: str) -> None:
        self.document = tomlkit.parse(text)
        self.secrets: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return [node["name"] for node in self.document.get("nodes", ())]

    def set(self, **settings: object) -> None:
        """Those that are None stay as they are."""
        self.document.update({key: value for key, value in settings.items() if value is not None})
        self.document["version"] = version_for(self.document.unwrap())

    def unset(self, key: str) -> None:
        """Back to its default."""
        self.document.pop(key, None)

    def set_room(self, room: Rooms) -> None:
        """A `[room]` table is edited where it stands, as the comments up to the next are in it."""
        old = self.document.get("room")
        if isinstance(old, Table):
            _update(old, room_item(floor_plan_of(room)))
        elif old is None or checked_rooms(old.unwrap()) != room:
            new = room_item(room)
            if isinstance(old, Item) and old.trivia.comment:
                new.comment(old.trivia.comment)
            self.document["room"] = new
        self.set()

    def invite(self, name: str, position: tuple[float, float, float] | None) -> None:
        """Add a node with a new key. One that is there keeps its key, and moves if told where."""
        fields = {} if position is None else {"position": list(position)}
        nodes = self.document.setdefault("nodes", tomlkit.aot())
        if name in self.names:
            nodes[self.names.index(name)].update(fields)
        else:
            self.secrets[name] = keys.new_secret_key()
            nodes.append({"name": name, **fields, "key": keys.public_key(self.secrets[name])})
            if isinstance(nodes, AoT):
                nodes[-1].trivia.indent = "\n"

    def require(self, name: str) -> None:
        if name not in self.names:
            known = f"give one of {', '.join(self.names)}" if self.names else "it has none at all"
            raise InputError(f"The site has no node called {name!r}: {known}.")

    def revoke(self, name: str) -> None:
        self.require(name)
        nodes, index = self.document["nodes"], self.names.index(name)
        assert isinstance(nodes, list)
        gone = nodes[index]
        del nodes[index]
        if isinstance(nodes, AoT):
            # A comment above the next node counts as this one's last line, and must not go with it.
            notes = [item for _, item in gone.value.body if isinstance(item, Comment)]
            for note in reversed(notes) if index < len(nodes) else ():
                nodes[index].trivia.indent = note.as_string() + nodes[index].trivia.indent
            for note in notes if index == len(nodes) else ():
                self.document.add(note)


def _update(table: Table, new: Item) -> None:
    """Entries that stay the same are left as they were typed."""
    assert isinstance(new, Table | InlineTable)
    for key in table.keys() - new.keys():
        del table[key]
    for key in new:
        if table.unwrap().get(key) != new.unwrap()[key]:
            table[key] = new[key]


@contextmanager
def editing(path: Path) -> Iterator[Draft]:
    """Saves the draft at the end, if it is a sound site. Another edit waits until then."""
    path = site_file(path)
    load_site(path)  # so that a folder with no site gets no lock file
    with writing(path):
        old, draft = load_site(path), Draft(path.read_text(encoding="utf-8-sig"))
        yield draft
        site = Site.model_validate(draft.document.unwrap())
        save_site(path, draft.document.as_string(), site, old, draft.secrets)
