"""Doubts a position that a fault from the last silence could have moved unnoticed.

This is the protection level of a satellite receiver's integrity monitor. Least squares absorb the
share h of a node's error, its leverage. So an error of up to zσ / √(1 − h) leaves no residual.
"""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from fusion_center.localization.confidence import HIT_M
from fusion_center.sync.error_propagation import jacobian
from protocol.arrays import Floats
from protocol.layout import Layout

SILENCE_S = 30.0  # after a longer one, anything may have happened to a node
NETWORK_S = 130.0  # two of the network's longest rounds, by which it shows a step
NOTICED_Z = 2.5  # of a residual, from which the fault detector doubts a position
CHECKED_M = 0.3  # a node is checked by a position at which an error this large would show
PROTECTED_M = 1.5 * HIT_M  # of a position: the largest unnoticed error is seldom reached


class Protection:
    def __init__(self) -> None:
        self._unchecked: set[str] = set()
        self._heard_s = self._resumed_s = -math.inf

    def is_exposed(
        self, time_s: float, position: Floats, names: Sequence[str], stds_m: Floats, layout: Layout
    ) -> bool:
        """For a position that fits these nodes, whose ranges have these standard deviations."""
        if time_s > self._heard_s + SILENCE_S > -math.inf:
            self._unchecked, self._resumed_s = set(layout.names), time_s
        self._heard_s = time_s
        if not self._unchecked or time_s > self._resumed_s + NETWORK_S:
            return False
        slopes = jacobian(position, layout.positions_of(names), layout)
        gains = np.linalg.pinv(slopes)
        spare = 1 - 1 / len(names) - np.einsum("nk,kn->n", slopes, gains)
        unnoticed_m = NOTICED_Z * np.median(stds_m) / np.sqrt(np.maximum(spare, 1e-9))
        self._unchecked.difference_update(compress(names, unnoticed_m < CHECKED_M))
        harmful = np.linalg.norm(gains, axis=0) * unnoticed_m > PROTECTED_M
        return not self._unchecked.isdisjoint(compress(names, harmful))
