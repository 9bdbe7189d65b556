"""A running site as the page sets it up. Edits go to the site file, which the center follows."""

import os
from functools import lru_cache
from pathlib import Path

from fusion_center.localization.array_geometry import appraise
from protocol.building import rooms_of
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.site.config import TOKEN_FOLDER, load_site, site_file
from protocol.site.edits import editing
from protocol.site.saving import LOCK_FILE
from sonomesh.dashboard.setup.changes import LineRequest, SiteChange, TaskRequest
from sonomesh.dashboard.setup.task import Task
from sonomesh.live import invitation
from sonomesh.live.center import LiveCenter
from sonomesh.outputs.records import Record, Update

UNWRITABLE = (
    "The fusion center cannot write {}, so this page cannot change the site. Give the site's "
    "folder to the center's user (under systemd, `chown -R sonomesh:`; in compose, set OWNER and "
    "mount it without `:ro`), or run `sonomesh invite` as the folder's owner."
)


class Setup:
    """`watch` is for the fusion center's thread, and all else for the server's.

    With a `simulator`, as HOST:PORT, the nodes' lines have them listen to that.
    """

    def __init__(self, site: Path, live: LiveCenter, simulator: str | None = None) -> None:
        self._path, self._live, self._simulator = site_file(site), live, simulator
        self._task: Task | None = None
        self._found: Record = {}
        self._obstacle: str | None = "The fusion center is starting."  # to a position
        self._take_snapshot()

    def watch(self, update: Update) -> None:
        if update.record["type"] == "estimate":
            self._found, self._obstacle = update.record["found"], update.record["note"]
        self._take_snapshot()

    def state(self) -> Record:
        """All that the page shows of the site. None of it is secret."""
        site, layout, links = self._snapshot
        rooms = rooms_of(site.room) if site.room else {}
        return {
            "rooms": [
                {"name": name, "outline": room.outline, "ceiling_m": room.ceiling_m}
                for name, room in rooms.items()
            ],
            **site.model_dump(include={"outdoors", "height", "temperature_c", "host", "port"}),
            "is_local": invitation.is_local(site),
            "is_simulated": self._simulator is not None,
            "nodes_needed": layout.nodes_needed,
            "nodes": [
                {"name": node.name, "position": node.position, **link}
                | {"found": self._found.get(node.name)}
                for node, link in zip(site.nodes, links, strict=True)
            ],
            "advice": _advice(layout),
            "obstacle": self._obstacle,
            "unwritable": self._why_unwritable(),
            "task": self._task and self._task.progress(),
        }

    def change(self, change: SiteChange) -> None:
        self._require_writable()
        with editing(self._path) as draft:
            change.apply(draft)

    def line(self, request: LineRequest) -> Record:
        """The node's command, which holds its secret."""
        site = load_site(self._path)
        if request.name not in (node.name for node in site.nodes):
            raise InputError(f"The site has no node called {request.name!r}: add it first.")
        hears = ("--simulator", self._simulator) if self._simulator else invitation.DEFAULT_INPUT
        if request.device:
            hears = ("--device", request.device)
        if not (line := invitation.node_line(self._path.parent, site, request.name, hears)):
            raise InputError(invitation.TOKEN_GONE.format(request.name))
        return {"line": line, "note": invitation.ceiling_note(site)}

    def start(self, request: TaskRequest) -> None:
        if not (request.claps_at or request.survey):
            self.close()
        elif self._task and self._task.state == "running":
            raise InputError(f"A {self._task.kind} is running: stop that first.")
        elif request.claps_at:
            layout = load_site(self._path).layout()
            self._task = Task.calibration(self._path, layout, request.claps_at)
        else:
            self._require_writable()  # before the user has clapped for minutes
            self._task = Task.survey(self._path)

    def close(self) -> None:
        if self._task:
            self._task.stop()

    def _take_snapshot(self) -> None:
        """In one assignment, so that the server never sees the nodes of two different sites."""
        center, now_s = self._live.center, self._live.now_s()
        links = [
            {"state": link.state(now_s), "level_db": link.level_db if link.is_up(now_s) else None}
            for link in center.links
        ]
        self._snapshot = self._live.service.site, center.layout, links

    def _why_unwritable(self) -> str | None:
        folder = self._path.parent
        for path in (folder, folder / TOKEN_FOLDER, folder / LOCK_FILE):
            if os.path.lexists(path) and not os.access(path, os.W_OK):
                return UNWRITABLE.format(path)
        return None

    def _require_writable(self) -> None:
        if reason := self._why_unwritable():
            raise InputError(reason)


@lru_cache(maxsize=1)
def _advice(layout: Layout) -> list[str]:
    return appraise(layout, with_commands=False)
