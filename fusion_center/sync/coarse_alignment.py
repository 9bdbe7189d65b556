"""Observes each window's sound on clocks that may still be far apart, and draws those together."""

import math
from collections.abc import Collection
from dataclasses import replace
from statistics import median

import numpy as np

from fusion_center.localization.gcc import Correlations
from fusion_center.stages import FrequencySolver, Spectra, Window
from fusion_center.sync.clock_model import ClockModel
from fusion_center.sync.phase_compensation import LATE_S, compensated, lateness_s
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.estimation import FEWEST_CHANNELS, find_delays
from fusion_center.tdoa.observations import Observation
from fusion_center.tdoa.onset_alignment import INSTANT_FRAMES, is_clap, rough_delays
from protocol.layout import Layout

CENTRING = 0.3  # of the way, for each sound: so one wrong arrival does little
UNKNOWN_SPACING_M = 4.0  # taken to lie between microphones that have no position yet


class CoarseAlignment:
    def __init__(self) -> None:
        self._next_frame = -math.inf
        self._last_delays_s: dict[int, float] = {}  # of the onsets, by clock

    def is_due(self, window: Window) -> bool:
        """Whether none of this window's sound has been observed."""
        return window.first_frame >= self._next_frame

    def observe(
        self,
        state: SyncState,
        layout: Layout,
        window: Window,
        recover: FrequencySolver,
        synchronized: Collection[str] = (),
    ) -> Observation | None:
        """A clap from its own block; any other sound from whole windows that do not overlap."""
        model, clap = state.model, is_clap(window.last_block)
        stretch = window.last_block if clap else window
        if stretch.first_frame < self._next_frame:
            return None
        self._next_frame = stretch.first_frame + stretch.frames
        delays_s = _onset_delays_s(model, layout, window, synchronized)
        # Phases repeat with each frame, so a channel that is far off could match a whole frame off.
        late_s = lateness_s(model, layout, stretch)
        near_s = {c: late for c, late in late_s.items() if abs(delays_s.get(c, 0)) < 2 * LATE_S}
        sound = _strongest_sound(model, stretch, compensated(recover(stretch), near_s), layout)
        self._correct(state, {window.packets[c][-1].clock: s for c, s in delays_s.items()})
        if sound and not synchronized:  # in a frame that starts early, echoes outweigh the rest
            arrivals_s = sound.candidates_s[:, 0] + model.offsets_s(sound.clocks, sound.time_s)
            for clock, arrival_s in dict(zip(sound.clocks, arrivals_s, strict=True)).items():
                if not state.scores[clock]:
                    model.shift_capture(clock, CENTRING * (median(arrivals_s) - arrival_s))
        return sound and replace(sound, is_clap=clap)

    def _correct(self, state: SyncState, delays_s: dict[int, float]) -> None:
        """Shift a clock that is twice found so far off that it shares few frames with the rest."""
        lasts_s = {c: s for c, s in self._last_delays_s.items() if state.model.nodes_on(c)}
        self._last_delays_s = lasts_s | delays_s
        for clock, delay_s in delays_s.items():
            last_s = lasts_s.get(clock, math.inf)
            mean_s = (delay_s + last_s) / 2
            if abs(delay_s - last_s) < LATE_S < abs(mean_s) and not state.scores[clock]:
                state.model.shift_capture(clock, -mean_s)
                del self._last_delays_s[clock]


def _onset_delays_s(
    model: ClockModel, layout: Layout, window: Window, synchronized: Collection[str]
) -> dict[int, float]:
    """How much later than the others' the onsets come in each channel that is not synchronised."""
    settled = {channel for channel in window.packets if layout.names[channel] in synchronized}
    if len(settled) == len(window.packets):
        return {}
    late_s = lateness_s(model, layout, window)
    delays_s = {c: s + late_s[c][-1] for c, s in rough_delays(window).items() if c in late_s}
    if len(delays_s) < FEWEST_CHANNELS:
        return {}
    usual_s = median(delays_s[channel] for channel in (settled & delays_s.keys()) or delays_s)
    return {c: delay_s - usual_s for c, delay_s in delays_s.items() if c not in settled}


def _strongest_sound(
    model: ClockModel, window: Window, spectra: Spectra, layout: Layout
) -> Observation | None:
    """Its arrivals on the nodes' own clocks, from coefficients that `model` has compensated."""
    if len(spectra.channels) < FEWEST_CHANNELS or not spectra.values.any():
        return None
    microphones = layout.microphones[spectra.channels]
    if layout.unplaced.intersection(layout.names[c] for c in spectra.channels):
        # only the distances matter, so a simplex stands in
        microphones = np.eye(len(microphones)) * UNKNOWN_SPACING_M / np.sqrt(2)
    parts = spectra.values.view(spectra.values.real.dtype)
    power = np.einsum("ctf,ctf->t", parts, parts).astype(float)
    onset = int(np.convolve(power, np.ones(INSTANT_FRAMES), "valid").argmax())
    frames, instant = slice(None), slice(onset, onset + INSTANT_FRAMES)
    found, brief = (
        find_delays(Correlations.of(values, window.encoding, microphones, layout.speed_of_sound))
        for values in (spectra.values, spectra.values[:, instant])
    )
    # All the frames tell most of a still source, but mix the positions of one that walks.
    if brief and not (found and found.agrees_with(brief)):
        found, frames = brief, instant
    if found is None:
        return None
    time_s = float(np.average(window.frame_times_s[frames], weights=power[frames] ** 2))
    names = tuple(layout.names[channel] for channel in spectra.channels[found.rows])
    clocks = tuple(model.clocks[name] for name in names)
    offsets_s = model.offsets_s(clocks, time_s)
    return Observation(time_s, names, clocks, found.candidates_s - offsets_s[:, None])
