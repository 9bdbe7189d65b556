"""What each microphone should hear of a source: the priors, and the evidence of one peak.

A channel's impulse response is a direct path, an echo from each known plane, and clutter from the
furniture. Nothing of it is certain. The direct path may be hidden, so that it comes late and weak
or not at all; the channel may be inverted; a plane may give no clear echo.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fusion_center.localization.compiled import kernel
from protocol.arrays import Floats

DIFFUSE_M = 1.0  # further from the source, reverberation is most of what a microphone hears
REFLECTION = 0.5  # of a plane, in amplitude: between plaster and carpet
MERGED_M = 0.12  # an echo with less detour than this is one with the direct sound
CLUTTER_DOF = 8.0  # of Student's t: furniture makes high peaks more common than noise would
HEIGHT_SPREAD = 0.45  # of a peak about the height expected, as talkers and walls differ
Z_STEPS, MOST_Z = 8, 16  # of the table: in each unit of z, and its end
EXPECTED_STEPS, MOST_EXPECTED = 4, 8


class Priors(NamedTuple):
    """Probabilities, unless a unit is given."""

    visible: float = 0.7  # that the direct path is free
    hidden: float = 0.15  # that it bends round something, by up to 0.5 m; else it is not heard
    hidden_gain: float = 0.35  # of such a path, against a free one
    inverted: float = 0.05
    plane_log_odds: float = -1.5  # that a plane is where it was stated, and bare enough to echo
    echo: float = 0.6  # that such a plane's echo reaches a given microphone
    clutter: float = 0.008  # the variance that its echoes add to a response, per direct peak²
    least_z: float = 2.5  # that a direct peak is expected to have: no fainter source is found


PRIORS = Priors()


class Evidence(NamedTuple):
    """The likelihood ratio of a path against clutter, by its expected and its observed z-score."""

    ratios: Floats
    expected_steps: float
    z_steps: float


def ratios(expected: Floats, z: Floats) -> Floats:
    """Look those ratios up. The arguments broadcast."""
    table = evidence().ratios
    rows = (expected * EXPECTED_STEPS + 0.5).clip(0, len(table) - 1).astype(np.intp)
    return table[rows, (z * Z_STEPS + 0.5).clip(0, table.shape[1] - 1).astype(np.intp)]


@cache
def evidence() -> Evidence:
    z = np.arange(MOST_Z * Z_STEPS) / Z_STEPS
    expected = np.arange(MOST_EXPECTED * EXPECTED_STEPS)[:, None] / EXPECTED_STEPS
    variance = 1 + (HEIGHT_SPREAD * expected) ** 2
    squares = (z - expected) ** 2 / variance
    # Above the expected height the tail is the clutter's own, so no one peak outweighs all else.
    path = np.where(z < expected, -squares / 2, _student(squares)) - np.log(variance) / 2
    return Evidence(np.exp(path - _student(z**2)).astype(np.float32), EXPECTED_STEPS, Z_STEPS)


def _student(squares: Floats) -> Floats:
    return np.asarray(-(CLUTTER_DOF + 1) / 2 * np.log1p(squares / CLUTTER_DOF))


@kernel
def gains(lengths_m: Floats) -> Floats:
    """Each path's share of the amplitude at its microphone, `(hypotheses, channels, paths)`.

    Path 0 is direct. An echo gets 0 if it cannot be told from that, or its plane lies between.
    """
    amplitudes = np.empty(lengths_m.shape)
    for row in np.ndindex(lengths_m.shape[:-1]):
        own, direct_m = lengths_m[row], lengths_m[row][0]
        scale_m = DIFFUSE_M * direct_m / math.sqrt(direct_m**2 + DIFFUSE_M**2)
        for path in range(len(own)):
            share = REFLECTION * (own[path] > direct_m + MERGED_M) if path else 1.0
            amplitudes[row][path] = share * scale_m / own[path]
    return amplitudes
