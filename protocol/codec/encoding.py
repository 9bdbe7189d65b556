"""The settings that turn a channel into packets. The fusion center hands them to each node."""

from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from protocol.arrays import Floats
from protocol.codec.tiling import HIGHEST_HZ, LOWEST_HZ, TILINGS, Tiling
from protocol.errors import InputError
from protocol.wire import RAW_BYTES_PER_S

SAMPLE_RATE = 48_000
BLOCK_SAMPLES = 24_576  # 0.512 s: two packets a second, and whole frames for both presets
LONGEST_BLOCK_SAMPLES = 4 * BLOCK_SAMPLES  # any longer, and a live node would seem dead
SHORTEST_PACKET_BYTES = 240  # four times what the header, framing and encryption take
BUDGET_WINDOW_S = 10.0  # the budget holds over any stretch this long
FLOAT_BITS = 32
MATRIX_RANGE = 1e9  # either way from 1, so that its powers fit single precision


class Encoding(BaseModel):
    """How a node cuts its channel into tiles, and how it projects and quantises each.

    Attributes:
        tiling: With `"onsets"` a tile is `tile_bins` bins of a half-overlapped Hann frame, and
            only the most useful tiles are sent. With `"frames"` it is a whole frame's samples.
        frame_samples: The length of a frame, at 48 kHz.
        tile_bins: The FFT bins in an onset tile.
        block_samples: The length of a block, which goes into one packet.
        rows: The values sent for each tile.
        bits: For each value: 1 to 16, or 32 for a float.
        matrix_seed: The seed of the shared Gaussian matrix.
        matrix: Your own real matrix `(rows, columns)` instead. A wrong one raises `InputError`.
        budget: The most bytes a second that a node may send, or None for no limit.
        band_hz: The lowest and highest frequency that onset tiles cover, up to 24,000 Hz. None
            stands for 190 to 8,000 Hz. A wrong one raises `InputError`.
        emphasis: Whether a node turns onsets up and decays down before it cuts onset tiles. That
            helps against a room's echoes. An outdoor site turns it off.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    tiling: Literal["onsets", "frames"] = "onsets"
    frame_samples: int = Field(3072, ge=64, le=8192, multiple_of=2)
    tile_bins: int = Field(8, ge=2, le=64)
    block_samples: int = Field(BLOCK_SAMPLES, ge=6144, le=LONGEST_BLOCK_SAMPLES)
    rows: int = Field(14, ge=1)
    bits: int = Field(2, ge=1)
    matrix_seed: int = Field(0, ge=0, lt=2**63)
    matrix: tuple[tuple[float, ...], ...] | None = Field(None, repr=False)
    budget: int | None = Field(RAW_BYTES_PER_S // 100, ge=100, le=2 * RAW_BYTES_PER_S)
    # Left out of messages and files unless they are given, so that nodes of 0.1 can read them.
    band_hz: tuple[float, float] | None = Field(None, exclude_if=lambda band: band is None)
    emphasis: bool = Field(True, exclude_if=bool)

    def __new__(cls, /, **fields: Any) -> Self:
        # pydantic's own __init__ would wrap the InputError
        if fields.get("matrix") is not None or fields.get("band_hz") is not None:
            cls._validated(fields)
        return super().__new__(cls)

    @classmethod
    def _validated(cls, fields: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            for fault in error.errors():
                if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
                    raise cause from None
            raise

    @field_validator("matrix", mode="before")
    @classmethod
    def _check_matrix(cls, matrix: Any) -> Any:
        return None if matrix is None else _real_matrix(matrix).tolist()

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.bits > 16 and self.bits != FLOAT_BITS:
            raise ValueError(f"bits must be 1 to 16, or {FLOAT_BITS} for floats")
        if self.block_samples % self.hop_samples:
            raise ValueError(f"block_samples must be a multiple of the hop, {self.hop_samples}")
        if self.band_hz is not None:
            self._check_band(*self.band_hz)
        if not self.bands:
            raise ValueError("a tile is wider than the frame's spectrum: lower tile_bins")
        if self.matrix is not None:
            rows, columns = len(self.matrix), len(self.matrix[0])
            if columns != self.columns or rows > columns:
                raise InputError(
                    f"The matrix has {rows} rows and {columns} columns: give {self.columns} "
                    f"columns, one for each value of a tile, and at most {self.columns} rows."
                )
            if rows != self.rows:
                raise InputError(
                    f"The matrix has {rows} rows: set `rows` to that, not {self.rows}."
                )
        if self.rows > self.columns:
            raise ValueError(f"rows must be at most a tile's {self.columns} values")
        return self

    def _check_band(self, low_hz: float, high_hz: float) -> None:
        band, tile_hz = f"The band {low_hz:g} to {high_hz:g} Hz", self.tile_bins * self.bin_hz
        if not self.scheme.marks_onsets:
            raise InputError("Whole frames hold every frequency: leave the band out.")
        if not 0 <= low_hz < high_hz <= SAMPLE_RATE / 2:
            raise InputError(f"{band} must rise, and lie within 0 to {SAMPLE_RATE // 2} Hz.")
        if not self.bands:
            raise InputError(f"{band} is narrower than a tile: give at least {tile_hz:g} Hz.")

    def changed(self, **fields: Any) -> Self:
        """A checked copy with these settings. A new `matrix` also sets `rows`."""
        if fields.get("matrix") is not None:
            fields.setdefault("rows", len(_real_matrix(fields["matrix"])))
        return self._validated(self.model_dump() | fields)

    def with_budget(self, budget: int) -> Self:
        """A copy with this budget in B/s. A low one lengthens the blocks, to save overhead.

        >>> [Encoding().with_budget(budget).block_s for budget in (960, 300, 150)]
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
    def limits_hz(self) -> tuple[float, float]:
        """`band_hz`, or the default band. The tiles end less than a tile's width below its top."""
        return self.band_hz or (LOWEST_HZ, HIGHEST_HZ)

    @property
    def scheme(self) -> Tiling:
        """What the name in `tiling` stands for."""
        return TILINGS[self.tiling]

    @property
    def hop_samples(self) -> int:
        """The samples from the start of one frame to that of the next."""
        return self.frame_samples // self.scheme.hops_per_frame

    @property
    def block_frames(self) -> int:
        """The frames in a block."""
        return self.block_samples // self.hop_samples

    @property
    def block_s(self) -> float:
        """The length of a block, in seconds."""
        return self.block_samples / SAMPLE_RATE

    @property
    def columns(self) -> int:
        """The real values in a tile, and so the columns of the matrix."""
        return self._shape()[1]

    @property
    def bin_hz(self) -> float:
        """The spacing of the FFT's bins, in Hz."""
        return SAMPLE_RATE / self.frame_samples

    @property
    def bands(self) -> int:
        """The tiles in a frame."""
        return self._shape()[0]

    @property
    def bins(self) -> slice:
        """The bins of a frame's FFT that onset tiles cover."""
        first = round(self.limits_hz[0] / self.bin_hz)
        return slice(first, first + self.bands * self.tile_bins)

    @property
    def frequencies_hz(self) -> Floats:
        """The frequency of each of `bins`, `(frequencies,)` in Hz."""
        return np.arange(self.bins.start, self.bins.stop) * self.bin_hz

    def band_of(self, lowest: int, highest: int) -> tuple[float, float]:
        """From the bottom of one band of tiles to the top of another, in Hz."""
        bottom_hz, tile_hz = self.bins.start * self.bin_hz, self.tile_bins * self.bin_hz
        return bottom_hz + lowest * tile_hz, bottom_hz + (highest + 1) * tile_hz

    def bands_in(self, band_hz: tuple[float, float] | None) -> tuple[int, int]:
        """The lowest and highest band of tiles that a band in Hz touches. They cross if none."""
        low, high = (
            (hz / self.bin_hz - self.bins.start) / self.tile_bins
            for hz in band_hz or self.limits_hz
        )
        return int(max(low, 0)), int(min(np.ceil(high), self.bands)) - 1

    def _shape(self) -> tuple[int, int]:
        return _tile_shape(self.tiling, self.frame_samples, self.tile_bins, self.limits_hz)


