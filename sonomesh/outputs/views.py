"""Three ways to show a live run's records: JSON Lines, plain lines and a live terminal view."""

import json
from collections import Counter, deque
from typing import TextIO

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from protocol.wire import RAW_BYTES_PER_S
from sonomesh.outputs.records import Record

STATE_STYLES = {"waiting": "yellow", "live": "green", "silent": "dim", "dead": "bold red"}
EVENTS_SHOWN = 6  # outdoors, in the live view
LINE_WIDTH = 100  # of the summary where there is no terminal to ask


class JsonView:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def show(self, record: Record) -> None:
        self._file.write(json.dumps(record, allow_nan=False) + "\n")


class PlainView:
    """One line a record, for logs."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def show(self, record: Record) -> None:
        if record["type"] == "summary":
            # Rendered apart from the writing: on a closed pipe, rich would end the thread itself.
            console = Console(width=LINE_WIDTH, color_system=None, file=self._file)
            segments = console.render(_summary(record))
            self._file.write("".join(segment.text for segment in segments))
        elif record["type"] == "status":
            self._write(record, [_states(record), _traffic(record), *_warnings(record)])
        elif record["type"] == "event":
            self._write(record, [_event(record)])
        elif findings := _findings(record):
            self._write(record, findings)

    def _write(self, record: Record, sentences: list[str]) -> None:
        self._file.write(f"{record['time']}  {' '.join(sentences)}\n")


class LiveView:
    """The newest estimate and status, redrawn in place until the summary replaces them."""

    def __init__(self, file: TextIO) -> None:
        self.console = Console(file=file, markup=False, emoji=False, highlight=False)
        self._live = Live(
            console=self.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._findings = ["Waiting for the nodes."]
        self._status: Record | None = None
        self._events: deque[str] = deque(maxlen=0)  # indoors, the sources say as much

    def show(self, record: Record) -> None:
        if record["type"] == "summary":
            self._live.stop()
            self.console.print(_summary(record))
            return
        if record["type"] == "status":
            self._status = record
        elif record["type"] == "event":
            self._events.append(f"{record['time'][11:21]} {_event(record)}")
        else:
            self._events = deque(self._events, EVENTS_SHOWN if record.get("outdoors") else 0)
            self._findings = _findings(record) or ["Listening for events."]
        if self._status:
            self._live.start()
            self._live.update(self._frame(self._status), refresh=True)

    def _frame(self, status: Record) -> Group:
        link = f" Dashboard: {url}" if (url := status.get("dashboard")) else ""
        title = f"sonomesh, {status['duration_s']:.0f} s. Ctrl-C ends the run."
        # The table comes last, as a short terminal cuts off the bottom.
        return Group(
            Text.assemble((title, "dim"), link, "\n"),
            *(Text(sentence, "bold") for sentence in self._findings),
            *map(Text, self._events),
            Text(_accuracy(status)),
            Text(f"{_states(status)} {_traffic(status)}"),
            *(Text(sentence, "yellow") for sentence in _warnings(status)),
            _node_table(status, rate="recent_bytes_per_s"),
        )


def view_for(file: TextIO, *, as_json: bool, paced: bool = True) -> JsonView | PlainView | LiveView:
    if as_json:
        return JsonView(file)
    return LiveView(file) if paced and file.isatty() else PlainView(file)


def summary_sentences(summary: Record) -> list[str]:
    """A run in a few sentences, without its table."""
    end = f"The run ended on {summary['time'][:10]} at {summary['time'][11:19]} UTC."
    return [end, _accuracy(summary), _traffic(summary), *_warnings(summary)]


def _findings(estimate: Record) -> list[str]:
    sources = [_source(source) for source in estimate["sources"]]
    faults = [f"{name}: {fault}." for name, fault in estimate["faults"].items()]
    rooms = [f"Room {room}: {note}." for room, note in estimate.get("room_notes", {}).items()]
    note = estimate["note"] or (None if estimate.get("outdoors") else "No source heard.")
    return (sources or [*filter(None, [note])]) + rooms + faults


def _event(event: Record) -> str:
    text = "Event of {length_s:.1f} s at x {x:.1f}, y {y:.1f} m, "
    text += "confidence {confidence:.2f} within {radius_m:.1f} m"
    if not event["has_range"]:
        text = "Event of {length_s:.1f} s at a bearing of {bearing_deg:.0f}°, range unknown"
    if event["error_m"] is not None:
        text += ", error {error_m:.2f} m"
    if event["doubt"] and event["has_range"]:
        text += " ({doubt})"
    return text.format_map(event | {"length_s": event["end_s"] - event["start_s"]}) + "."


def _source(source: Record) -> str:
    text = "Source {id} in {room}" if source.get("room") else "Source {id}"
    text += " at x {x:.2f}, y {y:.2f}, z {z:.2f} m, confidence {confidence:.2f}"
    if source["error_m"] is not None:
        text += ", error {error_m:.3f} m"
    if source["doubt"]:
        text += " ({doubt})"
    return text.format_map(source) + "."


def _accuracy(status: Record) -> str:
    if not status["positions"]:
        return "No positions."
    text = "Positions: {positions}, the first after {first_position_s:.1f} s."
    if status["median_error_m"] is not None:
        text += " Median error: {median_error_m:.3f} m."
    if status["median_clock_error_us"]:
        text += " Clocks: {median_clock_error_us:.0f} µs."
    return text.format_map(status)


def _states(status: Record) -> str:
    counts = Counter(node["state"] for node in status["nodes"])
    states = ", ".join(f"{count} {state}" for state, count in counts.items())
    return f"Nodes: {states or 'none'}."


def _traffic(status: Record) -> str:
    return (
        f"{status['bytes_per_node_s']:,.0f} B/s a node, {status['share_of_raw']:.2%} of raw "
        f"audio's {RAW_BYTES_PER_S:,}."
    )


def _warnings(status: Record) -> list[str]:
    counts = {
        "Packets lost": sum(node["lost"] for node in status["nodes"]),
        "Windows dropped to keep up": status["dropped_windows"],
        "Output lines dropped unread": status["dropped_output"],
        "Connections refused": status["refused"],
    }
    return [f"{what}: {count:,}." for what, count in counts.items() if count]


def _node_table(status: Record, *, rate: str) -> Table:
    counts = ("packets", "lost", "late", "repeated", "rejected")
    columns = {count: count for count in counts} | {"B/s": rate, "bytes": "total_bytes"}
    nodes = status["nodes"]
    table = Table(box=box.SIMPLE, show_footer=True, pad_edge=False, collapse_padding=True)
    table.add_column("node", "all")
    table.add_column("state")
    table.add_column("clock", justify="right")
    for title, key in columns.items():
        table.add_column(title, f"{sum(node[key] for node in nodes):,.0f}", justify="right")
    for node in nodes:
        table.add_row(
            Text(node["name"]),
            Text(node["state"], STATE_STYLES[node["state"]]),
            "–" if node["clock_error_us"] is None else f"{node['clock_error_us']:.0f} µs",
            *(f"{node[key]:,.0f}" for key in columns.values()),
        )
    return table


def _summary(summary: Record) -> Group:
    split = (
        "Sent: {total_bytes:,} bytes, of which payload {payload_bytes:,} and handshakes "
        "{handshake_bytes:,}.\nWith TCP/IP headers: about {with_headers_bytes:,}. "
        "Back to the nodes: {downlink_bytes:,}."
    )
    return Group(
        Text(f"Summary of {summary['duration_s']:.0f} s", "bold"),
        _node_table(summary, rate="bytes_per_s"),
        Text(split.format_map(summary)),
        *(Text(sentence, "yellow") for sentence in _warnings(summary)),
        Text(_traffic(summary), "bold"),
        Text(_accuracy(summary), "bold"),
    )
