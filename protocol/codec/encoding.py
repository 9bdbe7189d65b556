"""The settings that turn a channel into packets. The fusion center hands them to each node."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator, model_validator

from protocol.arrays import Floats
from protocol.codec.tiling import LOWEST_HZ, TILINGS, Tiling
from protocol.wire import RAW_BYTES_PER_S

SAMPLE_RATE = 48_000
BLOCK_SAMPLES = 24_576  # 0.512 s: two packets a second, and whole frames for both presets
LONGEST_BLOCK_SAMPLES = 4 * BLOCK_SAMPLES  # any longer, and a live node would seem dead
SHORTEST_PACKET_BYTES = 240  # four times what the header, framing and encryption take
BUDGET_WINDOW_S = 10.0  # the budget holds over any stretch this long
FLOAT_BITS = 32


class Encoding(BaseModel):
    """How a node cuts its channel into tiles, and how it projects and quantises each.

    With `tiling="onsets"` a tile is `tile_bins` bins of a half-overlapped Hann frame, and only
    the tiles that tell most are sent. With `tiling="frames"` it is a whole frame's samples.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    tiling: Literal["onsets", "frames"] = "onsets"
    frame_samples: int = Field(3072, ge=64, le=8192, multiple_of=2)
    tile_bins: int = Field(8, ge=2, le=64)
    block_samples: int = Field(BLOCK_SAMPLES, ge=6144, le=LONGEST_BLOCK_SAMPLES)
    rows: int = Field(14, ge=1)
    bits: int = Field(2, ge=1)
    matrix_seed: int = Field(0, ge=0, lt=2**63)
    matrix: tuple[tuple[FiniteFloat, ...], ...] | None = Field(None, repr=False)
    budget: int | None = Field(RAW_BYTES_PER_S // 100, ge=100, le=2 * RAW_BYTES_PER_S)

    @field_validator("matrix", mode="before")
    @classmethod
    def _accept_array(cls, matrix: Any) -> Any:
        return matrix.tolist() if isinstance(matrix, np.ndarray) else matrix

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.bits > 16 and self.bits != FLOAT_BITS:
            raise ValueError(f"bits must be 1 to 16, or {FLOAT_BITS} for floats")
        if self.block_samples % self.hop_samples:
            raise ValueError(f"block_samples must be a multiple of the hop, {self.hop_samples}")
        if not self.bands:
            raise ValueError("a tile is wider than the frame's spectrum: lower tile_bins")
        if self.rows > self.columns:
            raise ValueError(f"rows must be at most a tile's {self.columns} values")
        if self.matrix is not None and [len(r) for r in self.matrix] != [self.columns] * self.rows:
            raise ValueError(f"the matrix must have {self.rows} rows and {self.columns} columns")
        return self

    def changed(self, **fields: Any) -> Self:
        """A checked copy. A new matrix brings its own number of rows."""
        if fields.get("matrix") is not None:
            fields.setdefault("rows", len(fields["matrix"]))
        return self.model_validate(self.model_dump() | fields)

    def with_budget(self, budget: int) -> Self:
        """With longer blocks on a low budget, so that packets' overhead stays a small share.

        >>> [DEFAULT_ENCODING.with_budget(budget).block_s for budget in (960, 300, 150)]
        [0.512, 1.024, 2.048]
        """
        encoding = self.changed(budget=budget)
        while (
            budget * encoding.block_s < SHORTEST_PACKET_BYTES
            and 2 * encoding.block_samples <= LONGEST_BLOCK_SAMPLES
        ):
            encoding = encoding.changed(block_samples=2 * encoding.block_samples)
        return encoding

    @property
    def scheme(self) -> Tiling:
        """What the name in `tiling` stands for."""
        return TILINGS[self.tiling]

    @property
    def hop_samples(self) -> int:
        return self.frame_samples // self.scheme.hops_per_frame

    @property
    def block_frames(self) -> int:
        return self.block_samples // self.hop_samples

    @property
    def block_s(self) -> float:
        return self.block_samples / SAMPLE_RATE

    @property
    def columns(self) -> int:
        """The real values in a tile."""
        return self.scheme.shape(self.frame_samples, self.tile_bins, self.bin_hz)[1]

    @property
    def bin_hz(self) -> float:
        return SAMPLE_RATE / self.frame_samples

    @property
    def bands(self) -> int:
        """The tiles in a frame."""
        return self.scheme.shape(self.frame_samples, self.tile_bins, self.bin_hz)[0]

    @property
    def bins(self) -> slice:
        """The bins of a frame's FFT that onset tiles cover."""
        first = round(LOWEST_HZ / self.bin_hz)
        return slice(first, first + self.bands * self.tile_bins)

    @property
    def frequencies_hz(self) -> Floats:
        return np.arange(self.bins.start, self.bins.stop) * self.bin_hz


DEFAULT_ENCODING = Encoding()
PAPER_ENCODING = Encoding(
    tiling="frames", frame_samples=1024, rows=41, bits=FLOAT_BITS, budget=None
)
