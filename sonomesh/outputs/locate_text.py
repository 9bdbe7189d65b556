"""The records of `sonomesh locate` as lines for people."""

from collections.abc import Iterator

from protocol.wire import RAW_BYTES_PER_S
from sonomesh.outputs.records import Record


def estimate_lines(estimate: Record) -> list[str]:
    lines = [_position(s) + (f" ({s['doubt']})" if s["doubt"] else "") for s in estimate["sources"]]
    return [
        f"{estimate['time_s']:8.2f} s  {text}"
        for text in lines or [estimate["note"] or "No source heard."]
    ]


def summary_lines(summary: Record, *, track: bool) -> Iterator[str]:
    if not summary["sources"]:
        yield summary["note"] or "No source heard: nothing in the sound points to one position."
    for source in summary["sources"]:
        yield _position(source)
        if source["doubt"]:
            yield f"  Unsure: {source['doubt']}"
    for room, note in summary["room_notes"].items():
        yield f"Room {room}: {note}"
    for node in summary["nodes"]:
        if "offset_s" in node:
            text = "Recorder {name}: starts at {offset_s:+.5f} s, runs {drift_ppm:+.1f} ppm"
            yield text.format_map(node)
    for node in summary["nodes"]:
        if fault := summary["faults"].get(node["name"]):
            yield f"Microphone {node['name']}: {fault}"
    yield (
        f"{len(summary['nodes'])} microphones, {summary['duration_s']:.2f} s: "
        f"{summary['bytes_per_node_s']:,.0f} B/s a node, "
        f"{summary['share_of_raw_audio']:.2%} of raw audio's {RAW_BYTES_PER_S:,} B/s"
    )
    if "score" in summary:
        yield from _score(summary["score"], track=track)


def _position(source: Record) -> str:
    text = "Source {id} in {room}" if source.get("room") else "Source {id}"
    text += ": x {x:.2f} m, y {y:.2f} m, z {z:.2f} m, confidence {confidence:.2f}"
    if source.get("truth"):
        text += ", {error_m:.3f} m from {truth}: " + ("hit" if source["hit"] else "wrong")
    elif "truth" in source:
        text += ": extra"
    return text.format_map(source)


def _score(score: Record, *, track: bool) -> Iterator[str]:
    for true in score["truth"]:
        if not true["hits"]:
            yield f"Missed: {true['id']}"
        elif track:
            yield (
                f"Hit: {true['id']}, in {true['hits']} of {true['estimates']} estimates, "
                f"median error {true['median_error_m']:.3f} m"
            )
    text = (
        "Against the truth: hits {hits}, wrong {wrong}, extra {extra}, misses {misses}; "
        "sure but wrong {sure_but_wrong} of {sure}"
    )
    if score["median_error_m"] is not None:
        text += "; median error {median_error_m:.3f} m"
    yield text.format_map(score)
    if score["after_the_end"]:
        yield f"True sources that start after the end, and are not scored: {score['after_the_end']}"
