"""What the errors of the clocks add to the error of a position."""

from dataclasses import replace

import numpy as np

from fusion_center.localization.confidence import SURE, nearness
from fusion_center.stages import Source
from fusion_center.tdoa.multilateration import directions
from protocol.arrays import Floats
from protocol.layout import Layout

LOOSEST_M = 0.15  # of a position, from the clocks' errors alone
GOOD_S = 150e-6  # with clocks better than this, such a position is the geometry's fault

LOOSE = "from here, the microphones magnify their clocks' errors: add one, or spread them out"


def blurred(source: Source, places: Floats, errors: Floats, layout: Layout) -> Source | None:
    """As heard at places whose clocks have this covariance; None if those are too poor."""
    axes = 3 if layout.height is None else 2
    rays = directions(np.array(source.position), places)[0][:, :axes]
    gain = np.linalg.pinv(rays - rays.mean(axis=0)) * layout.speed_of_sound
    added = np.pad(gain @ errors @ gain.T, (0, 3 - axes))
    if np.linalg.eigvalsh(added)[-1] > LOOSEST_M**2 and errors.diagonal().mean() > GOOD_S**2:
        return None
    covariance = source.covariance + added
    confidence = source.confidence * nearness(covariance) / nearness(source.covariance)
    doubt = source.doubt or (LOOSE if confidence < SURE else None)
    return replace(source, covariance=covariance, confidence=confidence, doubt=doubt)
