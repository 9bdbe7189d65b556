"""Coarse delays between channels, by cross-correlating the onsets that their packets mark."""

from collections.abc import Callable

import numpy as np

from fusion_center.stages import Window
from protocol.arrays import Complexes, Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiling import CLEAR_RISE, OnsetTiling

INSTANT_FRAMES = 3  # that hold one instant
PEAK_FRAMES = 2  # on each side of a correlation peak, that belong to it
LEAST_RISE = float(OnsetTiling.levels[1])
CLAP_BANDS = 0.55  # of the bands rise at once in a clap; in 99 blocks of speech in 100, fewer do
MOST_DELAY_S = 0.28  # between two sound cards; under half the time between quick claps
ONE_SOUND = 0.3  # the least correlation of two channels' onsets when they hear one sound
PEAK_RATIO = 1.6  # a peak no higher than this over the next may be another beat of a rhythm
OVERLAP = 0.12  # the least correlation of two recordings that overlap in part
PEAK_Z = 5.0  # the least z-score of their peak, over all lags
ZERO_LAG_SHARE = 0.85  # a rhythm matches at many lags: zero wins if it comes this near to the best


def is_clap(window: Window) -> bool:
    """Whether most channels rise in most bands at one instant, each at its own."""
    shares = []
    for onsets in _onsets(window, CLEAR_RISE).values():
        spans = np.lib.stride_tricks.sliding_window_view(onsets, INSTANT_FRAMES, axis=0)
        shares.append(spans.any(axis=2).mean(axis=1).max())
    return bool(shares) and bool(np.median(shares) > CLAP_BANDS)


def rough_delays(window: Window) -> dict[int, float]:
    """By channel, how many seconds later its onsets come than the busiest one's, to about 10 ms.

    GCC tells a delay only within a frame; this tells which frame.
    """

    def unrivalled(correlation: Floats, peak: int) -> int | None:
        rival = correlation[abs(np.arange(len(correlation)) - peak) > PEAK_FRAMES].max()
        return peak if correlation[peak] > max(ONE_SOUND, PEAK_RATIO * rival) else None

    reach = int(MOST_DELAY_S * SAMPLE_RATE / window.encoding.hop_samples) + 1
    return _delays_s(window, reach, unrivalled, remove_mean=False)


def rough_starts(window: Window) -> dict[int, float]:
    """By channel, how many seconds after the busiest one its recording began, if it can be told."""

    def significant(correlation: Floats, peak: int) -> int | None:
        # A delay of part of a frame splits a sharp sound's peak between lags. Their sum stays the
        # same, so that another beat of a rhythm cannot win by falling on a whole frame.
        sums = np.convolve(correlation, np.ones(INSTANT_FRAMES), "same")
        near_zero = window.frames + np.arange(-PEAK_FRAMES, PEAK_FRAMES + 1)
        if sums[near_zero].max() > ZERO_LAG_SHARE * sums.max():
            lags = near_zero
        else:
            lags = sums[2:-2].argmax() + 2 + np.arange(-1, 2)
        peak = lags[correlation[lags].argmax()]
        return peak if correlation[peak] > max(OVERLAP, PEAK_Z * correlation.std()) else None

    delays_s = _delays_s(window, window.frames, significant, remove_mean=True)
    return {channel: -delay_s for channel, delay_s in delays_s.items()}


def _delays_s(
    window: Window, reach: int, choose: Callable[[Floats, int], int | None], *, remove_mean: bool
) -> dict[int, float]:
    """Correlate each channel with the busiest, over ± `reach` frames.

    `choose` gets the normalised correlation and its highest peak, and gives the peak to use.
    """
    onsets, size, delays_s = _onsets(window, LEAST_RISE), window.frames + reach, {}

    def spectra(own: Floats) -> Complexes:
        return np.fft.rfft(own - remove_mean * own.mean(axis=0), size, axis=0)

    busiest = max(onsets.values(), key=np.count_nonzero, default=np.zeros((1, 1)))
    reference = spectra(busiest).conj()
    for channel, own in onsets.items():
        circular = np.fft.irfft(np.sum(spectra(own) * reference, axis=1), size)
        counts = circular[np.arange(-reach, reach + 1)].round(3)  # so that equal counts tie
        peak = choose(counts / np.sqrt(own.sum() * busiest.sum()), int(counts[1:-1].argmax()) + 1)
        if peak is not None:
            around = counts[peak - 1 : peak + 2] - np.median(counts)
            lag = peak - reach + (around[2] - around[0]) / max(np.abs(around).sum(), 1)  # centroid
            delays_s[channel] = float(lag) * window.encoding.hop_samples / SAMPLE_RATE
    return delays_s


def _onsets(window: Window, level: float) -> dict[int, Floats]:
    """1 for each tile `(frames, bands)` that rose to this level, by channel."""
    onsets: dict[int, Floats] = {}
    for channel, tiles in window.tiles.items():
        if len(risen := tiles.numbers[tiles.levels >= level]):
            onsets[channel] = np.zeros((window.frames, window.encoding.bands), np.float32)
            onsets[channel].flat[risen] = 1
    return onsets
