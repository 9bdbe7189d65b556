"""A block's short-time Fourier transform (STFT), and its power by bin and by tile."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from protocol.arrays import Complexes, Flags, Floats
from protocol.codec.encoding import Encoding

FADE_SAMPLES = 1200  # 25 ms: a sharper cut is a click that every node hears at the same time
SILENT_POWER = 1e-24  # added to each bin, so that a channel of zeros divides

FADE = np.sin(np.linspace(0, np.pi / 2, FADE_SAMPLES, dtype=np.float32)) ** 2


@lru_cache(maxsize=8)
def hann(samples: int) -> Floats:
    """The periodic window, scaled so that the bins' powers add up to the mean square."""
    window = np.hanning(samples + 1)[:-1]
    return np.asarray(window / np.sqrt(np.mean(window**2) / 2), np.float32)


def stft(samples: Floats, heard: Flags, encoding: Encoding) -> Complexes:
    """`(frames, bins)`, with zeros for the samples that were not heard."""
    halves = _faded(samples, heard).reshape(-1, encoding.hop_samples)
    frames = np.concatenate([halves[:-1], halves[1:]], axis=1)
    frames *= hann(encoding.frame_samples)
    return transform(frames, encoding).copy()


def transform(windowed: Floats, encoding: Encoding) -> Complexes:
    """The bins that tiles cover, of samples `(..., at most a frame)`."""
    return np.fft.rfft(windowed, encoding.frame_samples, norm="forward")[..., encoding.bins]


def bin_power(spectra: Complexes) -> Floats:
    return smoothed(np.abs(spectra) ** 2 + np.float32(SILENT_POWER))


def tile_means(values: Floats, bins: int) -> Floats:
    """From `(..., bands * bins)` to `(..., bands)`."""
    means = values.reshape(-1, bins) @ np.full(bins, 1 / bins, np.float32)
    return np.asarray(means.reshape(*values.shape[:-1], -1))


def smoothed(values: Floats) -> Floats:
    """Each value with half of each neighbour in frequency, the last axis."""
    padded = np.concatenate([values[..., :1], values, values[..., -1:]], axis=-1)
    pairs = padded[..., 1:] + padded[..., :-1]
    return np.asarray((pairs[..., 1:] + pairs[..., :-1]) * np.float32(0.25))


def _faded(samples: Floats, heard: Flags) -> Floats:
    """Zeros for what was not heard, with a fade on either side."""
    if heard.all():
        return samples
    faded = np.zeros_like(samples)
    edges = [0, *np.flatnonzero(heard[1:] != heard[:-1]) + 1, len(samples)]
    for start, stop in pairwise(edges):
        if heard[start]:
            run = faded[start:stop]
            np.subtract(samples[start:stop], samples[start:stop].mean(), out=run)
            fade = FADE[: len(run)]
            run[: len(fade)] *= fade if start else 1
            run[::-1][: len(fade)] *= fade if stop < len(samples) else 1
    return faded
