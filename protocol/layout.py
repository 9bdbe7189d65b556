"""Where the microphones are, and where to search."""

from dataclasses import dataclass

import numpy as np

from protocol.arrays import Floats

SEARCH_MARGIN_M = 2.0  # with no room given: talkers stand a step or two outside the microphones


@dataclass(frozen=True, eq=False)
class Layout:
    """Microphones `(channels, 3)` in a room whose origin is a floor corner, with z up."""

    names: tuple[str, ...]
    microphones: Floats
    room: tuple[float, float, float] | None = None
    height: float | None = None
    temperature_c: float = 20.0

    @property
    def speed_of_sound(self) -> float:
        """In dry air, in m/s."""
        return float(331.3 * np.sqrt(1 + self.temperature_c / 273.15))

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The low and high corners of the search; they share one z where the height is given."""
        if self.room is None:
            low = self.microphones.min(axis=0) - SEARCH_MARGIN_M
            high = self.microphones.max(axis=0) + SEARCH_MARGIN_M
        else:
            low, high = np.zeros(3), np.array(self.room, dtype=float)
        if self.height is not None:
            low[2] = high[2] = self.height
        return low, high

    @property
    def nodes_needed(self) -> int:
        """The fewest microphones whose time differences fix a position."""
        return 4 if self.height is None else 3
