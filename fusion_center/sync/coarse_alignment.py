"""Catches each window's sound on clocks that may still be far apart, and draws those together."""

import math
from collections.abc import Collection
from dataclasses import replace
from statistics import median

from fusion_center.stages import FrequencySolver, Window
from fusion_center.sync.phase_compensation import LATE_S, lateness_s, on_timeline, sound_in
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.onset_alignment import Sound, is_clap, rough_delays
from protocol.layout import Layout

CENTRING = 0.3  # of the way, for each sound: so one wrong arrival does little
FEWEST_ONSETS = 3  # channels, for their median to mean anything


class CoarseAlignment:
    def __init__(self) -> None:
        self._listened_frame = -math.inf
        self._rough_s: dict[int, float] = {}  # by clock, as of the last window

    def observe(
        self,
        lock: SyncState,
        layout: Layout,
        window: Window,
        recover: FrequencySolver,
        in_step: Collection[str] = (),
    ) -> Sound | None:
        """A clap from its own block; any other sound from whole windows that do not overlap."""
        clap = is_clap(window.last_block)
        stretch = window.last_block if clap else window
        if stretch.first_frame < self._listened_frame:
            return None
        self._listened_frame = stretch.first_frame + stretch.frames
        strays_s = _strays_s(lock, layout, window, in_step)
        # Phases repeat with each frame, so a stray could match a whole frame off.
        near = {
            channel: late_s
            for channel, late_s in lateness_s(lock.model, layout, stretch).items()
            if abs(strays_s.get(channel, 0)) < 2 * LATE_S
        }
        sound = sound_in(lock.model, stretch, on_timeline(recover(stretch), near), layout)
        self._bring_closer(lock, {window.packets[c][-1].clock: s for c, s in strays_s.items()})
        if sound and not in_step:
            _centre(lock, sound)
        return sound and replace(sound, is_clap=clap)

    def _bring_closer(self, lock: SyncState, delays_s: dict[int, float]) -> None:
        """Move the cut of a card that is twice found so slow or quick that it shares few frames."""
        running = set(lock.model.clocks.values())
        self._rough_s = {clock: s for clock, s in self._rough_s.items() if clock in running}
        for clock, delay_s in delays_s.items():
            last_s, self._rough_s[clock] = self._rough_s.get(clock, math.inf), delay_s
            mean_s = (delay_s + last_s) / 2
            twice_far_off = abs(delay_s - last_s) < LATE_S < abs(mean_s)
            if twice_far_off and not lock.credit[clock]:
                lock.model.nudge(clock, -mean_s)
                del self._rough_s[clock]


def _centre(lock: SyncState, sound: Sound) -> None:
    """Move each cut towards the sound: in a frame that is cut early, echoes outweigh the rest."""
    arrivals_s = sound.choices_s[:, 0] + lock.model.offsets_s(sound.clocks, sound.time_s)
    for clock, arrival_s in dict(zip(sound.clocks, arrivals_s, strict=True)).items():
        if not lock.credit[clock]:
            lock.model.nudge(clock, CENTRING * (median(arrivals_s) - arrival_s))


def _strays_s(
    lock: SyncState, layout: Layout, window: Window, in_step: Collection[str]
) -> dict[int, float]:
    """How much later than the others' the onsets come in each channel that is not in step."""
    settled = {channel for channel in window.packets if layout.names[channel] in in_step}
    if len(settled) == len(window.packets):
        return {}
    late_s = lateness_s(lock.model, layout, window)
    delays_s = {c: s + late_s[c][-1] for c, s in rough_delays(window).items() if c in late_s}
    if len(delays_s) < FEWEST_ONSETS:
        return {}
    references = (settled & delays_s.keys()) or delays_s.keys()
    usual_s = median(delays_s[channel] for channel in references)
    return {c: delay_s - usual_s for c, delay_s in delays_s.items() if c not in settled}
