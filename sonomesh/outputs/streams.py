"""Estimates for other programs: a CSV file, and a ZeroMQ stream."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import zmq

from fusion_center.network.connections import Connections
from protocol.descriptors import spare_connections
from protocol.messages.sockets import bind, host_and_port
from sonomesh.files.new import NewFile
from sonomesh.files.rolling import RollingFile
from sonomesh.files.spreadsheets import csv_line
from sonomesh.outputs.records import Update, Watcher

SOURCE_COLUMNS = ("id", "x", "y", "z", "confidence", "error_m", "doubt")
QUEUED_RECORDS = 256  # for each subscriber; one that reads no further loses the rest
LONGEST_SUBSCRIPTION_BYTES = 256
LINGER_MS = 200  # for the summary to leave


@contextmanager
def streams(
    csv: Path | None, publish: str | None, most_bytes: int | None = None, *, rooms: bool = False
) -> Iterator[list[Watcher]]:
    """A watcher for each of the two that the user asked for.

    With `most_bytes` the CSV file is a `RollingFile`; without, it must be new, and holds all.
    With `rooms`, its last column names the room.
    """
    with ExitStack() as stack:
        wanted = (
            publish and _zmq_output(publish),
            csv and _csv_output(csv, most_bytes, ("room",) * rooms),
        )
        yield [stack.enter_context(output) for output in wanted if output]


@contextmanager
def _csv_output(path: Path, most_bytes: int | None, last: tuple[str, ...]) -> Iterator[Watcher]:
    def write(update: Update) -> None:
        record = update.record
        if record["type"] == "event" and update.layout.outdoors:
            cells = [
                record["time"],
                *map(record.get, SOURCE_COLUMNS),
                len(record["arrivals_s"]),
                "",
            ]
            file.write(csv_line([*cells, *map(record.get, last)]).encode())
        elif record["type"] == "estimate":
            faults = "; ".join(f"{name}: {fault}" for name, fault in record["faults"].items())
            for source in record["sources"]:
                cells = [record["time"], *map(source.get, SOURCE_COLUMNS), record["nodes"], faults]
                file.write(csv_line([*cells, *map(source.get, last)]).encode())

    titles = csv_line(["time", *SOURCE_COLUMNS, "nodes", "faults", *last]).encode()
    file = RollingFile(path, most_bytes, titles) if most_bytes else NewFile(path)
    with closing(file):
        if not most_bytes:
            file.write(titles)
        yield write


@contextmanager
def _zmq_output(address: str) -> Iterator[Watcher]:
    """Each record is one frame of JSON that starts with its type, so prefixes choose among them."""
    host, port = host_and_port(address, "--publish")

    def write(update: Update) -> None:
        subscribers.check()
        socket.send(json.dumps(update.record).encode())

    with (
        zmq.Context() as context,
        context.socket(zmq.PUB) as socket,
        closing(Connections(socket, spare_connections())) as subscribers,
    ):
        socket.sndhwm, socket.linger = QUEUED_RECORDS, LINGER_MS
        socket.maxmsgsize = LONGEST_SUBSCRIPTION_BYTES
        bind(socket, host, port, "Cannot publish", "choose another port")
        yield write