@lru_cache(maxsize=8)  # it is asked for several times a packet
def _tile_shape(
    tiling: str, frame_samples: int, tile_bins: int, band_hz: tuple[float, float]
) -> tuple[int, int]:
    band_bins = int((band_hz[1] - band_hz[0]) * frame_samples / SAMPLE_RATE)
    return TILINGS[tiling].shape(frame_samples, tile_bins, band_bins)


def _real_matrix(given: Any) -> Floats:
    try:
        matrix = np.asarray(given)
    except ValueError:
        raise InputError("The matrix is ragged: give rows of equal length.") from None
    if matrix.dtype.kind not in "biuf":
        raise InputError("The matrix holds other things than real numbers: give only those.")
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"The matrix has the shape {matrix.shape}: give it as (rows, columns).")
    if not np.isfinite(matrix).all():
        raise InputError("The matrix holds NaN or infinity: give finite numbers.")
    if not matrix.any():
        raise InputError("The matrix is all zeros, so nothing would be sent: give another.")
    if not 1 / MATRIX_RANGE <= (peak := np.abs(matrix.astype(float)).max()) <= MATRIX_RANGE:
        raise InputError(f"The matrix's largest entry is {peak:g}: scale it to about 1.")
    return matrix.astype(float)


DEFAULT_ENCODING = Encoding()
PAPER_ENCODING = Encoding(
    tiling="frames", frame_samples=1024, rows=41, bits=FLOAT_BITS, budget=None
)
