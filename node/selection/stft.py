"""A block's short-time Fourier transform (STFT), and its power by bin and by tile."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from node.selection.precedence import SILENT_POWER, emphasise_onsets
from protocol.arrays import Complexes, Flags, Floats
from protocol.codec.encoding import Encoding

# A band whose noise is under this share of the upper quartile's was filtered out, as in a file at
# 8 kHz. What rises there is the window's leakage, which is at one time in all channels.
EMPTY_BAND = 1e-3
FADE_SAMPLES = 1200  # 25 ms: a sharper cut is a click that every node hears at the same time

FADE = np.sin(np.linspace(0, np.pi / 2, FADE_SAMPLES, dtype=np.float32)) ** 2


@lru_cache(maxsize=8)
def hann(samples: int) -> Floats:
    """The periodic window, scaled so that the bins' powers add up to the mean square."""
    window = np.hanning(samples + 1)[:-1]
    return np.asarray(window / np.sqrt(np.mean(window**2) / 2), np.float32)


def stft(samples: Floats, heard: Flags | None, encoding: Encoding) -> Complexes:
    """`(frames, bins)`, with zeros for the samples that were not heard. With None, all were."""
    samples, fade = (samples, None) if heard is None else _faded(samples, heard)
    if encoding.emphasis:
        samples = emphasise_onsets(samples, fade, encoding.limits_hz[1])
    return plain_stft(samples, encoding)


def plain_stft(samples: Floats, encoding: Encoding) -> Complexes:
    """The same, of the samples as they are."""
    samples = np.ascontiguousarray(samples)
    size, hop, step = encoding.frame_samples, encoding.hop_samples, samples.itemsize
    shape = len(samples) // hop - 1, size
    frames: Floats = np.ndarray(shape, samples.dtype, samples, strides=(hop * step, step))
    return transform(frames * hann(size), encoding).copy()


def transform(windowed: Floats, encoding: Encoding) -> Complexes:
    """The bins that tiles cover, of samples `(..., at most a frame)`."""
    return np.fft.rfft(windowed, encoding.frame_samples, norm="forward")[..., encoding.bins]


def bin_power(spectra: Complexes) -> Floats:
    power = np.abs(spectra)
    power *= power
    power += SILENT_POWER
    return smoothed(power)


def tile_means(values: Floats, bins: int) -> Floats:
    """From `(..., bands * bins)` to `(..., bands)`."""
    means: Floats = values.reshape(-1, bins).dot(mean_weights(bins))
    return means.reshape(*values.shape[:-1], -1)


@lru_cache(maxsize=8)
def mean_weights(count: int) -> Floats:
    """A product with these is several times quicker than `mean` along a short axis."""
    return np.full(count, 1 / count, np.float32)


def smoothed(values: Floats) -> Floats:
    """Each value with half of each neighbour in frequency, the last axis."""
    padded = np.concatenate([values[..., :1], values, values[..., -1:]], axis=-1)
    flat = padded.ravel()  # one long pass is quicker than one for each row
    pairs = flat[1:] + flat[:-1]
    np.add(pairs[1:], pairs[:-1], out=flat[:-2])
    return padded[..., :-2] * 0.25


def _faded(samples: Floats, heard: Flags) -> tuple[Floats, Floats]:
    """Zeros for what was not heard, with a fade on either side; and the gain of that."""
    centred, gains = np.zeros((2, len(samples)), samples.dtype)
    edges = [0, *((heard[1:] != heard[:-1]).nonzero()[0] + 1).tolist(), len(samples)]
    for start, stop in pairwise(edges):
        if heard[start]:
            centred[start:stop] = samples[start:stop] - samples[start:stop].mean()
            run, fade = gains[start:stop], FADE[: stop - start]
            run[:] = 1
            if start:
                run[: len(fade)] *= fade
            if stop < len(samples):
                run[::-1][: len(fade)] *= fade
    return centred * gains, gains
