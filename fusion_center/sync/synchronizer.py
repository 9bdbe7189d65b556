"""Keeps the nodes' clocks synchronised, and decides which are good enough for a position."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from fusion_center.stages import FoundPosition, FrequencySolver, Source, Spectra, Window
from fusion_center.sync.areas import CLAP_NODES, around
from fusion_center.sync.claps import ClapCalibration
from fusion_center.sync.host_clocks import (
    CHECKING,
    INDOORS,
    NO_COMMON_CLOCK,
    OWN_CLOCK,
    UNCHECKED,
    HostClockCheck,
)
from fusion_center.sync.integrity.placement import MOVED_M, Placement
from fusion_center.sync.listener import Listener
from fusion_center.sync.monitor import IntegrityMonitor
from fusion_center.sync.phase_compensation import LATE_S, compensated, lateness_s
from fusion_center.sync.state import SyncState
from fusion_center.sync.storage import Calibration, known_delays
from fusion_center.sync.subarrays import SUBARRAYS_PER_BLOCK, Subarray, Subarrays
from fusion_center.sync.two_way_time import TimeTransfer
from fusion_center.sync.verdicts import with_clock_error
from fusion_center.tdoa.observations import Arrivals, Observation, ObservationClusters
from fusion_center.tracking.detections import Detection
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from protocol.messages.packet import HOST_CLOCK, TIMELINE, Stamp

TEACHING_CONFIDENCE = 0.75  # with hidden nodes few sources are sure, but less sure ones mislead
LEARN_INTERVAL_S = 0.75  # in one subarray: sooner, a mouth's sway and the echoes are much the same
DRIFTED = "the clocks have drifted apart; they return with the network's and the room's sound"


@dataclass(frozen=True)
class NodeClock:
    """`error_us` is the predicted standard deviation from the others, if it is synchronised."""

    drift_ppm: float | None = None
    error_us: float | None = None


class Synchronizer:
    """Give it each packet's stamp and each window; it compensates the spectra. It does no I/O."""

    def __init__(self, layout: Layout, stored: Calibration | None = None) -> None:
        stored = stored or Calibration()
        self.is_surveying = False  # then it observes even nodes on one clock
        self.clap_calibration: ClapCalibration | None = None  # the latest
        self._delays, self._placement = dict(stored.nodes), Placement(layout, stored.relocations)
        self._subarrays, self._transfer = Subarrays(self._delays), TimeTransfer()
        self._monitor = IntegrityMonitor(self._placement, self._subarrays)
        self._listener = Listener(stored.sync_state(), self._monitor, self._transfer)
        self.host_clocks = HostClockCheck()
        self._untimed: dict[str, str] = {}  # why a node that is up has no clock to go by
        self._clap_subarray: Subarray | None = None
        self._up: dict[str, None] = {}
        self._follow(
            {name: np.array(known.position) for name, known in stored.nodes.items()}, layout
        )

    @property
    def state(self) -> SyncState:
        return self._listener.state

    @state.setter
    def state(self, state: SyncState) -> None:
        self._listener.state = state

    @property
    def layout(self) -> Layout:
        """The stated one, but with the positions at which the sound has found some nodes."""
        return self._placement.layout

    @property
    def faults(self) -> dict[str, str]:
        """Of the nodes that are up, and are set aside or not at a stated position."""
        faults = self._monitor.faults.items()
        return {name: fault for name, fault in faults if name in self._up} | self._untimed

    @property
    def found(self) -> dict[str, FoundPosition]:
        """The positions that are used in place of the stated ones."""
        return {name: each.found for name, each in self._placement.relocations.items()}

    def rearrange(self, layout: Layout) -> None:
        """Go on with other nodes or positions. A node that has moved is learned anew."""
        self._follow(dict(zip(self.layout.names, self.layout.microphones, strict=True)), layout)

    def _follow(self, old: Mapping[str, Floats], stated: Layout) -> None:
        was_unplaced = self.layout.unplaced
        self._placement.restate(stated)
        self._transfer.second_pass.end()
        new = dict(zip(self.layout.names, self.layout.microphones, strict=True))
        model, gone = self.state.model, old.keys() - new.keys()
        moved = {name for name in old.keys() - gone if math.dist(old[name], new[name]) > MOVED_M}
        # A survey moves no microphone, and only tells where they are.
        if not self.is_surveying and not was_unplaced:
            self._monitor.forget(gone | moved)
        for clock in set(model.clocks.values()):
            if moved.issuperset(model.nodes_on(clock)):
                model.forget_delay(clock)
                del self.state.scores[clock]
        model.detach(gone)
        for name in gone:
            self._transfer.forget(name)
        for name in gone | moved:
            self._delays.pop(name, None)
        self._monitor.pardon(gone | moved)
        self._up = {name: None for name in self._up if name not in gone}
        self._untimed = {name: why for name, why in self._untimed.items() if name not in gone}
        self._refresh()
        for subarray in self._subarrays:
            subarray.acquisition.start_over()
        if self.clap_calibration and self.is_calibrating:
            self.calibrate(self.clap_calibration.position.tolist())

    def survey(self, begun: bool) -> None:
        """Begin a survey with no sounds, as the microphones may have been moved; or end it."""
        self.is_surveying = begun
        self._refresh()
        if begun:
            self.observations.clear()

    def calibrate(self, position: Sequence[float] | None) -> None:
        """Expect claps at this position, in metres; or with None, no longer."""
        claps = self.clap_calibration = None if position is None else ClapCalibration(position)
        subarray = self._clap_subarray = self._subarrays.at(claps.position) if claps else None
        if claps and subarray and subarray.is_part_of_a_room:
            self._clap_subarray = Subarray(
                subarray.name, around(self.layout, claps.position, CLAP_NODES), {}
            )

    @property
    def is_calibrating(self) -> bool:
        return self.clap_calibration is not None and not self.clap_calibration.is_done

    def count_clocks(self, names: Collection[str]) -> int:
        """How many different clocks these nodes are known to count on."""
        return len(set(map(self.state.model.clocks.get, names)) - {None})

    @property
    def observations(self) -> ObservationClusters:
        """Of the sounds so far, in a survey or a site with no positions. Either is one subarray."""
        return next(iter(self._subarrays)).acquisition.clusters

    def arrivals(self) -> Arrivals:
        """From the source positions so far, at the nodes that are up."""
        return self.observations.arrivals(self.state.model, [*self._up])

    def stored(self) -> Calibration:
        clocks = Calibration.of(self.state, self.layout, self._delays)
        return clocks.model_copy(update={"relocations": self._placement.relocations})

    def add_stamp(self, name: str, stamp: Stamp, now_s: float) -> None:
        is_new = self.state.model.clocks.get(name) != stamp.clock
        if is_new and name in self.state.confirmed():  # it may reopen with its old delay
            for subarray in self._subarrays:
                if name in subarray.layout.names:
                    self._delays |= known_delays(
                        self.state.of(subarray.layout.names), subarray.layout
                    )
        self._transfer.add(self.state, name, stamp, now_s)
        self.host_clocks.add(name, stamp, now_s)

    def capture_times_s(self, readings: Mapping[str, tuple[int, float]]) -> list[float]:
        """When the synchronised nodes captured these samples, each given as its clock and count."""
        return [
            self.state.model.time_of(clock, count / SAMPLE_RATE)
            for name, (clock, count) in readings.items()
            if name in self._synchronized and self.state.model.clocks.get(name) == clock
        ]

    def block_offset(self, name: str, now_s: float) -> tuple[int, int]:
        """A node's clock, and the count at which its block 0 should start."""
        clock = self.state.model.clocks.get(name, TIMELINE)
        return clock, 0 if clock == TIMELINE else self.state.model.block_offset(clock, now_s)

    def update(self, window: Window, recover: FrequencySolver, up: Sequence[str]) -> None:
        """Learn from the window's sound, and decide which of the nodes that are up count in it."""
        self._listener.reconsider()
        model = self.state.model
        model.advance(window.frame_times_s[-1])
        clocks = {name: model.clocks[name] for name in up if name in model.clocks}
        self._untimed = self._without_clocks(clocks)
        self._up = {name: None for name in clocks if name not in self._untimed}
        self._refresh()
        if self.layout.outdoors:  # claps do not carry, and wind would pass for the clocks' errors
            return
        if not (self._is_live or self.is_surveying) or not window.encoding.scheme.marks_onsets:
            return
        claps = self.clap_calibration if self.is_calibrating else None
        before = self.state, self.layout
        for subarray in filter(
            None, [self._clap_subarray] if claps else self._subarrays.due(window)
        ):
            self._listener.refresh(subarray, self._up)
            sound = self._listener.observe(subarray, self.layout, window, recover)
            if claps:
                self._listener.calibrate(subarray, sound, claps)
            else:
                self._listener.hear(subarray, sound, watch=self._is_live and not self.is_surveying)
        if self.layout is not before[1]:
            self._transfer.second_pass.end()
        if before != (self.state, self.layout):
            self._refresh()
        self._gather()

    def _without_clocks(self, clocks: Mapping[str, int]) -> dict[str, str]:
        """A room takes any clock but the host's, and open country only the one that most share."""
        if not self.layout.outdoors:
            return {name: INDOORS for name, clock in clocks.items() if clock == HOST_CLOCK}
        self.host_clocks.judge(clocks)
        sharing = Counter(clocks.values())
        common = max([HOST_CLOCK, *(c for c in sharing if sharing[c] > 1)], key=sharing.__getitem__)
        own = {name: OWN_CLOCK for name, clock in clocks.items() if clock != common}
        return self.host_clocks.faults | own

    def review(self, window: Window, sources: Sequence[Source]) -> tuple[Source, ...]:
        """The sources of a compensated window with the clocks' share of their errors.

        Those for which that is too large are left out. The clocks then learn from them all.
        """
        reviewed = tuple(filter(None, map(self._with_clock_error, sources)))
        if self._is_live and not self.is_surveying:
            self._learn(window, sources)
        return reviewed

    def _learn(self, window: Window, sources: Sequence[Source]) -> None:
        heard: dict[Subarray, None] = {}
        for source in sources:
            subarray = self._subarrays.at(np.array(source.position))
            if source.confidence < TEACHING_CONFIDENCE or not subarray or subarray in heard:
                continue
            if sound := self._arrivals(window, source, subarray):
                heard[subarray] = None
                subarray.sight.add(sound, np.array(source.position), subarray.synchronized)
                subarray.detector.bear_out(sound.names)
        for subarray in sorted(heard, key=lambda each: each.learned_s)[:SUBARRAYS_PER_BLOCK]:
            sound = subarray.sight.in_steady_view()
            is_due = sound.time_s > subarray.learned_s + LEARN_INTERVAL_S
            if is_due and len(sound.names) > subarray.layout.nodes_needed:
                self._listener.follow(subarray, sound)

    def compensate(self, window: Window, spectra: Spectra) -> Spectra:
        """The synchronised channels, on the timeline."""
        every_s, names = lateness_s(self.state.model, self.layout, window), self.layout.names
        late_s = {c: late for c, late in every_s.items() if names[c] in self._synchronized}
        usual_s = median([late[-1] for late in late_s.values()] or [0])
        near_s = {c: late for c, late in late_s.items() if abs(late[-1] - usual_s) < LATE_S}
        return compensated(spectra, near_s)

    def _with_clock_error(self, source: Source) -> Source | None:
        subarray = self._subarrays.at(np.array(source.position))
        if subarray is None or not self._is_ready(subarray):
            return None
        seen = [self.layout.names[c] for c in source.paths.channels] if source.paths else []
        return with_clock_error(source, subarray, seen, self.state.model, self.layout)

    @property
    def why_unsynchronized(self) -> str | None:
        """Why the clocks give no position at present, if they do so nowhere."""
        if any(map(self._is_ready, self._subarrays)):
            return None
        if self.layout.outdoors:
            return CHECKING if UNCHECKED in self._untimed.values() else NO_COMMON_CLOCK
        subarray = max(self._subarrays, key=lambda subarray: subarray.listened_s)
        if not self._listener.needs_acquisition(subarray):
            return DRIFTED
        if self.is_calibrating:
            return "listening for claps"
        return subarray.acquisition.need(
            subarray.layout, subarray.placed, stale=self._listener.is_stale(subarray)
        )

    def clocks(self) -> dict[str, NodeClock]:
        model, errors_us = self.state.model, dict[str, float]()
        for subarray in self._subarrays:
            names = [
                n for n in subarray.synchronized if n in model.clocks and n in self._synchronized
            ]
            stds_s = model.offset_stds_s(names) * math.sqrt(subarray.variance_factor)
            errors_us |= zip(names, (1e6 * stds_s).tolist(), strict=True)
        errors_us |= {n: 1e6 * s for n, s in self.host_clocks.bounds_s.items() if n in errors_us}
        return {
            name: NodeClock(0 - 1e6 * model.drift(clock), errors_us.get(name))  # never −0.0
            for name, clock in model.clocks.items()
        }

    @property
    def _is_live(self) -> bool:
        return any(self.state.model.clocks[name] != TIMELINE for name in self._up)

    def _is_ready(self, subarray: Subarray) -> bool:
        enough = len(subarray.synchronized) >= subarray.layout.nodes_needed
        return enough and not self._listener.is_stale(subarray)

    def _refresh(self) -> None:
        self._subarrays.follow(self.layout, as_one=self.is_surveying or self.layout.outdoors)
        for subarray in self._subarrays:
            self._listener.refresh(subarray, self._up)
        self._gather()

    def _gather(self) -> None:
        """The nodes that are synchronised in some subarray."""
        fewest = self.layout.nodes_needed if len(self._subarrays) > 1 else 0
        parts = (
            subarray.synchronized
            for subarray in self._subarrays
            if len(subarray.synchronized) >= fewest
        )
        self._synchronized = set[str]().union(*parts) - self._monitor.excluded

    def _arrivals(self, window: Window, source: Source, subarray: Subarray) -> Observation | None:
        """Its direct paths at the subarray's synchronised nodes, on their own clocks."""
        if source.paths is None:
            return None
        model, time_s = self.state.model, Detection.of(source, window.frame_times_s).time_s
        names = tuple(self.layout.names[channel] for channel in source.paths.channels)
        clocks = tuple(model.clocks[name] for name in names)
        delays_s = source.paths.delays_s - model.offsets_s(clocks, time_s)
        echoes = dict(zip(names, source.paths.echoes, strict=False))  # a solver may tell none
        sound = Observation(
            time_s, names, clocks, delays_s[:, None], subarray=subarray.name, echoes=echoes
        )
        sound = sound.without(set(names).difference(subarray.synchronized))
        return sound if len(sound.names) > subarray.layout.nodes_needed else None
