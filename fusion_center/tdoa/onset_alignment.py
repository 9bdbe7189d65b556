"""A sound's arrival at each node by that node's own clock, and what its onsets alone can tell."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from fusion_center.stages import Window
from protocol.arrays import Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiling import CLEAR_RISE, OnsetTiling

INSTANT_FRAMES = 3  # that hold one instant
PEAK_FRAMES = 2  # on each side of a match, that belong to it
LEAST_RISE = float(OnsetTiling.levels[1])
CLAP_BANDS = 0.55  # of the bands rise at once in a clap; in 99 blocks of speech in 100, fewer do
MOST_SHIFT_S = 0.28  # between two sound cards' delays; under half the time between quick claps
RHYTHM = 1.6  # a match no better than this against another shift may be the next beat
SOME_ALIKE = 0.12  # the least correlation of two recordings that overlap in part
MATCH_DEVIATIONS = 5.0  # of that correlation over all shifts
TOGETHER = 0.85  # a rhythm matches at many shifts: no shift wins if it comes this near to the best
ALIKE = 0.3  # the correlation of two channels' onsets when they hear one sound


@dataclass(frozen=True, eq=False)
class Sound:
    """Node `names[i]` heard it at one of `choices_s[i]` on `clocks[i]`, most likely the first.

    Those times share an unknown term. `time_s` is on the timeline, and rough.
    """

    time_s: float
    names: tuple[str, ...]
    clocks: tuple[int, ...]
    choices_s: Floats
    is_clap: bool = False

    def without(self, names: Collection[str]) -> Self:
        kept = [name not in names for name in self.names]
        left, clocks = tuple(compress(self.names, kept)), tuple(compress(self.clocks, kept))
        return replace(self, names=left, clocks=clocks, choices_s=self.choices_s[kept])


def is_clap(window: Window) -> bool:
    """Whether most channels rise in most bands at one instant, each at its own."""
    shares = []
    for rises in _rises(window, CLEAR_RISE).values():
        spans = np.lib.stride_tricks.sliding_window_view(rises, INSTANT_FRAMES, axis=0)
        shares.append(spans.any(axis=2).mean(axis=1).max())
    return bool(shares) and bool(np.median(shares) > CLAP_BANDS)


def rough_delays(window: Window) -> dict[int, float]:
    """How much later each channel's onsets come than the busiest one's, to about 10 ms.

    Phases tell a delay only within a frame; this tells which frame.
    """
    rises = _rises(window, LEAST_RISE)
    if not rises:
        return {}
    hop_s = window.encoding.hop_samples / SAMPLE_RATE
    reach = int(MOST_SHIFT_S / hop_s) + 1
    busiest = max(rises.values(), key=np.count_nonzero)
    padded = np.pad(busiest, ((reach, reach), (0, 0)))
    shifted = np.lib.stride_tricks.sliding_window_view(padded, window.frames, axis=0)[::-1]
    delays_s = {}
    for channel, own in rises.items():
        shared = np.einsum("sbt,tb->s", shifted, own)
        top = _top(shared)
        own_peak = range(max(top - PEAK_FRAMES, 0), min(top + PEAK_FRAMES + 1, len(shared)))
        rival = np.delete(shared, own_peak).max()
        if shared[top] > max(ALIKE * _most_shared(own, busiest), RHYTHM * rival):
            delays_s[channel] = (top - reach + _lean(shared, top)) * hop_s
    return delays_s


def rough_starts(window: Window) -> dict[int, float]:
    """When each channel began against the busiest, however far apart, where its onsets tell."""
    rises = _rises(window, LEAST_RISE)
    if not rises:
        return {}
    size, hop_s = 2 * window.frames, window.encoding.hop_samples / SAMPLE_RATE
    busiest = max(rises.values(), key=np.count_nonzero)
    reference = np.fft.rfft(busiest - busiest.mean(axis=0), size, axis=0)
    starts_s = {}
    for channel, own in rises.items():
        spectra = np.fft.rfft(own - own.mean(axis=0), size, axis=0)
        shared = np.fft.fftshift(np.fft.irfft(np.sum(reference * spectra.conj(), axis=1), size))
        top, unshifted = _top(shared), window.frames - PEAK_FRAMES
        together = shared[unshifted : unshifted + 2 * PEAK_FRAMES + 1]
        if together.max() > TOGETHER * shared[top]:
            top = unshifted + int(together.argmax())
        least = max(MATCH_DEVIATIONS * shared.std(), SOME_ALIKE * _most_shared(own, busiest))
        if shared[top] > least:
            starts_s[channel] = (top - window.frames + _lean(shared, top)) * hop_s
    return starts_s


def _top(shared: Floats) -> int:
    """The best shift that has a neighbour on each side."""
    return int(shared[1:-1].argmax()) + 1


def _most_shared(one: Floats, other: Floats) -> float:
    return float(np.sqrt(one.sum() * other.sum()))


def _lean(shared: Floats, top: int) -> float:
    """Where between the frames a peak lies."""
    around = shared[top - 1 : top + 2] - np.median(shared)
    return float((around[2] - around[0]) / max(np.abs(around).sum(), 1))


def _rises(window: Window, level: float) -> Mapping[int, Floats]:
    """1 for each tile `(frames, bands)` that rose to this level, by channel."""
    rises = {}
    for channel, tiles in window.tiles.items():
        if len(risen := tiles.numbers[tiles.levels >= level]):
            rises[channel] = np.zeros((window.frames, window.encoding.bands), np.float32)
            rises[channel].flat[risen] = 1
    return rises
