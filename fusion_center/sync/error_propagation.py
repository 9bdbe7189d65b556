"""Propagates the clocks' covariance to a position's, through the array's dilution of precision."""

from dataclasses import replace

import numpy as np

from fusion_center.localization.confidence import SURE, nearness
from fusion_center.stages import Source
from fusion_center.tdoa.least_squares import directions
from protocol.arrays import Floats
from protocol.layout import Layout

WORST_M = 0.15  # a position's standard deviation from the clocks' errors alone
GOOD_S = 200e-6  # with clocks better than this, such a position is the geometry's fault

DILUTED = "from here, the microphones magnify their clocks' errors: add one, or spread them out"


def centred_rays(position: Floats, microphones: Floats) -> Floats:
    """The slopes of the ranges less their mean, by the position: `(microphones, 3)`."""
    rays = directions(position, microphones)[0]
    return np.asarray(rays - rays.mean(axis=0))


def jacobian(position: Floats, microphones: Floats, layout: Layout) -> Floats:
    """Those slopes along the position's free axes: `(microphones, 2 or 3)`."""
    return centred_rays(position, microphones)[:, : 2 if position[2] == layout.height else 3]


def propagate(
    source: Source, microphones: Floats, clocks: Floats, layout: Layout, factor: float = 1.0
) -> Source | None:
    """The source with the error of clocks of this covariance (s²); None if they are too poor.

    The `factor` on that covariance allows for a rare error, so it withholds no source.
    """
    slopes = jacobian(np.array(source.position), microphones, layout)
    gain = np.linalg.pinv(slopes) * layout.speed_of_sound
    added = np.pad(gain @ clocks @ gain.T, (0, 3 - len(gain)))
    if np.linalg.eigvalsh(added)[-1] > WORST_M**2 and clocks.diagonal().mean() > GOOD_S**2:
        return None
    covariance = source.covariance + factor * added
    confidence = source.confidence * nearness(covariance) / nearness(source.covariance)
    doubt = source.doubt or (DILUTED if confidence < SURE else None)
    return replace(source, covariance=covariance, confidence=confidence, doubt=doubt)
