"""Picks and weights the tiles in which the sound just rose, for those hold the direct path."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from protocol.arrays import Floats
from protocol.encoding import Encoding
from protocol.matrix import bin_signs
from protocol.tiles import Tiles

FADE_SAMPLES = 1200


class Onsets:
    def __init__(self, encoding: Encoding, stream: int) -> None:
        self._encoding = encoding
        self._signs = bin_signs(encoding, stream).ravel()
        self._window = np.hanning(encoding.frame_samples + 1)[:-1].astype(np.float32)
        self._previous: Floats | None = None

    def __call__(self, samples: Floats) -> Tiles:
        encoding = self._encoding
        frames = sliding_window_view(_fade_gaps(samples), encoding.frame_samples)
        spectra = np.fft.rfft(frames[:: encoding.hop_samples] * self._window)[:, encoding.bins]
        power = np.abs(spectra) ** 2 + 1e-20
        smooth = power.copy()
        smooth[:, 1:] += power[:, :-1]
        smooth[:, :-1] += power[:, 1:]
        shape = (-1, encoding.bands, encoding.tile_bins)
        floor = np.quantile(smooth.reshape(shape).mean(axis=2), 0.1, axis=0)
        first = np.median(smooth, axis=0) if self._previous is None else self._previous
        before = np.vstack([first, smooth[:-1]]) + np.repeat(floor, encoding.tile_bins)
        self._previous = smooth[-1]
        rise = smooth / before
        scores = np.log1p(rise).reshape(shape).mean(axis=2)
        priority = scores * encoding.frequencies_hz[:: encoding.tile_bins] ** -0.2
        numbers = np.flatnonzero((scores > 0.75) & (scores.max() > 1.4))
        numbers = numbers[np.argsort(-priority.ravel()[numbers])]
        weighted = spectra / np.sqrt(power) * np.maximum(1 - 1 / rise, 0.05) * self._signs
        values = weighted.astype(np.complex64).view(np.float32).reshape(-1, encoding.columns)
        return Tiles(numbers, np.sqrt(scores.ravel()[numbers]), values[numbers])


def _fade_gaps(samples: Floats) -> Floats:
    """Fade into and out of what was not heard: an edge would sound like a click."""
    absent = ~np.isfinite(samples)
    if not absent.any():
        return samples
    index = np.arange(len(samples), dtype=np.float32)
    since = index - np.maximum.accumulate(np.where(absent, index, -np.inf))
    until = np.minimum.accumulate(np.where(absent, index, np.inf)[::-1])[::-1] - index
    ramp = np.minimum(np.minimum(since, until) / FADE_SAMPLES, 1)
    centred = np.where(absent, 0, samples - samples[~absent].mean())
    return np.asarray(centred * np.sin(np.pi / 2 * ramp) ** 2)
