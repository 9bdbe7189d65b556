"""Sharp edges out of quiet, as of a clap or a beep."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from node.selection.stft import bin_power, hann, smoothed, tile_means, transform
from protocol.arrays import Complexes, Flags, Floats
from protocol.codec.encoding import SAMPLE_RATE, Encoding

MS = SAMPLE_RATE // 1000  # samples
BAND_PASS = np.array([1, -1], np.float32).repeat(4)  # 2 to 7 kHz: above most of a room's noise
PAST_MS = 30  # longer than a voice's pitch period, so that its pulses are no edges
AHEAD_MS = 8
FIRST_RISE = 6.0  # of a millisecond's energy over the past's mean: noise seldom does so
LASTING_RISE = 10.0  # the same, of the mean ahead: noise never does
ECHOES_MS = 64  # after an edge, what rises is its echoes
FOOT_MS = 3  # of a sound may come before its edge
SLOPE_MS = 5  # of the gate, at either end
LEAST_SHARE = 1e-6  # of a frame's energy: with less, the gate lies at the very end of the frame

PAST = np.concatenate([np.ones(PAST_MS), [0.0, 0.0]])  # the last millisecond may hold the foot
AHEAD = np.full(AHEAD_MS, 1 / AHEAD_MS)


class GatedFrame(NamedTuple):
    """A frame's bins with only the sound from an edge on, and each band's power had none come."""

    number: int
    spectrum: Complexes
    background: Floats


def find_edges(samples: Floats) -> list[int]:
    """The samples, to a millisecond, at which the energy leaps and stays up. NaN is a gap."""
    count = len(samples) // MS
    passed = samples[: count * MS].reshape(-1, len(BAND_PASS)).dot(BAND_PASS)
    energy = tile_means(passed * passed, MS // len(BAND_PASS)).astype(float)
    known = np.isfinite(energy)
    if np.count_nonzero(known) < count:
        energy[~known] = 0
    past_ms = _past_ms(known.tobytes())
    past = np.correlate(energy, PAST, "full")[:count]
    ahead = np.correlate(energy, AHEAD, "full")[AHEAD_MS - 1 :]
    [lasting] = (ahead * past_ms > LASTING_RISE * past).nonzero()
    edges: list[int] = []
    for at in lasting.tolist():
        doubt = 1 + 2 / past_ms[at]  # a short past may be quiet by chance
        leaps = energy[at] * past_ms[at] > FIRST_RISE * doubt * past[at]
        if leaps and (not edges or at * MS > edges[-1] + ECHOES_MS * MS):
            edges.append(at * MS)
    return edges


@lru_cache(maxsize=2)  # nearly all blocks have no gap
def _past_ms(known: bytes) -> Floats:
    return np.correlate(np.frombuffer(known, bool), PAST, "full")[: len(known)]


def heard_about(samples: Floats, heard: Flags, edge: int) -> tuple[int, Floats]:
    """The run of samples without a gap that holds an edge, and the index of its first."""
    gaps = np.flatnonzero(~heard)
    start = int(gaps[gaps < edge].max(initial=-1)) + 1
    return start, samples[start : gaps[gaps > edge].min(initial=len(samples))]


def frames_holding(edge: int, encoding: Encoding) -> range:
    later = edge // encoding.hop_samples
    return range(max(later - 1, 0), min(later + 1, encoding.block_frames))


def gated_frames(run: Floats, start: int, edge: int, encoding: Encoding) -> list[GatedFrame]:
    """The frames that hold an edge near a gap. `run` holds the block's samples from `start` on.

    The usual fade would dull the direct sound there, and no quiet frame shows what came before.
    """
    size, hop = encoding.frame_samples, encoding.hop_samples
    quiet = run[: max(edge - start - MS, 0)][-size:]
    if len(quiet) < MS:
        return []
    offset = quiet.mean()
    power = bin_power(transform((quiet - offset) * hann(len(quiet)), encoding)) / len(quiet)
    density = smoothed(smoothed(tile_means(power, encoding.tile_bins)))
    frames = []
    for number in frames_holding(edge, encoding):
        times = np.arange(number * hop, number * hop + size) - start
        inward = np.minimum(times - (edge - start) + (FOOT_MS + SLOPE_MS) * MS, len(run) - times)
        ramp = np.clip(inward / (SLOPE_MS * MS), 0, 1) * (times >= 0)
        window = ramp * ramp * (3 - 2 * ramp) * hann(size)
        if (energy := float(window @ window) / 2) > LEAST_SHARE * size:
            frame = ((run.take(times, mode="clip") - offset) * window).astype(np.float32)
            frames.append(GatedFrame(number, transform(frame, encoding), density * energy))
    return frames
