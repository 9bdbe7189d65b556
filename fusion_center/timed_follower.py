"""A follower whose nodes count on clocks of their own, live and for separate recorders alike."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from fusion_center.follower import Estimate, Follower
from fusion_center.localization.array_geometry import unplaced_note
from fusion_center.stages import Finding, Method, Spectra, Window
from fusion_center.sync.synchronizer import DRIFTED, Synchronizer
from protocol.layout import Layout


class TimedFollower:
    def __init__(self, layout: Layout, method: Method, synchronizer: Synchronizer) -> None:
        self._synchronizer = synchronizer
        self._follower = Follower(layout, self._recover, self._locate)
        self._withheld = False
        self.change(layout, method)

    def change(self, layout: Layout, method: Method) -> None:
        self._layout, self._method = layout, method
        self._solve = lru_cache(2)(method.frequency_solver)  # for the clocks and the sources both
        self._follower.rearrange(layout)
        self._synchronizer.rearrange(layout)

    def estimate(self, window: Window | None, up: Sequence[str], now_s: float) -> Estimate:
        """The window's sources, or a note on why there can be none."""
        time_s = float(window.last_block.frame_times_s.mean()) if window else now_s
        needed = self._layout.nodes_needed
        if window and len(up) >= needed:
            self._synchronizer.update(window, self._solve, up)
        if unplaced := [name for name in up if name in self._layout.unplaced]:
            return Estimate(time_s, len(up), note=unplaced_note(unplaced))
        if window is None or len(up) < needed:
            note = f"Too few nodes for a position: {len(up)} of the {needed} needed."
            return Estimate(time_s, len(up), note=note)
        if trouble := self._synchronizer.why_unsynchronized:
            return Estimate(time_s, len(up), note=f"Synchronising: {trouble}.")
        self._withheld = False
        estimate = self._follower.estimate(window, len(up))
        if self._withheld and not estimate.sources:
            return replace(estimate, note=f"Synchronising: {DRIFTED}.")
        return estimate

    def _recover(self, window: Window) -> Spectra:
        return self._synchronizer.compensate(window, self._solve(window))

    def _locate(self, spectra: Spectra, layout: Layout) -> Finding:
        found = self._method.spatial_solver(spectra, layout)
        sources = tuple(filter(None, map(self._synchronizer.with_clock_error, found.sources)))
        self._withheld |= len(sources) < len(found.sources)
        return replace(found, sources=sources)
