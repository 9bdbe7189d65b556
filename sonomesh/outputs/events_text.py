"""The records of `sonomesh events` as a table for people."""

from collections.abc import Iterator

from protocol.wire import RAW_BYTES_PER_S
from sonomesh.outputs.records import Record


class EventsTable:
    """Prints each row as it comes, so the columns' widths are fixed."""

    def __init__(self, *, is_dated: bool, in_degrees: bool, outdoors: bool) -> None:
        metres = ".1f" if outdoors else ".2f"
        plane = [("x", 10, metres), ("y", 10, metres)]
        self._columns = [
            *[("time", 24, "")] * is_dated,
            *[("start_s", 9, ".2f"), ("end_s", 9, ".2f")],
            *([("latitude", 10, ".6f"), ("longitude", 11, ".6f")] if in_degrees else plane),
            *[("z", 7, metres), ("confidence", 10, ".2f"), ("radius_m", 8, ".1f")],
        ]
        self._has_header = False

    def write(self, record: Record) -> None:
        if not self._has_header:
            self._has_header = True
            print(*(name.rjust(width) for name, width, _ in self._columns), " note")
        cells = (
            format(record[name], form).rjust(width) if name in record else "-".rjust(width)
            for name, width, form in self._columns
        )
        print(f"{' '.join(cells)}  {'; '.join(_notes(record))}".rstrip(), flush=True)


def summary_lines(summary: Record) -> Iterator[str]:
    for name, fault in summary["faults"].items():
        yield f"Microphone {name}: {fault}"
    count = f"Events: {summary['events']}, of which {summary['sure']} sure"
    if summary["detections"] is not None:
        count += f", from {summary['detections']} detections"
    yield (
        f"{count}. {len(summary['nodes'])} microphones, {summary['duration_s']:,.1f} s: "
        f"{summary['bytes_per_node_s']:,.0f} B/s a node, "
        f"{summary['share_of_raw_audio']:.2%} of raw audio's {RAW_BYTES_PER_S:,} B/s"
    )


def _notes(record: Record) -> Iterator[str]:
    if label := record.get("label"):
        yield "".join(filter(str.isprintable, label))
    if room := record.get("room"):
        yield f"in {room}"
    if not record.get("has_range", True):
        yield f"bearing {record['bearing_deg']:.0f}°, range unknown"
    elif record["doubt"]:
        yield record["doubt"]
