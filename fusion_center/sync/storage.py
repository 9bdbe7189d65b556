"""What a site keeps of its clocks between two runs of the fusion center."""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, model_validator

from fusion_center.localization.groups import MOST_CHANNELS
from fusion_center.stages import FoundPosition
from fusion_center.sync.areas import areas
from fusion_center.sync.clock_model import DELAY_S, ClockModel, clock_keys
from fusion_center.sync.kalman import KalmanFilter
from fusion_center.sync.state import SyncState
from protocol.arrays import Floats, Integers
from protocol.layout import Layout
from protocol.messages.packet import CLOCK_ID_BITS, TIMELINE

# Far beyond any clock, so that only a damaged file is past them.
LONGEST_S = 2e10
MOST_DRIFT = 0.1
MOST_VARIANCE = 1e6
ROUNDING = 1e-12  # by which a true covariance's least eigenvalue may fall below 0
SHARED_S = 100e-6  # an error that two clocks share is stored as such if it is larger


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
    """`mean` and `covariance` are over each clock's offset and drift, then each node's delay.

    Version 2 is a large site's. Its covariance is the sum of the outer products of the `shared`
    rows, and of one of the `blocks` for each clock: over its offset, drift and nodes' delays.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1, 2] = 1
    nodes: dict[str, KnownDelay] = {}
    mean: list[float] = []
    covariance: list[list[float]] = []
    shared: list[list[float]] = []
    blocks: list[list[list[float]]] = []
    relocations: dict[str, Relocation] = {}

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        keys = clock_keys(self._clocks)
        if self.version == 1:
            matrices, sizes = [self.covariance], [len(keys)]
        else:
            matrices, sizes = self.blocks, [len(rows) for rows in _block_rows(self._clocks)]
        shapes = [[len(row) for row in matrix] for matrix in matrices]
        widths = {len(row) for row in (self.mean, *self.shared)}
        if widths != {len(keys)} or shapes != [[size] * size for size in sizes]:
            raise ValueError("the state does not match the nodes")
        for (kind, _), mean in zip(keys, self.mean, strict=True):
            if abs(mean) > (MOST_DRIFT if kind == "drift" else LONGEST_S):
                raise ValueError("the state is that of no clock")
        is_bounded = np.abs(self.shared).max(initial=0) < MOST_VARIANCE**0.5
        if not is_bounded or not all(_is_covariance(np.array(each)) for each in matrices if each):
            raise ValueError("the covariance is not one")
        return self

    @classmethod
    def of(cls, state: SyncState, layout: Layout, earlier: Mapping[str, KnownDelay]) -> Self:
        """The confirmed clocks, on a timeline that starts now; for other nodes, what was known."""
        known = known_delays(state, layout)
        rest = {
            n: d.model_copy(update={"clock": None}) for n, d in earlier.items() if n not in known
        }
        model = state.model.of(known)
        kalman, offsets = model.filter, {("offset", clock) for clock in model.clocks.values()}
        kalman.mean[kalman.indices(offsets)] -= model.time_s
        nodes, mean = rest | known, kalman.mean.tolist()
        if len(known) <= MOST_CHANNELS:
            return cls(nodes=nodes, mean=mean, covariance=kalman.covariance.tolist())
        shared = _shared_errors(kalman.covariance, np.sort(kalman.indices(offsets)))
        own = kalman.covariance - shared.T @ shared
        blocks = [own[np.ix_(rows, rows)].tolist() for rows in _block_rows(model.clocks)]
        return cls(version=2, nodes=nodes, mean=mean, shared=shared.tolist(), blocks=blocks)

    def sync_state(self) -> SyncState:
        keys = {key: index for index, key in enumerate(clock_keys(self._clocks))}
        if self.version == 1:
            covariance = np.array(self.covariance).reshape(len(keys), len(keys))
        else:
            shared = np.array(self.shared).reshape(len(self.shared), len(keys))
            covariance = shared.T @ shared
            for rows, block in zip(_block_rows(self._clocks), self.blocks, strict=True):
                covariance[np.ix_(rows, rows)] += block
        kalman = KalmanFilter(keys, np.array(self.mean), covariance)
        state = SyncState(ClockModel(kalman, 0.0, self._clocks))
        state.confirm(self._clocks)
        return state

    @property
    def _clocks(self) -> dict[str, int]:
        return {name: known.clock for name, known in self.nodes.items() if known.clock is not None}


def known_delays(state: SyncState, layout: Layout) -> dict[str, KnownDelay]:
    """Of the confirmed nodes. Each one's error is against the others of its subarray."""
    model = state.model
    clocks = {name: clock for name, clock in state.confirmed().items() if clock != TIMELINE}
    errors_s = dict.fromkeys(clocks, DELAY_S)
    for area in areas(layout).values():
        names = [name for name in area.names if name in clocks]
        variances = model.filter.centred_covariance([("delay", name) for name in names]).diagonal()
        for name, error_s in zip(names, np.sqrt(np.abs(variances)), strict=True):
            errors_s[name] = min(errors_s[name], error_s)
    return {
        name: KnownDelay(
            position=position,
            delay_s=model.filter["delay", name],
            error_s=errors_s[name],
            clock=clocks[name],
        )
        for name, position in zip(clocks, layout.positions_of(clocks).tolist(), strict=True)
    }


def _block_rows(clocks: Mapping[str, int]) -> list[list[int]]:
    """The rows of the state that belong to each clock."""
    rows: dict[str | int, list[int]] = {}
    for row, (kind, whose) in enumerate(clock_keys(clocks)):
        rows.setdefault(clocks[str(whose)] if kind == "delay" else whose, []).append(row)
    return [*rows.values()]


def _shared_errors(covariance: Floats, offsets: Integers) -> Floats:
    """Rows of a pivoted Cholesky factor, until the offsets have little more in common."""
    left, rows = covariance[offsets], list[Floats]()
    while True:
        between = np.abs(left[:, offsets])
        np.fill_diagonal(between, 0)
        if between.max() < SHARED_S**2:
            return np.reshape(rows, (-1, len(covariance)))
        pivot = between.sum(axis=1).argmax()
        rows.append(left[pivot] / np.sqrt(left[pivot, offsets[pivot]]))
        left -= np.outer(rows[-1][offsets], rows[-1])


def _is_covariance(matrix: Floats) -> bool:
    if np.abs(matrix).max() > MOST_VARIANCE or not np.allclose(matrix, matrix.T):
        return False
    return bool(np.linalg.eigvalsh(matrix)[0] >= -ROUNDING)
