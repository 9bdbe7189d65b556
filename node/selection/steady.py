"""Steady sounds: how to tell one from a microphone's own noise, and what of it holds timing."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from node.selection.stft import bin_power, tile_means
from protocol.arrays import Complexes, Flags, Floats, running_maximum

LEAST_FRAMES = 6  # fewer, and the two halves overlap too much to be independent
LIKENESS = 0.3  # between the halves' ripples: a z-score of 5 for smooth noise
STOPBAND = 1e-3  # of the mean power: the ripples below are those of a resampler's filter
VALLEY_BINS = 6  # to either side: past the main lobe of a partial
PARTIAL_RATIO = 2.5  # a partial stays this far above its valley in every frame; a voice's moves
SKIRT = np.ones(7)  # the bins about a partial that its wavering reaches
FEW_BANDS = 9  # with partials: an instrument has more
PREDICTED_FROM = 2  # frames
LOADING = 1.0001  # of the normal equations' diagonal: single precision then solves a pure tone's
WAVERING = 5.0  # some partial's innovation is this far above its valley, unless all are constant
GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, however many are taken
TURN_SCALE = 0.2  # a band gets this share of the frames before one with half its signal gets any
MERIT_POWER = 0.25  # keeps the merits of steady tiles close together, between noise and onsets


class Partials(NamedTuple):
    """The lasting partials of a block.

    Attributes:
        bands: `(bands,)`, whether each holds one.
        shares: `(bands,)`, the share of such a band that stands above the noise, from 0 to 1.
        innovations: `(frames - PREDICTED_FROM, bins of those bands)`, or None for constant tones.
    """

    bands: Flags
    shares: Floats
    innovations: Complexes | None


def has_structure(power: Floats) -> bool:
    """Whether the spectrum `(frames, bins)` has fine detail that lasts.

    Tones have such detail, and a room prints it on any sound. Electronic noise has none.
    """
    if len(power) < LEAST_FRAMES:
        return False
    sums = _halves(len(power)).dot(power)
    levels = np.log(sums + STOPBAND * float(np.add.reduce(sums, None)) / sums.size)
    slopes = levels[:, 2:] - levels[:, :-2]
    early, late = slopes[:, 2:] - slopes[:, :-2]
    return bool(early.dot(late) > LIKENESS * (early.dot(early) * late.dot(late)) ** 0.5)


@lru_cache(maxsize=4)
def _halves(frames: int) -> Floats:
    """Sums the frames before the middle one, and those after it."""
    numbers = np.arange(frames)
    return np.array([numbers < frames // 2, numbers > frames // 2], np.float32)


@lru_cache(maxsize=2)  # the encoders of a recording ask in turn
def frame_merits(first: int, count: int) -> Floats:
    """From 0 to 1, an order of the timeline's frames that all nodes share."""
    turns = np.arange(first, first + count) * GOLDEN_RATIO % 1
    return np.asarray((TURN_SCALE / (turns + TURN_SCALE)) ** MERIT_POWER, np.float32)


def find_partials(spectra: Complexes, power: Floats, bins: int) -> Partials | None:
    """Those of consecutive frames `(frames, bands * bins)`, if they are what holds its timing."""
    mean = power.sum(axis=0) / len(power)
    valley = 1 / running_maximum(1 / mean, VALLEY_BINS)
    lasting = power.min(axis=0) > PARTIAL_RATIO * valley
    if not lasting.any():
        return None
    near = np.convolve(lasting, SKIRT)[len(SKIRT) // 2 :][: len(lasting)]
    bands = tile_means(near, bins) > 0
    # A bell's few partials fit many positions. Its rattle, in the other bands, does not.
    if bands.sum() < min(FEW_BANDS, len(bands)) and has_structure(power[:, ~bands.repeat(bins)]):
        return None
    held = np.flatnonzero(bands.repeat(bins))
    valley = valley[held]
    new = _innovations(spectra.take(held, axis=1), valley)
    ratios = bin_power(new).sum(axis=0) / (len(new) * valley)
    wavers = ratios.max() > WAVERING
    excess = np.maximum((ratios if wavers else mean[held] / valley) - 1, 0)
    shares = np.zeros(len(bands), np.float32)
    shares[bands] = tile_means(excess / (excess + 1), bins)
    return Partials(bands, shares, new if wavers else None)


def _innovations(spectra: Complexes, noise: Floats) -> Complexes:
    """The error of each bin's least-squares prediction from its two frames before.

    A partial's constant part is a standing wave, whose phase says little of the direct path.
    What cannot be predicted has only just left the source, as at an onset. The `noise`
    power `(bins,)` regularises the fit.
    """
    scaled = (spectra * noise**-0.5).T
    now, last, older = scaled[:, 2:], scaled[:, 1:-1], scaled[:, :-2]
    a, d = (LOADING * np.vecdot(past, past).real + now.shape[1] for past in (last, older))
    b = np.vecdot(last, older)
    p, q = np.vecdot(last, now), np.vecdot(older, now)
    scale = 1 / (a * d - np.abs(b) ** 2)
    first, second = (d * p - b * q) * scale, (a * q - b.conj() * p) * scale
    return np.asarray(spectra[2:] - first * spectra[1:-1] - second * spectra[:-2])
