"""What the broker should hold of a site, from the fusion center's records. No I/O."""

import json

from fusion_center.localization.confidence import LIKELY
from protocol.layout import Layout
from protocol.zones import zones_at
from sonomesh.mqtt.discovery import ANYWHERE, EVENT_TYPE, HEALTH, activities, discovery, path_of
from sonomesh.mqtt.topics import OFFLINE, ONLINE, Topics
from sonomesh.outputs.records import Record, Update

HOLD_S = 5.0  # a zone stays on so long after its last sound: over the pauses between sentences
UP = ("live", "silent")
EVENT_FIELDS = ("time", "x", "y", "z", "room", "confidence", "radius_m")


class SiteState:
    """Its time is that of the status records, so that a replay at any speed gives the same."""

    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self._layout: Layout | None = None
        self._discovery: dict[str, str] = {}
        self._activities: list[str] = []
        self._heard_s: dict[str, float] = {}  # by path
        self._now_s = 0.0
        self._states: dict[str, str] = {}  # of the nodes, by name
        self._estimate: Record = {"note": "Starting.", "room_notes": {}, "faults": {}}
        self._is_over = False

    def take(self, update: Update) -> str | None:
        """Gives the payload of an event, if the record is one and its position is likely."""
        record, layout = update.record, update.layout
        if layout is not self._layout:
            self._layout, self._discovery = layout, discovery(self._topics, layout)
            self._activities = [*activities(layout)]
        self._is_over = record["type"] == "summary"
        match record["type"]:
            case "estimate":
                self._estimate = record
                for source in record["sources"]:
                    self._hear(source, layout)
            case "event" if record["confidence"] >= LIKELY:
                if layout.outdoors:  # indoors, the estimates told of it seconds ago
                    self._hear(record, layout)
                return _event(record, layout)
            case "status":
                self._now_s = now_s = record["duration_s"]
                self._heard_s = {p: s for p, s in self._heard_s.items() if 0 <= now_s - s <= HOLD_S}
                self._states = {node["name"]: node["state"] for node in record["nodes"]}
            case "summary":
                self._heard_s, self._now_s = {}, 0.0
        return None

    def retained(self) -> dict[str, str]:
        """The payloads by topic, with the site's status last: by then the rest is current."""
        note, room_notes, faults = (self._estimate[key] for key in ("note", "room_notes", "faults"))
        states = {path: "ON" if path in self._heard_s else "OFF" for path in self._activities}
        health = {"problem": bool(note or room_notes), "note": note, "room_notes": room_notes}
        states[HEALTH] = json.dumps(health)
        for name in self._layout.names if self._layout else ():
            state, fault = self._states.get(name, "waiting"), faults.get(name)
            node = {"problem": state not in UP or bool(fault), "name": name, "fault": fault}
            # Not "live" and "silent", which would tell of each word in a second topic.
            states[path_of("node", name)] = json.dumps(
                node | {"state": "up" if state in UP else state}
            )
        by_topic = {self._topics.state(path): payload for path, payload in states.items()}
        status = {self._topics.status: OFFLINE if self._is_over else ONLINE}
        return self._discovery | by_topic | status

    def _hear(self, source: Record, layout: Layout) -> None:
        if source["confidence"] >= LIKELY:
            zones = zones_at(layout.zones, source["x"], source["y"])
            paths = [ANYWHERE, *(path_of("zone", name) for name in zones)]
            rooms = [path_of("room", source["room"])] if source["room"] else []
            self._heard_s |= dict.fromkeys(paths + rooms, self._now_s)


def _event(record: Record, layout: Layout) -> str:
    return json.dumps(
        {"event_type": EVENT_TYPE}
        | {key: record[key] for key in EVENT_FIELDS}
        | {"duration_s": round(record["end_s"] - record["start_s"], 3)}
        | {"zones": zones_at(layout.zones, record["x"], record["y"])}
    )
