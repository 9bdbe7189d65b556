"""Puts a window's coefficients on the timeline, and reads a sound's arrivals from them."""

from dataclasses import replace

import numpy as np

from fusion_center.localization.gcc import Correlations
from fusion_center.stages import Spectra, Window
from fusion_center.sync.clock_model import ClockModel
from fusion_center.tdoa.estimation import FEWEST_CHANNELS, find_delays
from fusion_center.tdoa.onset_alignment import INSTANT_FRAMES, Sound
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout

LATE_S = 0.016  # a frame cut further from the others shares too little of their sound
UNPLACED_M = 4.0  # taken to lie between microphones that have no place yet
ALIKE_S = 1e-7  # channels cut this alike need no turning


def lateness_s(model: ClockModel, layout: Layout, window: Window) -> dict[int, Floats]:
    """How much later than its place on the timeline each frame was captured, by channel."""
    return {
        channel: _lateness_s(model, window, channel)
        for channel, packets in window.packets.items()
        if packets[-1].clock == model.clocks.get(layout.names[channel])
    }


def _lateness_s(model: ClockModel, window: Window, channel: int) -> Floats:
    encoding, packets = window.encoding, window.packets[channel]
    frames_s = window.frame_times_s
    late_s = np.empty(window.frames)
    for packet in packets:  # each holds from its block on, and the first from the start
        first = packet.block * encoding.block_frames - window.first_frame
        start_s = packet.block * encoding.block_s
        captured_s = model.time_of(packet.clock, packet.first_sample / SAMPLE_RATE)
        frames = slice(0 if packet is packets[0] else first, None)
        drift = model.drift(packet.clock)
        late_s[frames] = captured_s - start_s + drift * (frames_s[frames] - start_s)
    return late_s


def on_timeline(spectra: Spectra, late_s: dict[int, Floats]) -> Spectra:
    """These channels alone, each frame's phases turned as if it had been cut on time."""
    rows = np.flatnonzero([channel in late_s for channel in spectra.channels])
    if len(rows) < len(spectra.channels):
        spectra = replace(spectra, channels=spectra.channels[rows], values=spectra.values[rows])
    late = np.array([late_s[channel] for channel in spectra.channels])
    if not len(rows) or np.ptp(late, axis=0).max() < ALIKE_S:
        return spectra
    late -= np.median(late, axis=0)
    if spectra.values.shape[1] != late.shape[1]:  # a solver that picks its own frames
        late = late[:, -1:]
    angles = late.astype(np.float32)[..., None] * np.float32(-2 * np.pi * spectra.frequencies_hz)
    turns = np.empty(angles.shape, np.complex64)
    turns.real, turns.imag = np.cos(angles), np.sin(angles)
    return replace(spectra, values=spectra.values * turns)


def sound_in(model: ClockModel, window: Window, spectra: Spectra, layout: Layout) -> Sound | None:
    """The strongest sound in coefficients that `model` has put on the timeline."""
    if len(spectra.channels) < FEWEST_CHANNELS or not spectra.values.any():
        return None
    places = layout.microphones[spectra.channels]
    if layout.unplaced:  # only the distances matter, so a simplex stands in
        places = np.eye(len(places)) * UNPLACED_M / np.sqrt(2)
    parts = spectra.values.view(spectra.values.real.dtype)
    power = np.einsum("ctf,ctf->t", parts, parts).astype(float)
    onset = int(np.convolve(power, np.ones(INSTANT_FRAMES), "valid").argmax())
    instant = slice(onset, onset + INSTANT_FRAMES)
    whole, brief = (
        find_delays(Correlations.of(values, window.encoding, places, layout.speed_of_sound))
        for values in (spectra.values, spectra.values[:, instant])
    )
    # All the frames tell most of a still source, but mix the places of one that walks.
    found, frames = whole, slice(None)
    if brief and not (whole and whole.agrees_with(brief)):
        found, frames = brief, instant
    if found is None:
        return None
    time_s = float(np.average(window.frame_times_s[frames], weights=power[frames] ** 2))
    channels = spectra.channels[found.rows]
    clocks = tuple(window.packets[channel][-1].clock for channel in channels)
    offsets_s = model.offsets_s(clocks, time_s)
    names = tuple(layout.names[channel] for channel in channels)
    return Sound(time_s, names, clocks, found.choices_s - offsets_s[:, None])
