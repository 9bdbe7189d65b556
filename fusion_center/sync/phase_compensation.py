"""Removes what is left of each clock's offset from its STFT coefficients, by a phase ramp."""

from dataclasses import replace

import numpy as np

from fusion_center.stages import Spectra, Window
from fusion_center.sync.clock_model import ClockModel
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout

LATE_S = 0.016  # a frame that starts further from the others shares too little of their sound
ALIKE_S = 1e-7  # channels that differ less need no compensation


def lateness_s(model: ClockModel, layout: Layout, window: Window) -> dict[int, Floats]:
    """By channel, how much later than its time on the timeline each frame was captured."""
    encoding, frames_s = window.encoding, window.frame_times_s
    late_s: dict[int, Floats] = {}
    for channel, packets in window.packets.items():
        if packets[-1].clock != model.clocks.get(layout.names[channel]):
            continue
        late = late_s[channel] = np.empty(window.frames)
        for packet in packets:  # each holds from its block on, and the first from the start
            first = packet.block * encoding.block_frames - window.first_frame
            frames = slice(0 if packet is packets[0] else first, None)
            start_s, drift = packet.block * encoding.block_s, model.drift(packet.clock)
            captured_s = model.time_of(packet.clock, packet.first_sample / SAMPLE_RATE)
            late[frames] = captured_s - start_s + drift * (frames_s[frames] - start_s)
    return late_s


def compensated(spectra: Spectra, late_s: dict[int, Floats]) -> Spectra:
    """These channels alone, each frame times exp(−2πi f · lateness)."""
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
    ramps = np.empty(angles.shape, np.complex64)
    ramps.real, ramps.imag = np.cos(angles), np.sin(angles)
    return replace(spectra, values=spectra.values * ramps)
