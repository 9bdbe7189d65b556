"""Finds out if the talk has misled the clocks, by a second clock model that never hears it.

At first the drifts rest on sound alone. A detour can give them an error, and the solver then picks
the peaks that bear it out. The network cannot be misled so. Both models predict each of its rounds,
and if the second does so far better, it takes over. Inertial navigation calls this solution
separation (Brenner 1996).
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from fusion_center.sync.clock_model import LARGEST_Z, ClockModel, Measurement

SETTLED_DRIFT = 0.6e-6  # once the network knows the drifts this well, no clock can run away
MISLED_NODES = 4  # about so many clocks go wrong together, however large the site
DEGREES = 8  # of freedom of Student's t, for a round's error
ROUTE_NATS = 4.0  # one node gives no more, as its route through the network may have changed
PRIOR_LOG_ODDS = -3.5  # that the talk misleads the clocks: rare, but for hidden microphones
MISLED_NATS = 4.5  # of evidence, at which that is likely; chance gives so much in about 1%


class SolutionSeparation:
    def __init__(self) -> None:
        self.begin(None)

    def begin(self, calibrated: ClockModel | None) -> None:
        """From clocks that were just measured; or with None, not at all."""
        self._unaided = calibrated and calibrated.of(calibrated.clocks)
        self._evidence: defaultdict[str, float] = defaultdict(float)  # by node, in nats

    def innovation(
        self, model: ClockModel, name: str, measured: Measurement
    ) -> tuple[float, float]:
        """That of the model which predicts it better, so that the network is not blamed."""
        if self._unaided and self._unaided.clocks != model.clocks:
            self.begin(None)
        if not self._unaided:
            return model.innovation(name, measured)
        both = [each.innovation(name, measured) for each in (model, self._unaided)]
        innovations_s, stds_s = np.transpose(both)
        z = np.abs(innovations_s / stds_s)
        if z[1] < LARGEST_Z:  # or else it is a step in the network, which neither foresaw
            costs = np.log(stds_s) + (DEGREES + 1) / 2 * np.log1p(z**2 / DEGREES)
            self._evidence[name] += costs[0] - costs[1]
        return both[int(z.argmin())]

    def update(self, measured: Mapping[str, Measurement], now_s: float) -> None:
        if not (unaided := self._unaided):
            return
        unaided.advance(now_s)
        unaided.update(measured)
        if unaided.drift_stds([*unaided.clocks]).max() < SETTLED_DRIFT and not self._is_misled:
            self.begin(None)

    @property
    def trust(self) -> float:
        """The probability that the clocks are not misled, over what it was beforehand."""
        return min(float(expit(-PRIOR_LOG_ODDS - self._nats) / expit(-PRIOR_LOG_ODDS)), 1)

    def replacement(self, model: ClockModel) -> ClockModel | None:
        """The clocks without the talk, if it has misled this model."""
        unaided = self._unaided
        return unaided if self._is_misled and unaided and unaided.clocks == model.clocks else None

    @property
    def _is_misled(self) -> bool:
        return self._nats > MISLED_NATS

    @property
    def _nats(self) -> float:
        """ln of the Bayes factor for misled clocks, each of which may be one of those."""
        share = MISLED_NODES / max(len(self._evidence), 2 * MISLED_NODES)
        nats = np.minimum([*self._evidence.values()], ROUTE_NATS)
        return float(np.logaddexp(nats + np.log(share), np.log1p(-share)).sum())
