"""The JSON Lines that the commands print."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fusion_center.follower import Estimate
from fusion_center.stages import Source


def source_record(source: Source) -> dict[str, Any]:
    x, y, z = (round(value, 4) for value in source.position)
    return {
        "id": source.id,
        "x": x,
        "y": y,
        "z": z,
        "confidence": round(source.confidence, 4),
        "covariance": source.covariance.round(8).tolist(),
        "doubt": source.doubt,
    }


def estimate_record(estimate: Estimate, names: Sequence[str], **when: Any) -> dict[str, Any]:
    """`when` is the field that gives the time: `time` live, and `time_s` for a recording."""
    return {
        "type": "estimate",
        **when,
        "sample": estimate.sample,
        "sources": [source_record(source) for source in estimate.sources],
        "nodes": estimate.nodes,
        "note": estimate.note,
        "faults": {names[channel]: fault for channel, fault in estimate.faults.items()},
    }


def emit(record: Mapping[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)
