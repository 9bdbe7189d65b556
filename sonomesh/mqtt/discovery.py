"""A site's entities, as Home Assistant's MQTT discovery takes them.

The keys are those of its integrations "MQTT Binary Sensor" and "MQTT Event".
"""

import json
from collections.abc import Iterator

from protocol.layout import Layout
from sonomesh.mqtt.topics import Topics, slug
from sonomesh.outputs.records import Record

EVENT_TYPE = "sound"
ANYWHERE, EVENT, HEALTH = "sound", "event", "health"  # paths under the site's topic


def path_of(kind: str, name: str) -> str:
    return f"{kind}/{slug(name)}"


def activities(layout: Layout) -> dict[str, str]:
    """The path of each topic that is on while there is sound, and its entity's name."""
    zones = {path_of("zone", name): f"Sound at {name}" for name in layout.zones}
    rooms = {path_of("room", name): f"Sound in {name}" for name, *_ in layout.rooms if name}
    return {ANYWHERE: "Sound"} | zones | rooms


def discovery(topics: Topics, layout: Layout) -> dict[str, str]:
    """The payload for each discovery topic."""
    device = {"identifiers": [topics.device], "name": f"sonomesh {topics.site}"}
    messages = {}
    for component, path, name, own in _entities(topics, layout):
        entity = path.replace("/", "_")
        common = {
            "name": name,
            "unique_id": f"{topics.device}_{entity}",
            "state_topic": topics.state(path),
            "availability_topic": topics.status,
            "device": device,
        }
        messages[topics.config(component, entity)] = json.dumps(common | own)
    return messages


def _entities(topics: Topics, layout: Layout) -> Iterator[tuple[str, str, str, Record]]:
    yield "event", EVENT, "Located sound", {"event_types": [EVENT_TYPE]}
    for path, name in activities(layout).items():
        yield "binary_sensor", path, name, {"device_class": "sound"}
    nodes = {path_of("node", name): f"Node {name}" for name in layout.names}
    for path, name in ({HEALTH: "Locating"} | nodes).items():
        problem = {
            "device_class": "problem",
            "entity_category": "diagnostic",
            "value_template": "{{ 'ON' if value_json.problem else 'OFF' }}",
            "json_attributes_topic": topics.state(path),
        }
        yield "binary_sensor", path, name, problem
