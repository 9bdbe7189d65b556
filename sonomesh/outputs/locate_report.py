"""What `sonomesh locate` prints and saves of one recording."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fusion_center.stages import Estimate
from protocol.wire import RAW_BYTES_PER_S
from sonomesh.offline.pipeline import Result
from sonomesh.offline.recorders import RecorderClock
from sonomesh.offline.scoring import Match, TruthScorer
from sonomesh.outputs.locate_text import estimate_lines, summary_lines
from sonomesh.outputs.positions_file import PositionsFile
from sonomesh.outputs.records import Record, emit, estimate_record, source_record


@dataclass(frozen=True)
class LocateReport:
    """`recording` is its name if it is one of a folder's, and else empty."""

    names: Sequence[str]
    recording: str
    scorer: TruthScorer | None
    table: PositionsFile | None
    track: bool
    as_json: bool

    def estimate(self, estimate: Estimate) -> Record:
        """Only with `track`."""
        record = estimate_record(estimate, self.names, time_s=round(estimate.time_s, 3))
        if self.scorer:
            _add_matches(record, self.scorer.score(estimate.sources, estimate.time_s))
        self._write(record, estimate_lines(record), is_saved=True)
        return record

    def summary(self, result: Result, clocks: Mapping[str, RecorderClock]) -> Record:
        record = _summary(result, self.names, clocks)
        if self.scorer:
            if not self.track:
                _add_matches(record, self.scorer.score_still(result.sources, record["duration_s"]))
            record["score"] = self.scorer.summary(record["duration_s"])
        self._write(record, summary_lines(record, track=self.track), is_saved=not self.track)
        return record

    def _write(self, record: Record, lines: Iterable[str], *, is_saved: bool) -> None:
        if self.recording:
            record["recording"] = self.recording
            lines = (f"{self.recording}: {line}" for line in lines)
        if self.table and is_saved:
            self.table.write(record)
        if self.as_json:
            emit(record)
        else:
            print(*lines, sep="\n", flush=True)


def _add_matches(record: Record, matches: Sequence[Match]) -> None:
    for source, match in zip(record["sources"], matches, strict=True):
        source.update(match._asdict())


def _summary(result: Result, names: Sequence[str], clocks: Mapping[str, RecorderClock]) -> Record:
    traffic = result.traffic
    return {
        "type": "summary",
        "sources": [source_record(source) for source in result.sources],
        "faults": {names[channel]: fault for channel, fault in result.faults.items()},
        "note": result.note,
        "room_notes": dict(result.room_notes),
        "duration_s": round(traffic.duration_s, 6),
        "bytes_per_node_s": result.bytes_per_node_s,
        "payload_bytes_per_node_s": fmean(traffic.payload_bytes) / traffic.counted_s,
        "share_of_raw_audio": result.bytes_per_node_s / RAW_BYTES_PER_S,
        "nodes": [
            {"name": name, "bytes": wire, "payload_bytes": payload}
            | (vars(clocks[name]) if clocks else {})
            for name, wire, payload in zip(
                names, traffic.wire_bytes, traffic.payload_bytes, strict=True
            )
        ],
    }
