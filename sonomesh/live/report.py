"""The records of a live run: estimates, status and summary. docs/demo.md lists their fields."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from fusion_center.events.event import Event
from fusion_center.network.status import NodeStatus, Status
from fusion_center.network.traffic import Traffic
from fusion_center.stages import Estimate
from protocol.layout import Layout
from sonomesh.live.scoring import Scorer
from sonomesh.outputs.events_record import event_record
from sonomesh.outputs.records import Record, estimate_record


class Reporter:
    """Turns what the fusion center gives into records. No I/O: times are arguments."""

    def __init__(self, scorer: Scorer, started_s: float) -> None:
        self._scorer = scorer
        self._started_s = started_s
        self._first_position_s: float | None = None
        self._positions = 0

    def estimate(
        self,
        estimate: Estimate,
        names: Sequence[str],
        origin_unix_s: float,
        now_s: float,
        *,
        outdoors: bool = False,
    ) -> Record:
        """The timeline began at `origin_unix_s` on the wall's clock."""
        record = estimate_record(estimate, names, time=_utc(origin_unix_s + estimate.time_s))
        if outdoors:
            return record | {"outdoors": True}
        found = [source.position for source in estimate.sources]
        self._count(len(found), now_s)
        errors = self._scorer.score(estimate.time_s, found) if estimate.nodes else []
        for source, error_m in zip(record["sources"], errors, strict=True):
            source["error_m"] = error_m and round(error_m, 4)
        return record

    def event(self, event: Event, layout: Layout, origin_unix_s: float, now_s: float) -> Record:
        """Outdoors, events are the only positions, so they count as such."""
        self._count(int(layout.outdoors), now_s)
        error_m = self._scorer.score_event(event, outdoors=layout.outdoors)
        record = event_record(event, layout.names, _moment(origin_unix_s))
        return record | {"error_m": error_m and round(error_m, 4)}

    def _count(self, positions: int, now_s: float) -> None:
        self._positions += positions
        if positions and self._first_position_s is None:
            self._first_position_s = round(now_s - self._started_s, 2)

    def status(self, status: Status, origin_unix_s: float, dropped_output: int) -> Record:
        return {
            "type": "status",
            "time": _utc(origin_unix_s + status.uptime_s),
            "duration_s": round(status.uptime_s, 2),
            "first_position_s": self._first_position_s,
            "positions": self._positions,
            "median_error_m": self._scorer.errors.median(),
            "median_clock_error_us": self._scorer.clock_errors_us.median(),
            "missed_sources": self._scorer.missed,
            "extra_sources": self._scorer.extra,
            "bytes_per_node_s": round(status.bytes_per_node_s, 1),
            "share_of_raw": round(status.share_of_raw, 6),
            **_rounded(status.total),
            "dropped_windows": status.dropped_windows,
            "dropped_output": dropped_output,
            "refused": status.refused,
            "nodes": [_node(node) for node in status.nodes],
        }


def _node(node: NodeStatus) -> Record:
    counts = {key: value for key, value in vars(node).items() if key not in ("traffic", "clock")}
    clock = {f"clock_{key}": value and round(value, 1) for key, value in vars(node.clock).items()}
    return counts | clock | _rounded(node.traffic)


def _rounded(traffic: Traffic) -> Record:
    return {key: round(value, 1) for key, value in asdict(traffic).items()}


def _utc(unix_s: float) -> str:
    return _moment(unix_s).isoformat(timespec="milliseconds")


def _moment(unix_s: float) -> datetime:
    # Not `fromtimestamp`, whose range depends on the system.
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=unix_s)
