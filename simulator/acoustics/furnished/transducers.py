"""How a mouth radiates and how a capsule hears, in each octave."""

import numpy as np

from protocol.arrays import Floats
from simulator.acoustics.furnished.paths import OCTAVES_HZ

# How much weaker speech is behind the head than before it, in round figures.
BEHIND_HEAD_DB = np.array([2.0, 4.0, 5.0, 7.0, 12.0, 17.0, 22.0, 26.0])
RIPPLE = 0.4  # σ of a capsule's response in each octave, as a share of σ of its sensitivity


def mouth_gains(cosines: Floats) -> Floats:
    """`(directions, octaves)`, at these cosines of the angle from straight ahead."""
    behind = np.arccos(cosines.clip(-1, 1)) / np.pi
    return np.asarray(10 ** (-np.outer(behind**1.5, BEHIND_HEAD_DB) / 20))


# What the reverberation gets: cosines are uniform over a sphere.
MOUTH_DIFFUSE_GAINS = np.sqrt(np.mean(mouth_gains(np.linspace(-1, 1, 101)) ** 2, axis=0))


def capsule_gains(count: int, mismatch_db: float, random: np.random.Generator) -> Floats:
    """`(count, octaves)`: sensitivities with σ of `mismatch_db`, and uneven responses."""
    draws = random.standard_normal((count, 1 + len(OCTAVES_HZ)))
    return np.asarray(10 ** (mismatch_db * (draws[:, :1] + RIPPLE * draws[:, 1:]) / 20))
