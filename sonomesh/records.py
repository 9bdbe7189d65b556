"""The JSON Lines that the commands print."""

import json
from collections.abc import Mapping
from typing import Any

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


def emit(record: Mapping[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)
