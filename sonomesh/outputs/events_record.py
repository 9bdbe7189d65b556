"""An event as a JSON record, and as the flat fields of a CSV row or a GeoJSON feature."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from fusion_center.events.event import Event
from sonomesh.files.coordinates import Projection
from sonomesh.outputs.records import Record


def event_record(
    event: Event,
    names: Sequence[str],
    origin: datetime | None = None,
    projection: Projection | None = None,
    offset_s: float = 0.0,
) -> Record:
    """The event's times count from `offset_s` on a timeline whose 0 is `origin`, if known."""
    x, y, z = event.position
    record: Record = {"type": "event"}
    if origin:
        moment = origin.astimezone(UTC) + timedelta(seconds=offset_s + event.start_s)
        record["time"] = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    record |= {
        "start_s": round(offset_s + event.start_s, 4),
        "end_s": round(offset_s + event.end_s, 4),
        "x": round(x, 3),
        "y": round(y, 3),
        "z": round(z, 3),
    }
    if projection:
        longitude, latitude = projection.to_degrees(x, y)
        record |= {"latitude": round(latitude, 8), "longitude": round(longitude, 8)}
    return record | {
        "room": event.room,
        "confidence": round(event.confidence, 4),
        "radius_m": round(event.radius_m, 3),
        "covariance": event.covariance.round(8).tolist(),
        "bearing_deg": None if event.bearing_deg is None else round(event.bearing_deg, 2) % 360,
        "has_range": bool(event.has_range),
        "band_hz": [round(hz) for hz in event.band_hz],
        "doubt": event.doubt,
        "arrivals_s": _by_name(event.arrivals_s, names, offset_s),
        "residuals_s": _by_name(event.residuals_s, names),
    }


def flat_fields(record: Record) -> Record:
    """With a field for each item of its lists and maps, but without the detection's own."""
    low_hz, high_hz = record.get("band_hz", (None, None))
    arrivals_s = record.get("arrivals_s", {})
    return (
        record
        | {"low_hz": low_hz, "high_hz": high_hz, "microphones": len(arrivals_s) or None}
        | {f"arrival_s_{name}": time_s for name, time_s in arrivals_s.items()}
        | {f"residual_s_{name}": time_s for name, time_s in record.get("residuals_s", {}).items()}
    )


def _by_name(times_s: Mapping[int, float], names: Sequence[str], offset_s: float = 0.0) -> Record:
    return {names[n]: round(offset_s + float(times_s[n]), 6) for n in sorted(times_s)}
