"""Onset detection: the time-frequency bins in which the direct sound dominates the echoes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage, signal, special

from protocol.arrays import Complexes, Floats
from protocol.head import EAR_RATE

FRAME = 96  # 6 ms: a few times the delay between the ears, and under a voice's pitch period
HOP = FRAME // 4
WINDOW = signal.get_window("hann", FRAME).astype(np.float32)
BINS = np.arange(2, 43)  # 330 to 7000 Hz
BINS_HZ = BINS * EAR_RATE / FRAME
ECHO_LAGS = (2, 4, 6, 8)  # the frames back from which echoes are predicted
PAST_LAG = 2  # frames, so that the past shares little of the present's window
SMOOTHING = 0.4  # of the running mean, at each frame: a memory of 2.5 ms
SLOW_SMOOTHING = 0.93  # of another, with a memory of 20 ms: the reverberation's level
BROAD_BINS = 11  # 1.8 kHz: a true onset is wide
ONE_IN = 12  # of each frequency's frames is kept
BLOCK_FRAMES = 16  # 24 ms, longer than a pitch period
STEADY_DB = 6.0  # noise wanders by up to 5 dB from block to block
LEVEL_WEIGHT = 0.25  # of level differences against phases: unlike ears and heads spoil them more
TINY = 1e-12  # of power, with the peak sample at 1

# A bin's log-odds of being direct sound. Fitted to make the true ITD likeliest, on speech,
# notes and claps, rendered with several heads in bare and furnished rooms.
ODDS_JUMP, ODDS_RISE, ODDS_COHERENCE = 1.6, 1.8, 0.63
ODDS_BASE = np.polyval([-0.5, -1.3, -4.75], np.log(BINS_HZ / 2000)).astype(np.float32)[:, None]


def spectra_of(audio: Floats) -> Complexes:
    """`(bins, 2, frames)`, tilted so that a voice's low notes do not leak over the rest."""
    audio = (audio / max(np.abs(audio).max(), TINY)).astype(np.float32)
    frames = sliding_window_view(audio[:, 1:] - 0.9 * audio[:, :-1], FRAME, axis=1)[:, ::HOP]
    return np.asarray(fft.rfft(frames * WINDOW)[..., BINS].transpose(2, 0, 1))


def is_steady(spectra: Complexes) -> bool:
    """Silence, noise or a held note, where the direct sound cannot be told from its echoes."""
    bands = np.add.reduceat(np.sum(np.abs(spectra) ** 2, axis=1), [0, 10, 20, 30])
    blocks = sliding_window_view(bands, BLOCK_FRAMES, axis=1).mean(axis=2)
    blocks += TINY + 1e-5 * blocks.max()  # a band that holds only leakage may flutter
    return bool(np.ptp(10 * np.log10(blocks), axis=1).max() < STEADY_DB)


def stokes(left: Floats, right: Floats, cross: Complexes) -> Floats:
    """The power, then a vector as long that holds the level and phase between the ears."""
    return np.stack([left + right, left - right, 2 * cross.real, 2 * cross.imag])


def cues(parameters: Floats) -> Floats:
    """Unit vectors `(..., 3)` to compare sounds by, from their `stokes` parameters `(4, ...)`."""
    vectors = np.moveaxis(parameters[1:], 0, -1) * np.array([LEVEL_WEIGHT, 1, 1], np.float32)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), TINY))


def onsets(spectra: Complexes) -> tuple[Floats, Floats]:
    """`cues` `(bins, kept, 3)`, and each one's probability of being direct sound."""
    left, right = _without_echoes(spectra).transpose(1, 0, 2)
    heard = stokes(np.abs(left) ** 2 + TINY, np.abs(right) ** 2 + TINY, left * right.conj())
    smooth = ndimage.uniform_filter1d(heard[0], 3, axis=0)
    echoing = ndimage.uniform_filter1d(np.sum(np.abs(spectra) ** 2, axis=1), 3, axis=0)
    settled = 2 * PAST_LAG  # a running mean needs some frames
    heard, smooth_now = heard[..., settled:], smooth[:, settled:]
    jump = _broad_rise(heard[0], smooth[:, :-PAST_LAG], SMOOTHING)
    rise = _broad_rise(smooth_now, echoing[:, : -PAST_LAG - 1], SLOW_SMOOTHING)
    near = ndimage.uniform_filter(heard, (1, 3, 3))
    coherence = np.minimum(np.linalg.norm(near[1:], axis=0) / np.maximum(near[0], TINY), 1)
    odds = ODDS_BASE + ODDS_JUMP * jump + ODDS_RISE * rise
    odds -= ODDS_COHERENCE * np.log(1.01 - coherence)
    kept = odds.shape[1] // ONE_IN
    best = np.arange(len(BINS))[:, None], np.argpartition(-odds, kept, axis=1)[:, :kept]
    return cues(heard[:, *best]), special.expit(odds[best])


def _broad_rise(power: Floats, past: Floats, smoothing: float) -> Floats:
    """Nats by which `power` is over the running mean of `past`, averaged over `BROAD_BINS`.

    Both are `(bins, frames)`, and are lined up at their last frames.
    """
    sums = signal.lfilter([1 - smoothing], [1, -smoothing], past)
    means = (sums / (1 - smoothing ** np.arange(1, past.shape[1] + 1))).astype(np.float32)
    ratios = power / np.maximum(means[:, -power.shape[1] :], TINY)
    return np.asarray(ndimage.uniform_filter1d(np.log(np.maximum(ratios, 1)), BROAD_BINS, axis=0))


def _without_echoes(spectra: Complexes) -> Complexes:
    """Dereverberation by one iteration of weighted prediction error (WPE), over both ears."""
    now = spectra[..., ECHO_LAGS[-1] :]
    before = np.concatenate([spectra[..., ECHO_LAGS[-1] - lag : -lag] for lag in ECHO_LAGS], axis=1)
    power = np.sum(np.abs(now) ** 2, axis=1) + 0.3 * np.mean(np.abs(before) ** 2, axis=1) + TINY
    weighted = (before * (1 / power)[:, None]).conj().mT
    gram = before @ weighted
    ridge = 0.01 * np.trace(gram, axis1=1, axis2=2).real / len(ECHO_LAGS) + 1e-6
    gram += ridge[:, None, None] * np.eye(gram.shape[1], dtype=np.float32)
    return np.asarray(now - now @ weighted @ np.linalg.inv(gram) @ before)
