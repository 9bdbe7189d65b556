"""The latest status, as Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from sonomesh.outputs.records import Record

# The metric's kind, name and help, the record's field, and the factor to a base unit.
Row = tuple[type[Counter] | type[Gauge], str, str, str, float]
Labels = tuple[str, ...]

OF_THE_SITE: tuple[Row, ...] = (
    (Gauge, "uptime_seconds", "Time since the start.", "duration_s", 1),
    (Counter, "positions", "Positions reported.", "positions", 1),
    (Gauge, "median_error_meters", "Against a simulator's truth.", "median_error_m", 1),
    (Gauge, "raw_audio_ratio", "A node's mean rate over raw audio's.", "share_of_raw", 1),
    (Counter, "dropped_windows", "Windows left unsolved to keep up.", "dropped_windows", 1),
    (Counter, "refused_connections", "Nodes turned away.", "refused", 1),
)
OF_EACH_NODE: tuple[Row, ...] = (
    (Counter, "node_bytes", "All that the node has sent.", "total_bytes", 1),
    (Counter, "node_payload_bytes", "The measurements among its bytes.", "payload_bytes", 1),
    (Counter, "node_packets", "Packets received.", "packets", 1),
    (Counter, "node_lost_packets", "Packets that never came.", "lost", 1),
    (Counter, "node_late_packets", "Packets that came too late.", "late", 1),
    (Counter, "node_rejected_packets", "Packets that made no sense.", "rejected", 1),
    (Gauge, "node_clock_error_seconds", "The clock's predicted error.", "clock_error_us", 1e-6),
    (Gauge, "node_up", "1 while the node is live or silent.", "up", 1),
)


@dataclass(frozen=True)
class StatusCollector(Collector):
    status: Record

    def collect(self) -> Iterator[Metric]:
        nodes: dict[Labels, Record] = {
            (node["name"],): node | {"up": node["state"] in ("live", "silent")}
            for node in self.status["nodes"]
        }
        yield from (_metric(row, (), {(): self.status}) for row in OF_THE_SITE)
        yield from (_metric(row, ("node",), nodes) for row in OF_EACH_NODE)


def _metric(row: Row, labels: Labels, records: dict[Labels, Record]) -> Metric:
    kind, name, meaning, field, factor = row
    metric = kind(f"sonomesh_{name}", meaning, labels=labels)
    for values, record in records.items():
        if record[field] is not None:
            metric.add_metric(values, record[field] * factor)
    return metric
