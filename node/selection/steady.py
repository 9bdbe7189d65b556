"""Tells a steady sound from a microphone's own noise, whatever their levels."""

import numpy as np

from protocol.arrays import Flags, Floats

LEAST_FRAMES = 6  # fewer, and the two halves overlap too much to be independent
LIKENESS = 0.3  # between the halves' ripples: a z-score of 5 for smooth noise
CONSTANT_SHARE = 0.6  # of its mean power that a tone keeps in every frame; noise falls far lower


def has_structure(power: Floats) -> bool:
    """Whether the spectrum `(frames, bins)` has fine detail that lasts.

    Tones have such detail, and a room prints it on any sound. Electronic noise has none.
    """
    if len(power) < LEAST_FRAMES:
        return False
    half = len(power) // 2
    levels = np.log([power[:half].sum(axis=0), power[half + 1 :].sum(axis=0)])
    early, late = levels[:, 4:] + levels[:, :-4] - 2 * levels[:, 2:-2]
    return bool(early @ late > LIKENESS * np.sqrt((early @ early) * (late @ late)))


def tones(power: Floats) -> Flags:
    """Which bins of the spectrum `(frames, bins)` hold a constant tone."""
    constant = power.min(axis=0) * len(power) > CONSTANT_SHARE * power.sum(axis=0)
    return np.asarray(constant & (len(power) >= LEAST_FRAMES))
