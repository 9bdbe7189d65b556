"""A row of a user's detections: when to look for one event, and in which band."""

import math
from dataclasses import dataclass

from protocol.errors import InputError


@dataclass(frozen=True)
class Span:
    """A stretch of the recording in which someone heard a sound.

    Attributes:
        start_s: Its start, as heard at one of the microphones.
        end_s: Its end there.
        band_hz: The sound's lowest and highest frequency, if they are known.
        channels: The microphones to use, counted from 0, or None for all. One or two only say
            where it was heard, and their neighbours are used too.
    """

    start_s: float
    end_s: float
    band_hz: tuple[float, float] | None = None
    channels: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not -math.inf < self.start_s <= self.end_s < math.inf:
            raise InputError(
                f"A detection runs from {self.start_s:g} to {self.end_s:g}: "
                "give seconds, with the end after the start."
            )
        if self.band_hz is not None and not 0 <= self.band_hz[0] < self.band_hz[1]:
            raise InputError(
                f"A detection's band runs from {self.band_hz[0]:g} to {self.band_hz[1]:g}: "
                "give Hz, the lower first."
            )
