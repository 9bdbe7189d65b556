"""Runs the recordings of `sonomesh locate`: in this process, or in parts on a Dask cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from fusion_center.events.event import Event
from fusion_center.stages import Estimate
from protocol.errors import InputError
from protocol.layout import Layout
from sonomesh.files.audio import Recording
from sonomesh.offline.nodes import warn_of_ends
from sonomesh.offline.parts import Part, PartedRun
from sonomesh.offline.pipeline import OfflineRun, Result
from sonomesh.offline.recorders import RecorderClock, Recorders
from sonomesh.presets import PRESETS, Preset


@dataclass
class FileRun:
    """One recording. Read its `estimates`, and then its `result` and `clocks`.

    `site` may have more microphones than the recording. With `parts`, a cluster does the work.
    """

    recording: Recording
    site: Layout
    preset: Preset
    still: bool
    free_clocks: bool
    parts: Iterator[Part] | None = None
    clocks: Mapping[str, RecorderClock] = field(default_factory=dict)

    @cached_property
    def layout(self) -> Layout:
        names = tuple(self.recording.tracks)
        return replace(
            self.site, names=names, microphones=self.site.positions_of(names)
        ).sufficient()

    @cached_property
    def parted(self) -> PartedRun:
        return PartedRun(self.layout, self.preset, still=self.still)

    def duration_s(self) -> float | None:
        """For how long enough microphones have sound. A pipe does not tell."""
        lengths_s = self.recording.lengths_s
        return sorted(lengths_s.values())[-self.layout.nodes_needed] if lengths_s else None

    def estimates(self) -> Iterator[Estimate]:
        recording = self.recording
        if self.free_clocks:
            separate = Recorders(recording.channels, self.layout, self.preset)
            with recording.explaining(self.preset.encoding):
                yield from separate.estimates(self._whole)
            self.clocks = separate.clocks
            return
        if len(recording.files) > 1:
            recording.check_one_rate()
            if all(file.path.is_file() for file in recording.files):  # a pipe is read once
                Recorders(recording.channels, self.layout, PRESETS["default"]).check_together()
        if self.parts is None:
            yield from self._whole.estimates_of(recording.sent_by(self._whole.nodes))
            return
        yield from self.parted.estimates(self.parts)
        lengths_s, read_s = recording.lengths_s or {}, self.duration_s() or 0
        ends_s = {name: min(length_s, read_s) for name, length_s in lengths_s.items()}
        warn_of_ends(ends_s, is_cut=ends_s != lengths_s)

    def last_events(self) -> Sequence[Event]:
        """Those that the recording's end cut off, and so no estimate has."""
        return self._whole.center.last_events() if self.parts is None else self.parted.last_events

    def result(self) -> Result:
        result = self._whole.result if self.parts is None else self.parted.result
        if result.sources:
            return result
        return replace(result, note=self.recording.out_of_band_note(self.preset.encoding))

    @cached_property
    def _whole(self) -> OfflineRun:
        return OfflineRun(self.layout, self.preset, still=self.still)


@contextmanager
def on_cluster(runs: Sequence[FileRun], scheduler: str) -> Iterator[None]:
    """Start all the parts of these runs. Those that are left at the end are cancelled."""
    from sonomesh.cluster import connect, submit  # late: Dask takes a while to load

    batches = []
    for run in runs:
        if (duration_s := run.duration_s()) is None:
            raise InputError("A pipe cannot be cut into parts: give files, or no --scheduler.")
        batches.append(run.parted.tasks(run.recording.sent_by, duration_s))
    with connect(scheduler, sum(map(len, batches))) as client:
        for run, parts in zip(runs, submit(client, batches), strict=True):
            run.parts = parts
        yield
