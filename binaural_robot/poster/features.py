"""The poster's binaural front end: ITD, ILD and coherence, averaged over gammatone bands."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from protocol.arrays import Floats
from protocol.head import EAR_RATE

BANDS = 32
BAND_HZ = (80.0, 5000.0)
FRAME_SAMPLES = 400  # 25 ms
HOP_SAMPLES = 160
FFT_SIZE = 512
BINS = 208  # to 6.5 kHz, past the highest band's skirt
LAGS = np.arange(-16, 17)  # ±1 ms
ABOVE_NOISE = 10.0  # 10 dB
FEWEST_BANDS = 8  # above the noise, for their mean to tell anything
TINY = 1e-20  # keeps silence from dividing by zero
# Glasberg and Moore's equivalent rectangular bandwidth is ERB_HZ · (1 + ERB_PER_HZ · f).
ERB_HZ, ERB_PER_HZ = 24.7, 0.00437
GAMMATONE_ERBS = 1.019  # the width of a fourth-order filter
WINDOW = np.hanning(FRAME_SAMPLES).astype(np.float32)


def features(audio: Floats, noise_rms: float) -> Floats | None:
    """ITD in ms, ILD in dB, both positive to the left, and coherence; None if too little sounds.

    The filters are applied to each frame's spectrum, which gives the same band correlations.
    """
    frames = sliding_window_view(audio, FRAME_SAMPLES, axis=1)[:, ::HOP_SAMPLES]
    left, right = np.fft.rfft(frames * WINDOW, FFT_SIZE)[..., :BINS].astype(np.complex64)
    gains, to_lags = _filters()
    powers = np.abs([left, right]) ** 2 @ gains
    heard = powers.mean(axis=0) > ABOVE_NOISE * noise_rms**2 * (WINDOW @ WINDOW) * gains.sum(axis=0)
    if np.count_nonzero(heard.any(axis=0)) < FEWEST_BANDS:
        return None
    correlations = (left * right.conj()).view(np.float32) @ to_lags
    correlations = correlations.reshape(*heard.shape, len(LAGS))[heard]
    left_power, right_power = powers[:, heard] + TINY
    tops = correlations[:, 1:-1].argmax(axis=1) + 1
    before, top, after = (correlations[np.arange(len(tops)), tops + step] for step in (-1, 0, 1))
    offset = ((before - after) / np.minimum(2 * (before - 2 * top + after), -TINY)).clip(-1, 1)
    itds_ms = (LAGS[tops] + offset) * 1000 / EAR_RATE
    coherences = top / np.sqrt(left_power * right_power)
    cues = itds_ms, 10 * np.log10(left_power / right_power), coherences
    return np.array([cue.mean() for cue in cues])


@cache
def _filters() -> tuple[Floats, Floats]:
    """Fourth-order gammatones' power gains `(bins, bands)`, and the same turned to each lag."""
    low, high = np.log(1 + ERB_PER_HZ * np.array(BAND_HZ))  # even steps on the ERB scale
    centres_hz = (np.exp(np.linspace(low, high, BANDS)) - 1) / ERB_PER_HZ
    widths_hz = GAMMATONE_ERBS * ERB_HZ * (1 + ERB_PER_HZ * centres_hz)
    hz = np.fft.rfftfreq(FFT_SIZE, 1 / EAR_RATE)[:BINS, None]
    gains = (1 + ((hz - centres_hz) / widths_hz) ** 2) ** -4
    phases = 2 * np.pi * hz * LAGS / EAR_RATE
    turned = gains[:, None, :, None] * np.stack([np.cos(phases), np.sin(phases)], 1)[:, :, None]
    return gains.astype(np.float32), turned.reshape(2 * BINS, -1).astype(np.float32)
