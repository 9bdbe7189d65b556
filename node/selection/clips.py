"""A recording of under half a second, such as a clip of 0.1 s.

It holds too few of the STFT's frames to compare one with the last, and too little quiet to show the
noise. So short frames judge where it rises, and only what rises goes into the long ones.
"""

import numpy as np

from node.selection.precedence import BIN_HZ, DC_BINS, HOP, SILENT_POWER, WINDOW, band_sums
from node.selection.stft import EMPTY_BAND, plain_stft
from protocol.arrays import Complexes, Flags, Floats
from protocol.codec.encoding import BLOCK_SAMPLES, SAMPLE_RATE, Encoding

OVERLAP = 4  # frames that hold each sample, so that one of them meets any onset well
STEP = len(WINDOW) // OVERLAP
MEMORY_S = 0.015  # the time constant of the past, about when the first echoes come
HALF_RISE = 3.0  # of the power over its past, at which a band has half its weight
LEAST_WEIGHT = 0.05  # of a band that decays
NOISE_QUANTILE = 0.2  # of the bands hold nothing but the room's noise, which is taken to be pink
HALF_SNR = 2.0  # at which a band has half its weight


def is_clip(samples: Floats, heard: Flags) -> bool:
    """Whether a stream's first block holds all of it, and that is short but gives one frame."""
    is_short = not heard[-1] and len(WINDOW) <= np.count_nonzero(heard) < BLOCK_SAMPLES
    return bool(is_short and np.ptp(samples[heard]) > 0)


def risen_spectra(samples: Floats, heard: Flags, encoding: Encoding) -> Complexes:
    """The STFT of what rises in the samples that were heard."""
    risen = np.zeros_like(samples)
    risen[heard] = _rises(samples[heard], encoding.limits_hz)
    return plain_stft(risen, encoding)


def _rises(samples: Floats, limits_hz: tuple[float, float]) -> Floats:
    """The samples, whitened, with a weight of 1 where a band clearly rises and near 0 elsewhere."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, len(WINDOW))[::STEP]
    spectra = np.fft.rfft((frames - samples.mean()) * WINDOW, norm="forward")
    spectra = spectra[:, : round(limits_hz[1] / BIN_HZ) + 1]
    spectra[:, :DC_BINS] = 0
    power = band_sums(np.abs(spectra) ** 2) + SILENT_POWER
    gains = _weights(power, int(limits_hz[0] / BIN_HZ)) / np.sqrt(power)
    parts = np.fft.irfft(spectra * gains, len(WINDOW), norm="forward") * WINDOW
    places = STEP * np.arange(len(parts))[:, None] + np.arange(len(WINDOW))
    return np.asarray(np.bincount(places.ravel(), parts.ravel(), len(samples)), np.float32)


def _weights(power: Floats, lowest: int) -> Floats:
    """Of `(frames, bins)`, of which those from the `lowest` on are sent."""
    ages = np.subtract.outer(np.arange(len(power)), np.arange(len(power))) * STEP
    memory = np.exp(-np.abs(ages) / (MEMORY_S * SAMPLE_RATE)) * (ages >= HOP)
    memory += np.diag(~memory.any(axis=1))  # with no past, a frame has not risen
    rise = power / (memory @ power) * memory.sum(axis=1, keepdims=True)
    pink = 1 / np.arange(power.shape[1]).clip(DC_BINS)
    quiet, loud = np.quantile((power.mean(axis=0) / pink)[lowest:], [NOISE_QUANTILE, 0.75])
    noise = max(quiet, EMPTY_BAND * loud) * pink
    risen = LEAST_WEIGHT + (1 - LEAST_WEIGHT) * rise**2 / (rise**2 + HALF_RISE**2)
    return np.asarray(risen * power / (power + HALF_SNR * noise))
