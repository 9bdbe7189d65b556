"""Turns each band up as it rises and down as it decays, much as the ear's precedence effect does.

A frame of the STFT is 64 ms long, and holds the echoes of an onset along with its direct sound.
This gain follows the sound in steps of 8 ms. It is real, so it delays nothing.
"""

import math
from functools import lru_cache

import numpy as np

from protocol.arrays import Floats, gaussian_kernel, running_maximum
from protocol.codec.encoding import SAMPLE_RATE

HOP = 384  # samples: 8 ms, in frames of twice that
BAND_HZ = 180.0  # the standard deviation of a band: wider than a voice's harmonics lie apart
MEMORY_S = 0.010  # the time constant of the past, about when the first echoes come
LONGEST_MEMORY_S = 0.035  # so that the gain is back before the STFT's next frame
MOST_GAIN = 5.0  # of a sound out of silence, over a steady one's
LEAST_GAIN = 0.4  # with less, the noise would seem to rise as it comes back after a click
PEAK_FRAMES = 2  # to either side: a stretch that holds a pulse of the mains' buzz
FLOOR_RATIO = 2.4  # over a band's lowest such peak: noise and hum stay under it, and unchanged
OWN_SHARE = 1e-3  # of a frame in its own past, which is all that the first one has
SILENT_POWER = 1e-24  # added to each bin, so that a channel of zeros divides

PAST_WEIGHT = (MOST_GAIN - 1) / (1 - LEAST_GAIN)  # so that a steady sound's gain is 1
BIN_HZ = SAMPLE_RATE / (2 * HOP)
WINDOW = np.hanning(2 * HOP + 1)[:-1].astype(np.float32)
DC_BINS = 2  # to which that window spreads a converter's offset, and most rumble


def emphasise_onsets(samples: Floats, fade: Floats | None, highest_hz: float) -> Floats:
    """A steady sound passes unchanged. The `fade` that the samples have had is no onset."""
    spectra = np.fft.rfft(_frames(samples) * WINDOW, norm="forward")
    heard = np.ones(len(spectra)) if fade is None else _frames(fade**2) @ WINDOW / HOP
    bins = math.ceil(highest_hz / BIN_HZ) + 1
    spectra[:, :DC_BINS] = spectra[:, bins:] = 0
    spectra[:, :bins] *= _gains(np.square(np.abs(spectra[:, :bins])), heard.astype(np.float32)) - 1
    added = np.fft.irfft(spectra, norm="forward")
    emphasised = samples.copy()
    hops = emphasised[: (len(added) + 1) * HOP].reshape(-1, HOP)
    hops[:-1] += added[:, :HOP]
    hops[1:] += added[:, HOP:]
    return emphasised


def band_sums(power: Floats) -> Floats:
    """The power in the band about each bin of `(frames, bins)`."""
    return np.asarray(power @ gaussian_kernel(power.shape[1], BAND_HZ / BIN_HZ, 3))


def _gains(power: Floats, heard: Floats) -> Floats:
    """Of `(frames, bins)`, given the share of each frame that was heard."""
    power = band_sums(power)
    past = _memory(heard.tobytes()) @ power
    peaks = running_maximum(power.T, PEAK_FRAMES)[:, heard >= heard.max() / 2]
    floor = FLOOR_RATIO * peaks.min(axis=1) + SILENT_POWER
    power, past = np.maximum(power, floor), np.maximum(past * heard[:, None], floor)
    return np.asarray(LEAST_GAIN + (MOST_GAIN - LEAST_GAIN) * power / (power + PAST_WEIGHT * past))


def _frames(samples: Floats) -> Floats:
    return np.lib.stride_tricks.sliding_window_view(samples, 2 * HOP)[::HOP]


@lru_cache(maxsize=2)  # nearly all blocks have no gap
def _memory(shares: bytes) -> Floats:
    """Averages the power before each frame, and makes up for the shares that were not heard."""
    heard = np.frombuffer(shares, np.float32) + OWN_SHARE
    ages_s = np.subtract.outer(np.arange(len(heard)), np.arange(len(heard))) * HOP / SAMPLE_RATE
    weights = np.exp(-np.abs(ages_s) / MEMORY_S) * ((ages_s > 0) & (ages_s < LONGEST_MEMORY_S))
    weights += OWN_SHARE * np.eye(len(heard))
    return np.asarray(weights / (weights @ heard)[:, None], np.float32)
