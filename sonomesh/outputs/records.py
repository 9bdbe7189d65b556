"""The records that the commands print as JSON Lines, and hand to their other outputs."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fusion_center.stages import Estimate, FoundPosition, Source
from protocol.layout import Layout
from protocol.simulation import Truth

Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Update:
    """A record, with what else a picture of it needs."""

    record: Record
    layout: Layout
    estimate: Estimate | None = None
    truth: Truth | None = None  # the simulator's latest


Watcher = Callable[[Update], None]
"""Called in the fusion center's own loop, so it must never wait."""


def source_record(source: Source) -> Record:
    x, y, z = (round(value, 4) for value in source.position)
    return {
        "id": source.id,
        "x": x,
        "y": y,
        "z": z,
        "room": source.room,
        "confidence": round(source.confidence, 4),
        "radius_m": round(source.radius_m, 4),
        "covariance": source.covariance.round(8).tolist(),
        "doubt": source.doubt,
    }


def estimate_record(estimate: Estimate, names: Sequence[str], **when: Any) -> Record:
    """`when` is the field that gives the time: `time` live, and `time_s` for a recording."""
    return {
        "type": "estimate",
        **when,
        "sample": estimate.sample,
        "sources": [source_record(source) for source in estimate.sources],
        "nodes": estimate.nodes,
        "note": estimate.note,
        "room_notes": dict(estimate.room_notes),
        "faults": {names[channel]: fault for channel, fault in estimate.faults.items()},
        "found": {names[channel]: _found_record(at) for channel, at in estimate.found.items()},
    }


def _found_record(found: FoundPosition) -> Record:
    values = (round(value, 4) for value in (*found.position, found.error_m))
    return dict(zip(("x", "y", "z", "error_m"), values, strict=True))


def emit(record: Mapping[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)
