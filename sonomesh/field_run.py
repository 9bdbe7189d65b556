"""Finds the events in a deployment's files, a stretch at a time, and skips the time between."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fusion_center.event_search.clock_slips import LONGEST_SLIP_S
from fusion_center.events.detection import Span
from fusion_center.events.event import Event
from fusion_center.localization.confidence import SURE
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.wire import RAW_BYTES_PER_S
from sonomesh.files.coordinates import Projection
from sonomesh.files.deployment import Deployment
from sonomesh.files.detections import Detection
from sonomesh.files.timeline import Stretch, chunks, common_rate, intersection, recorded, union
from sonomesh.offline.events import find_events
from sonomesh.outputs.events_record import event_record
from sonomesh.outputs.records import Record
from sonomesh.presets import Preset

Progress = Callable[[float], object]

UNHEARD = "too few microphones heard one sound then"
UNRECORDED = "too few microphones were recording then"
ALONE = "its files overlap with too few others in time: check its clock, date and time zone"


class FieldRun:
    """One pass: take all the `records`, and then the `summary`."""

    def __init__(
        self,
        deployment: Deployment,
        layout: Layout,
        preset: Preset,
        projection: Projection | None = None,
        detections: Sequence[Detection] | None = None,
    ) -> None:
        self._deployment, self._layout, self._projection = deployment, layout, projection
        self._detections = detections
        self._preset = _listening(preset, deployment, detections or ())
        self._counts, self._bytes = Counter[str](), Counter[str]()
        self._done_s = self._sounding_s = 0.0  # the latter summed over the microphones
        takes = deployment.takes
        self._rate = common_rate(takes)
        if not (enough := recorded(takes, layout.nodes_needed)):
            raise InputError(
                f"At no time do {layout.nodes_needed} microphones have sound: check the starts of "
                f"{takes[0].file.path} and {takes[-1].file.path}, which are "
                f"{takes[-1].start_s:,.0f} s apart."
            )
        self._faults = {
            name: ALONE
            for name in layout.names
            if not intersection(enough, recorded((t for t in takes if name in t.channels), 1))
        }
        # A sound needs time to cross the site, and a wrong clock shows only in what lies beside it.
        margin_s = layout.width_m / layout.speed_of_sound + LONGEST_SLIP_S
        wanted = union(enough, margin_s)
        if detections is not None:
            spans = [(row.span.start_s, row.span.end_s) for row in detections]
            wanted = intersection(wanted, union(spans, margin_s))
        joined = union(intersection(wanted, recorded(takes, 1)), margin_s / 2)
        self._stretches = [(start + margin_s / 2, end - margin_s / 2) for start, end in joined]

    @property
    def duration_s(self) -> float:
        """Of the stretches that are read."""
        return sum(end - start for start, end in self._stretches)

    def records(self, show: Progress = lambda _: None) -> Iterator[Record]:
        """Each event, or one record for each detection in their order. `show` gets seconds done."""
        found: Iterator[Record]
        if self._detections is None:
            found = (r for stretch in self._stretches for r in self._find(stretch, None, show))
        else:
            found = self._of_detections(self._detections, show)
        for record in found:
            self._counts.update(
                events=record["type"] == "event", sure=record.get("confidence", 0) > SURE
            )
            yield record

    def summary(self) -> Record:
        names = self._layout.names
        rate = self._bytes.total() / max(
            self._sounding_s, len(names) * self._preset.encoding.block_s
        )
        return {
            "type": "summary",
            "events": int(self._counts["events"]),
            "sure": int(self._counts["sure"]),
            "detections": None if self._detections is None else len(self._detections),
            "faults": self._faults,
            "band_hz": self._preset.encoding.limits_hz,
            "duration_s": round(self.duration_s, 6),
            "bytes_per_node_s": rate,
            "share_of_raw_audio": rate / RAW_BYTES_PER_S,
            "nodes": [{"name": name, "bytes": self._bytes[name]} for name in names],
        }

    def _of_detections(self, rows: Sequence[Detection], show: Progress) -> Iterator[Record]:
        found: dict[Span, Record] = {}  # Raven lists a selection once for each view
        waiting = dict.fromkeys(row.span for row in rows)
        stretches = iter(self._stretches)
        for row in rows:
            while row.span in waiting and (stretch := next(stretches, None)):
                spans = [s for s in waiting if s.start_s < stretch[1] and s.end_s >= stretch[0]]
                if spans:
                    found |= zip(spans, self._find(stretch, spans, show), strict=True)
                for span in spans:
                    del waiting[span]
            record = found.get(row.span) or {"type": "unlocated", "doubt": UNRECORDED}
            yield record | {"label": row.label, "detection": row.cells}

    def _find(self, stretch: Stretch, spans: list[Span] | None, show: Progress) -> Iterator[Record]:
        names, start_s = self._layout.names, round(stretch[0] * self._rate) / self._rate
        own = spans and [
            replace(span, start_s=span.start_s - start_s, end_s=span.end_s - start_s)
            for span in spans
        ]
        audio = self._shown(chunks(self._deployment.takes, names, stretch, self._rate), show)
        run = find_events(audio, self._rate, self._layout, self._preset, own)
        yield from (self._record(event, start_s) for event in run)
        self._bytes.update(dict(zip(names, run.traffic.wire_bytes, strict=True)))
        when = f" (first in the sound from {start_s:,.0f} s on)" * (len(self._stretches) > 1)
        for channel, fault in run.faults.items():
            if self._faults.get(names[channel], ALONE) == ALONE:
                self._faults[names[channel]] = fault + when

    def _record(self, event: Event | None, start_s: float) -> Record:
        if event is None:
            return {"type": "unlocated", "doubt": UNHEARD}
        origin = self._deployment.origin
        return event_record(event, self._layout.names, origin, self._projection, start_s)

    def _shown(self, audio: Iterator[Floats], show: Progress) -> Iterator[Floats]:
        for chunk in audio:
            self._sounding_s += int(np.isfinite(chunk).sum()) / self._rate
            yield chunk
            self._done_s += chunk.shape[1] / self._rate
            show(self._done_s)


def _listening(preset: Preset, deployment: Deployment, rows: Sequence[Detection]) -> Preset:
    """In the preset's band, or else in one that holds the detections', as far as the files go."""
    encoding, bands = preset.encoding, [row.span.band_hz for row in rows]
    if not encoding.scheme.marks_onsets or not (encoding.band_hz or any(bands)):
        return preset
    tile_hz = encoding.tile_bins * encoding.bin_hz
    lows, highs = zip(*(band or encoding.limits_hz for band in bands or [None]), strict=True)
    low_hz, high_hz = encoding.band_hz or (min(lows), max(highs) + tile_hz)
    top_hz = min(max(take.file.sample_rate for take in deployment.takes), SAMPLE_RATE) / 2
    if low_hz + tile_hz > top_hz:
        raise InputError(
            f"The band starts at {low_hz:g} Hz, but these files can be used only up to "
            f"{top_hz:g} Hz: give a lower --band."
        )
    return preset.with_band((low_hz, min(high_hz, top_hz)))
