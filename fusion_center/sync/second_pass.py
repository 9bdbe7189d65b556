"""Runs the filter again from its calibration, once the network has shown the drifts.

Claps hardly show a drift, so at first the clocks are vague enough to fit a detour round furniture.
The filter cannot undo that, and the solver then picks the peaks that bear it out. With the drifts
known from the start, the same sounds show the detour as an outlier.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from statistics import median

from fusion_center.sync.clock_model import Drift, Measurement
from fusion_center.sync.state import SyncState

Update = Callable[[SyncState], object]

USEFUL_DRIFT = 6e-6  # as a standard deviation: the first sounds tell as much
SETTLED_DRIFT = 1.2e-6  # with drifts known so well, a further pass changes little
GAIN = 1.7  # by which their error falls from one pass to the next
MOST_NODES = 16  # more leave spare equations to show a detour, and a pass would take seconds
MOST_UPDATES = 400  # the same bound on the time


class SecondPass:
    """Keeps the filter's updates since its calibration, until the drifts are known."""

    def __init__(self) -> None:
        self._calibrated: SyncState | None = None
        self._updates: list[tuple[float, Update]] = []
        self._drifts: dict[str, Drift] = {}
        self._drift_std = 0.0  # the drifts' usual error at the start of the last pass

    def begin(self, calibrated: SyncState) -> None:
        self.end()
        model = calibrated.model
        if len(model.clocks) <= MOST_NODES:
            self._calibrated = deepcopy(calibrated)
            self._drift_std = median(model.drift_stds([*model.clocks]))

    def end(self) -> None:
        """The clocks or the nodes have changed in a way that a pass would not repeat."""
        self._calibrated, self._updates, self._drifts, self._drift_std = None, [], {}, 0.0

    def add(self, state: SyncState, update: Update) -> None:
        """An update that this state is given now."""
        if self._drift_std < SETTLED_DRIFT or len(self._updates) >= MOST_UPDATES:
            self.end()
        else:
            self._updates.append((state.model.time_s, update))

    def add_measured(self, state: SyncState, measured: Mapping[str, Measurement | Drift]) -> None:
        """A drift holds from the calibration on, unless its clock has taken a step."""
        if not self._calibrated:
            return
        steps, clocks = state.model.steps - self._calibrated.model.steps, state.model.clocks
        drifts = {
            name: each
            for name, each in measured.items()
            if isinstance(each, Drift) and not steps[clocks[name]]
        }
        self._drifts |= drifts
        if rest := {name: each for name, each in measured.items() if name not in drifts}:
            self.add(state, lambda again: again.model.update(rest))

    def rerun(self, state: SyncState) -> SyncState | None:
        """The state to go on with in place of this one, if the drifts are now far better known."""
        if not self._calibrated or 2 * len(self._drifts) <= len(state.model.clocks):
            return None
        drift_std = median(drift.std for drift in self._drifts.values())
        if drift_std > min(self._drift_std / GAIN, USEFUL_DRIFT):
            return None
        again, self._drift_std = deepcopy(self._calibrated), drift_std
        again.model.update(self._drifts)
        for time_s, update in self._updates:
            again.model.advance(time_s)
            update(again)
        again.model.advance(state.model.time_s)
        again.model.steps = state.model.steps
        return again if again.confirmed() == state.confirmed() else None
