"""The baseline for accuracy: SRP-PHAT on raw audio, with its bins weighted by onset.

The direct sound comes first, so it dominates the bins that rise over the sound just before them:
the precedence effect, as in Huang, Ohnishi and Sugie, "Sound localization in reverberant
environment based on the model of the precedence effect", IEEE Trans. Instrum. Meas. 46 (1997).
The constants gave the most hits in a search over furnished rooms and noisy offices.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from protocol.arrays import Floats, running_maximum
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout
from sonomesh.studies.baselines.srp_phat import highest_power, longest_lag

HOP = 64  # frames of 2.7 ms, which end before most first echoes
WINDOW = np.sqrt(signal.get_window("hann", 2 * HOP)).astype(np.float32)
MEMORY_S = 0.008  # the time constant of the earlier sound's power
RISE = 2.0  # a bin counts if its power is this many times the earlier sound's
BAND_HZ = (100.0, 10_000.0)
BLUR_M = 0.007  # σ of the smoothing of each correlation
TOLERANCE_M = 0.05  # each pair gives its best within this, as the tape may be that far off
EXACT_SHARE = 0.2  # and this much of its value at the very lag, so that a peak has a top
TINY = 1e-30  # keeps a dead channel from a division by 0


def onset_srp(audio: Floats, layout: Layout) -> Floats:
    """The point of the highest steered power, for audio `(channels, samples)` at 48 kHz."""
    onsets = np.array([_onsets(channel) for channel in audio])
    tolerance = round(TOLERANCE_M * SAMPLE_RATE / layout.speed_of_sound)
    reach = longest_lag(layout) + tolerance
    size = fft.next_fast_len(onsets.shape[1] + 2 * reach, real=True)
    hz = fft.rfftfreq(size, 1 / SAMPLE_RATE)
    hz = hz[hz < BAND_HZ[1]]
    blur = np.exp(-((2 * np.pi * hz * BLUR_M / layout.speed_of_sound) ** 2) / 2) * (hz > BAND_HZ[0])
    spectra = fft.rfft(onsets, size)[:, : len(hz)] * blur.astype(np.float32)
    kept = np.arange(-reach, reach + 1)
    lags = np.vstack(
        [
            fft.irfft(spectrum * spectra[later:].conj(), size)[:, kept]
            for later, spectrum in enumerate(spectra[:-1], start=1)
        ]
    )
    lags /= lags.std(axis=1, keepdims=True) + TINY
    return highest_power(running_maximum(lags, tolerance) + EXACT_SHARE * lags, layout)


def _onsets(samples: Floats) -> Floats:
    """One channel, whitened, with each bin weighted by max(0, 1 − RISE · earlier / power)."""
    padded = np.pad(samples.astype(np.float32), (0, 3 * HOP))
    spectra = fft.rfft(sliding_window_view(padded, len(WINDOW))[::HOP] * WINDOW)
    power = np.square(abs(spectra)) + TINY
    # The frame just before overlaps this one, so the earlier sound ends with the one before that.
    keep = np.exp(-HOP / SAMPLE_RATE / MEMORY_S)
    earlier = signal.lfilter([0, 0, 1 - keep], [1, -keep], power, axis=0)
    # A recording may begin in mid-sound, and its first sample is then no onset.
    earlier += power[: round(1 / (1 - keep))].mean(axis=0) * keep ** np.arange(len(power))[:, None]
    weights = np.maximum(1 - RISE * earlier / power, 0) / np.sqrt(power)
    frames = fft.irfft(spectra * weights.astype(np.float32)) * WINDOW
    return np.asarray((frames[1:, :HOP] + frames[:-1, HOP:]).ravel())
