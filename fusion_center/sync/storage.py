"""What a site keeps of its clocks between two runs of the fusion center."""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, model_validator

from fusion_center.stages import FoundPosition
from fusion_center.sync.clock_model import ClockModel
from fusion_center.sync.kalman import KalmanFilter, Key
from fusion_center.sync.state import SyncState
from protocol.arrays import Floats
from protocol.layout import Layout
from protocol.messages.packet import CLOCK_ID_BITS, TIMELINE

# Far beyond any clock, so that only a damaged file is past them.
LONGEST_S = 2e10
MOST_DRIFT = 0.1
MOST_VARIANCE = 1e6
ROUNDING = 1e-12  # by which a true covariance's least eigenvalue may fall below 0


class KnownDelay(BaseModel):
    """A node's capture delay, as found with its microphone at this position, and on this clock."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    position: tuple[float, float, float]
    delay_s: float
    error_s: NonNegativeFloat
    # While that clock runs, the state below goes on from where it was.
    clock: int | None = Field(None, gt=TIMELINE, lt=2**CLOCK_ID_BITS)


class Relocation(BaseModel):
    """A node's found position. It holds while the site states the same position, or still none."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    stated: tuple[float, float, float] | None
    found: FoundPosition


class Calibration(BaseModel):
    """`mean` and `covariance` are over each clock's offset and drift, then each node's delay."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    nodes: dict[str, KnownDelay] = {}
    mean: list[float] = []
    covariance: list[list[float]] = []
    relocations: dict[str, Relocation] = {}

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        size = len(_keys(self._clocks))
        if len(self.mean) != size or [len(row) for row in self.covariance] != [size] * size:
            raise ValueError("the state does not match the nodes")
        for (kind, _), mean in zip(_keys(self._clocks), self.mean, strict=True):
            if abs(mean) > (MOST_DRIFT if kind == "drift" else LONGEST_S):
                raise ValueError("the state is that of no clock")
        if size and not _is_covariance(np.array(self.covariance)):
            raise ValueError("the covariance is not one")
        return self

    @classmethod
    def of(cls, state: SyncState, layout: Layout, earlier: Mapping[str, KnownDelay]) -> Self:
        """The confirmed clocks, on a timeline that starts now; for other nodes, what was known."""
        model = state.model
        clocks = {name: clock for name, clock in state.confirmed().items() if clock != TIMELINE}
        nodes = {name: known.model_copy(update={"clock": None}) for name, known in earlier.items()}
        if not clocks:
            return cls(nodes=nodes)
        kalman = model.filter.marginal(_keys(clocks))
        variances = kalman.centred_covariance([("delay", name) for name in clocks]).diagonal()
        for name, error_s in zip(clocks, np.sqrt(np.abs(variances)), strict=True):
            nodes.pop(name, None)  # so that the order is that of the state
            [position], delay_s = layout.positions_of([name]).tolist(), kalman["delay", name]
            nodes[name] = KnownDelay(
                position=position, delay_s=delay_s, error_s=error_s, clock=clocks[name]
            )
        kalman.mean[kalman.indices({("offset", c) for c in clocks.values()})] -= model.time_s
        return cls(nodes=nodes, mean=kalman.mean.tolist(), covariance=kalman.covariance.tolist())

    def sync_state(self) -> SyncState:
        keys = {key: index for index, key in enumerate(_keys(self._clocks))}
        covariance = np.array(self.covariance).reshape(len(keys), len(keys))
        kalman = KalmanFilter(keys, np.array(self.mean), covariance)
        state = SyncState(ClockModel(kalman, 0.0, self._clocks))
        state.confirm(self._clocks)
        return state

    @property
    def _clocks(self) -> dict[str, int]:
        return {name: known.clock for name, known in self.nodes.items() if known.clock is not None}


def _keys(clocks: Mapping[str, int]) -> list[Key]:
    keys = [(kind, c) for c in dict.fromkeys(clocks.values()) for kind in ("offset", "drift")]
    return [*keys, *(("delay", name) for name in clocks)]


def _is_covariance(matrix: Floats) -> bool:
    if np.abs(matrix).max() > MOST_VARIANCE or not np.allclose(matrix, matrix.T):
        return False
    return bool(np.linalg.eigvalsh(matrix)[0] >= -ROUNDING)
